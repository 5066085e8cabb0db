"""The class sizes that each recorded run of `make laptop` has estimated, beside the true ones.

python -m experiments.laptop_figure FILE.png
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from byop_lightning.project.report import figures
from experiments.lookup import records_of
from experiments.tables.laptop import RATIOS, command_of

METHODS = {
    "uno_byop": ("UNO + BYOP", figures.BLUE, "o", -0.18),
    "comex_byop": ("ComEx + BYOP", "#d95f02", "s", 0.18),
}
_SEED_SPACING = 0.1


def draw_ratio(axes: Axes, ratio: int) -> None:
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
    figure = figures.new_figure(width=9, height=3.4)
    for place, ratio in enumerate(RATIOS, start=1):
        axes = figures.add_axes(
            figure, 1, len(RATIOS), place, title=f"Ratio {ratio}", xlabel="Novel class, by rank"
        )
        draw_ratio(axes, ratio)
    top = max(axes.get_ylim()[1] for axes in figure.axes)
    for axes in figure.axes:
        axes.set_ylim(0, top)
    figure.axes[0].set_ylabel("Share of the unlabelled images")
    figure.axes[0].legend(frameon=False)
    figure.savefig(out)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
