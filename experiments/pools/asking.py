"""A simulated person who answers questions about real pools, as results/asking.json and a curve.

python -m experiments.pools.asking FOLDER

An answer is one image's true class. Scores are by name, over the whole pool, answers included.
"""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from matplotlib.ticker import PercentFormatter
from sklearn.linear_model import LogisticRegression

from byop_lightning import ClassDiscovery
from byop_lightning.clustering.neighbors import centered
from byop_lightning.project.outputs.figures import BLUE, add_axes, new_figure
from byop_lightning.runner.environment import source_commit
from experiments.pools.splits import SETS, Split, split_of
from experiments.record import RESULTS

FILE = RESULTS / "asking.json"
FIGURE = RESULTS.parents[1] / "docs/images/asking.png"
ANSWERS_PER_CLASS = np.arange(1, 11) / 2
OURS = "Suggested questions"
RANDOM = "Random questions, linear probe"


def suggested(split: Split, seed: int) -> Iterator[np.ndarray]:
    """Yield each row's class after each round of questions."""
    given = split.given.copy()
    model = ClassDiscovery(warm_start=True)
    model.fit(split.features, given).set_params(num_novel=0)
    for count in _rounds(split):
        rows = model.fit(split.features, given).suggest(count)
        given[rows] = split.truth[rows]
        yield model.fit(split.features, given).classes_[model.labels_]


def at_random(split: Split, seed: int) -> Iterator[np.ndarray]:
    given = split.given.copy()
    points = centered(split.features)
    random = np.random.default_rng(seed)
    for count in _rounds(split):
        rows = random.choice(np.flatnonzero(given < 0), count, replace=False)
        given[rows] = split.truth[rows]
        probe = LogisticRegression(C=100, max_iter=200).fit(points[given >= 0], given[given >= 0])
        yield np.where(given < 0, probe.predict(points), given)


def _rounds(split: Split) -> list[int]:
    return np.diff((ANSWERS_PER_CLASS * split.num_classes).astype(int), prepend=0).tolist()


def curve(
    strategy: Callable[[Split, int], Iterator[np.ndarray]], split: Split, seed: int
) -> list[list[float]]:
    """Return the accuracy and its class average after each round."""
    truth = split.truth[split.given < 0]
    points = []
    for classes in strategy(split, seed):
        hits = classes[split.given < 0] == truth
        macro = np.mean([hits[truth == each].mean() for each in set(truth)])
        points.append([round(hits.mean(), 4), round(macro, 4)])
    return points


def draw(results: dict) -> None:
    figure = new_figure(8, 3)
    for place, name in enumerate(SETS, start=1):
        axes = add_axes(figure, 1, 2, place, title=name.title(), xlabel="Answers for each class")
        for strategy, color in [(OURS, BLUE), (RANDOM, "#b35806")]:
            accuracy, macro = np.mean(results[name][strategy][:3], axis=0).T
            axes.plot(ANSWERS_PER_CLASS, accuracy, "o-", color=color, markersize=3, label=strategy)
            axes.plot(ANSWERS_PER_CLASS, macro, ":", color=color)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.axes[0].set_ylabel("Accuracy (dotted: class average)")
    figure.axes[0].legend(frameon=False, loc="lower right")
    figure.savefig(FIGURE)


def main(folder: Path) -> None:
    results: dict = {"commit": source_commit()}
    for name in SETS:
        splits = [split_of(folder / f"{name}.npz", seed) for seed in range(6)]
        results[name] = {
            title: [curve(strategy, split, seed) for seed, split in enumerate(splits)]
            for title, strategy in [(OURS, suggested), (RANDOM, at_random)]
        }
    FILE.write_text(json.dumps(results) + "\n")
    draw(results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
