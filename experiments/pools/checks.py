"""How often a check's 95% intervals hold the truth, in simulated checks of real pools.

python -m experiments.pools.checks FOLDER

The result that is checked is that after naming, and one suggested answer for each class.
"""

import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning.project.estimates.check import accuracy_of, shares_of
from experiments.pools.person import Person
from experiments.pools.review import RUNS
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
        accuracy = accuracy_of((guesses == truth)[rows], population=len(truth))
        found = shares_of(sizes, guesses[rows], truth[rows])
        intervals = [accuracy, *(found.get(each, (0, 0, 0)) for each in largest)]
        pairs = zip(intervals, [(guesses == truth).mean(), *shares[largest]], strict=True)
        hits.append([low <= true <= high for (_, low, high), true in pairs])
    return np.mean(hits, axis=0)


def main(folder: Path) -> None:
    rows = []
    for name in SETS:
        split = split_of(folder / f"{name}.npz", seed=0)
        person = Person.at(split, RUNS.absolute() / f"{name}-usual-0")
        person.name_clusters()
        person.answer_questions(split.num_classes)
        guessed = person.project.table()["label"][person.pool]
        names = [*guessed, *(person.truth[image] for image in person.images)]
        guesses, truth = np.split(np.unique(names, return_inverse=True)[1], 2)
        accuracy, *shares = coverage(guesses, truth)
        rows.append([name.title(), accuracy, np.mean(shares), min(shares)])
    headers = ["Set", "Accuracy", "Ten largest shares, mean", "The worst of them"]
    print(tabulate(rows, headers, "github", floatfmt=".1%"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
