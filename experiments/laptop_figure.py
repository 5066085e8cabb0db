"""Each recorded run of `make laptop`: its accuracy, and its class sizes beside the true ones.

python -m experiments.laptop_figure FILE.png
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from byop_lightning.project.report import figures
from byop_lightning.sweeps.summary import paper_scores
from experiments.lookup import records_of
from experiments.tables.laptop import METHODS as TABLE_METHODS
from experiments.tables.laptop import RATIOS, command_of

METHODS = {
    "uno_byop": ("UNO + BYOP", figures.BLUE, "o", -0.27),
    "comex_byop": ("ComEx + BYOP", "#d95f02", "s", 0),
    "adaptive": ("Adaptive (ours)", "#1b9e77", "D", 0.27),
}
_SEED_SPACING = 0.07


def draw_accuracy(axes: Axes, ratio: int) -> None:
    titles = {"uno": "UNO", "comex": "ComEx"} | {name: x[0] for name, x in METHODS.items()}
    for place, method in enumerate(TABLE_METHODS):
        runs = [record["scores"] for record in records_of(command_of(ratio, method))]
        ours = [scores["traditional/novel"] for scores in runs]
        color = METHODS[method][1] if method in METHODS else "dimgrey"
        label = None if place else "Each seed"
        axes.scatter(ours, [place] * len(ours), s=24, color=color, alpha=0.8, label=label)
        paper = paper_scores("cifar10", ratio, method).get("traditional/novel")
        if paper:
            label = None if place else "The paper"
            axes.scatter(paper, place, s=160, color="black", marker="|", label=label)
    one_cluster = runs[0]["traditional/one_cluster"]
    axes.axvline(one_cluster, color="black", linewidth=0.8, linestyle=":", label="One cluster")
    axes.set_yticks(range(len(TABLE_METHODS)), [titles[method] for method in TABLE_METHODS])
    axes.set_xticks(np.arange(0.4, 0.95, 0.1))
    axes.set(xlim=(0.4, 0.92), ylim=(len(TABLE_METHODS) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))


def draw_sizes(axes: Axes, ratio: int) -> None:
    true = records_of(command_of(ratio, "uno_byop"))[0]["prior"]["true"]
    ranks = np.arange(1, len(true) + 1)
    axes.bar(ranks, true, width=0.8, color=figures.GREY, alpha=0.6, label="True")
    axes.axhline(1 / len(true), color="black", linewidth=0.8, linestyle=":", label="Without BYOP")
    for method, (title, color, marker, shift) in METHODS.items():
        records = records_of(command_of(ratio, method))
        for place, record in enumerate(records):
            offset = shift + _SEED_SPACING * (place - (len(records) - 1) / 2)
            axes.scatter(
                ranks + offset,
                record["prior"]["estimated"],
                s=18,
                color=color,
                marker=marker,
                label=None if place else f"{title}, each seed",
                clip_on=False,
            )
    axes.yaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))


def main(out: Path) -> None:
    figure = figures.new_figure(width=10, height=6)
    for place, ratio in enumerate(RATIOS, start=1):
        above = figures.add_axes(figure, 2, 2, place, title=f"Ratio {ratio}", xlabel="Accuracy")
        draw_accuracy(above, ratio)
        below = figures.add_axes(figure, 2, 2, 2 + place, xlabel="Novel class, by rank")
        draw_sizes(below, ratio)
        below.set_ylim(0, 0.8)
        if place == 1:
            below.set_ylabel("Share of the unlabelled images")
    for axes in (above, below):
        axes.legend(frameon=False, loc="upper right")
    figure.savefig(out)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
