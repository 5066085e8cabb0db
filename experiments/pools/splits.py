"""Splits of a real, fully labelled set into labels and a pool, and the strict score."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

SETS = ("birds", "plankton")
ALL_SETS = (*SETS, "grocery", "signs", "trash")
BROAD_SETS = ("cifar10", "fashion", "superclasses", "goods", "sign_families")
"""experiments/pools/broad.py makes these."""
AMOUNTS = {"usual": (0.5, 20), "few": (0.25, 5), "none": (0, 0)}
"""The share of the classes that have labels, and the most labels in one."""


@dataclass
class Split:
    """Classes are numbered with the known ones first, as `ClassDiscovery` numbers its labels."""

    features: np.ndarray
    truth: np.ndarray
    given: np.ndarray
    """The class of each labelled row, or -1."""
    rows: np.ndarray | None = None
    """Where its rows are in the whole set, if they were chosen from one."""

    @property
    def num_known(self) -> int:
        return self.given.max() + 1

    @property
    def num_classes(self) -> int:
        return len(np.unique(self.truth))

    def of_rows(self, rows: np.ndarray) -> "Split":
        return Split(self.features[rows], self.truth[rows], self.given[rows], rows)

    def hits(self, labels: np.ndarray) -> np.ndarray:
        """Mark the right `labels`. A known class needs its own, and a cluster is one new class."""
        split = self.num_known
        counts = np.zeros((labels.max() + 1, self.truth.max() + 1))
        np.add.at(counts, (labels[labels >= 0], self.truth[labels >= 0]), 1)
        clusters, classes = linear_sum_assignment(counts[split:, split:], maximize=True)
        meaning = np.r_[:split, np.full(len(counts) + 1, -1)]
        meaning[split + clusters] = split + classes
        return meaning[labels] == self.truth

    def hits_by_name(self, labels: np.ndarray) -> np.ndarray:
        """Mark the `labels` that are right once each cluster is named after its commonest class."""
        counts = np.zeros((labels.max() + 2, self.truth.max() + 1))
        np.add.at(counts, (labels, self.truth), 1)
        meaning = np.r_[: self.num_known, counts[self.num_known : -1].argmax(axis=1), -1]
        return meaning[labels] == self.truth

    def score(self, labels: np.ndarray) -> dict[str, float]:
        """Return the pool's accuracy, its mean over classes, and that on its known images."""
        hits = self.hits(labels)[self.given < 0]
        truth = self.truth[self.given < 0]
        scores = {
            "all": hits.mean(),
            "macro": np.mean([hits[truth == c].mean() for c in set(truth)]),
        }
        is_known = truth < self.num_known
        if is_known.any():
            scores["known"] = hits[is_known].mean()
        return scores


def split_of(file: Path, seed: int, is_open: bool = True, amount: str = "usual") -> Split:
    """Label half of the images of some of the classes of `file`, up to the `amount`.

    Args:
        file: An `.npz` with the arrays `features` and `classes`.
        is_open: Whether the other images of those classes stay, without their labels.
    """
    with np.load(file) as arrays:
        return split_classes(arrays["features"], arrays["classes"], seed, is_open, amount)


def split_classes(
    features: np.ndarray,
    classes: np.ndarray,
    seed: int,
    is_open: bool = True,
    amount: str = "usual",
) -> Split:
    known_share, most_labels = AMOUNTS[amount]
    names, classes = np.unique(classes, return_inverse=True)
    random = np.random.default_rng(seed)
    num_known = max(2, int(known_share * len(names))) if known_share else 0
    known, novel = map(np.sort, np.split(random.permutation(len(names)), [num_known]))
    truth = np.argsort(np.r_[known, novel])[classes]
    given = np.full(len(classes), -1)
    for label in range(len(known)):
        members = random.permutation(np.flatnonzero(truth == label))
        given[members[: np.clip(len(members) // 2, 1, most_labels)]] = label
    stays = is_open | (given >= 0) | (truth >= len(known))
    whole = Split(features.astype(np.float32), truth, given)
    return whole.of_rows(random.permutation(np.flatnonzero(stays)))


def split_with_labels(file: Path) -> Split:
    """Read a set that has its own `label` for some rows, beside `features` and `classes`."""
    with np.load(file) as arrays:
        is_labeled = arrays["label"] != ""
        classes = arrays["classes"].tolist()
        known = set(arrays["label"][is_labeled].tolist())
        names = sorted(set(classes), key=lambda name: (name not in known, name))
        truth = np.array([names.index(name) for name in classes])
        return Split(arrays["features"].astype(np.float32), truth, np.where(is_labeled, truth, -1))
