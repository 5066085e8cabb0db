"""How often a check's 95% intervals hold the truth, in simulated checks of real pools.

python -m experiments.pools.checks FOLDER

The result that is checked is that after one suggested answer for each class.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning.project.check import estimate
from experiments.pools.asking import suggested
from experiments.pools.splits import SETS, split_of

CHECKS = 200
SAMPLE = 300
LARGEST = 10


def coverage(guesses: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return how often the intervals hold the accuracy, and then each of the largest shares."""
    random = np.random.default_rng(0)
    shares = np.bincount(truth) / len(truth)
    hits = []
    largest = np.argsort(-shares)[:LARGEST]
    sizes = np.bincount(guesses, minlength=len(shares))
    for _ in range(CHECKS):
        rows = random.choice(len(truth), SAMPLE, replace=False)
        found = estimate(sizes, guesses[rows], truth[rows])
        intervals = [found.accuracy, *(found.shares.get(each, (0, 0, 0)) for each in largest)]
        pairs = zip(intervals, [(guesses == truth).mean(), *shares[largest]], strict=True)
        hits.append([low <= true <= high for (_, low, high), true in pairs])
    return np.mean(hits, axis=0)


def main(folder: Path) -> None:
    rows = []
    for name in SETS:
        split = split_of(folder / f"{name}.npz", seed=0)
        guesses = next(itertools.islice(suggested(split, 0), 1, None))
        pool = split.given < 0
        accuracy, *shares = coverage(guesses[pool], split.truth[pool])
        rows.append([name.title(), accuracy, np.mean(shares), min(shares)])
    headers = ["Set", "Accuracy", "Ten largest shares, mean", "The worst of them"]
    print(tabulate(rows, headers, "github", floatfmt=".1%"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
