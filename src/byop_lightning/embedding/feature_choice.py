"""Choosing among kinds of features, by how well held-out labels find their own class.

Axes: N rows, L labelled rows among them, D features.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import stats

from byop_lightning.clustering.groups import folds_of, weights_of
from byop_lightning.clustering.ridge import stratified_sample
from byop_lightning.clustering.whitening import Whitening

MOST_LABELED = 1000
"""So many labels tell candidates apart that differ by a point."""
MOST_UNLABELED = 300
"""The whitening needs some rows beside a few labels. These are embedded in full, so not many."""
LEAST_JUDGED = 10
"""With fewer labels that have a classmate, a lead says too little about the other classes."""
N_FOLDS = 20
"""The jackknife leaves out so many parts of the labels in turn. A group stays in one."""
CHANCE = 0.01
"""How often a candidate that is only as good wins by luck. That costs little, and a worse one wins
far less often, so this is not divided by the number of candidates."""
LEAST_GAIN = 0.03
"""A smaller gain in average precision on the known classes may not hold for the new ones."""


@dataclass(frozen=True, kw_only=True)
class FeatureChoice:
    """Which features the labels favour.

    Attributes:
        best: The features to use.
        current: The features that stay unless others are clearly better.
        precision: The labels' mean average precision with each candidate, from 0 to 1. It is empty
            if the labels are too few to judge.
        accuracy: With each candidate, the share of the labelled images whose nearest other one is
            of their class.
    """

    best: str
    current: str
    precision: dict[str, float]
    accuracy: dict[str, float]


def sample_for_choice(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Pick the rows to choose on. There are none if the `labels` [N], or -1, are too few."""
    labeled = np.sort(stratified_sample(labels, MOST_LABELED))
    if not _can_judge(labels[labeled], groups[labeled]):
        return labeled[:0]
    unlabeled = np.flatnonzero(labels < 0)
    places = np.linspace(0, len(unlabeled) - 1, min(len(unlabeled), MOST_UNLABELED))
    return np.r_[labeled, unlabeled[places.astype(int)]]


def choose_features(
    candidates: Mapping[str, np.ndarray], labels: np.ndarray, groups: np.ndarray, current: str
) -> FeatureChoice:
    """Leave the `current` features only for a candidate whose gain is beyond chance.

    Each labelled row ranks those of the other groups, after a whitening that has seen no label.
    So a candidate is judged as it would serve a new class.

    Args:
        candidates: Each kind of features, [N, D].
        labels: Each row's class, or -1, [N].
        groups: Each row's group, [N].
    """
    rows = np.flatnonzero(labels >= 0)
    if not _can_judge(labels[rows], groups[rows]):
        return FeatureChoice(best=current, current=current, precision={}, accuracy={})
    folds = folds_of(labels, groups, N_FOLDS)[rows]
    precision = {}
    accuracy = {}
    without_fold = {}
    for name, features in candidates.items():
        if name == current or features.any(axis=1).all():  # A row of zeros has no direction.
            points = Whitening().fit_transform(features, groups=groups)[rows]
            ranking = _Ranking(points, labels[rows], groups[rows])
            accuracy[name] = ranking.accuracy()
            precision[name] = ranking.precision(np.ones(len(rows), bool))
            without_fold[name] = np.array([ranking.precision(folds != x) for x in np.unique(folds)])

    # A row is both a query and an answer to the others, so a plain standard error is too small.
    def is_clearly_better(name: str) -> bool:
        gains = without_fold[name] - without_fold[current]
        jackknife_error = gains.std() * np.sqrt(len(gains) - 1)
        margin = stats.t.isf(CHANCE, len(gains) - 1) * jackknife_error
        return precision[name] - precision[current] > max(LEAST_GAIN, margin)

    best = max(filter(is_clearly_better, precision), key=precision.__getitem__, default=current)
    return FeatureChoice(best=best, current=current, precision=precision, accuracy=accuracy)


def _classmates(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Mark the pairs of rows that share their class, but not their group, [L, L]."""
    return (labels[:, None] == labels) & (groups[:, None] != groups)


def _can_judge(labels: np.ndarray, groups: np.ndarray) -> bool:
    judged_groups = np.unique(groups[_classmates(labels, groups).any(axis=1)])
    return len(judged_groups) >= LEAST_JUDGED and len(np.unique(labels)) > 1


class _Ranking:
    """For each labelled row, the rows of the other groups from the nearest on.

    Attributes:
        order: Those rows, [L, L]. The row's own group comes last, and never counts.
        hits: Which of them are of its class, [L, L].
    """

    def __init__(self, points: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> None:
        similarities = points @ points.T
        similarities[groups[:, None] == groups] = -np.inf
        classmates = _classmates(labels, groups)
        # Among ties the strangers come first, so that features which are all alike earn nothing.
        self.order = np.lexsort((classmates, -similarities), axis=1)
        self.hits = np.take_along_axis(classmates, self.order, axis=1)
        self._weights = weights_of(groups)

    def accuracy(self) -> float:
        """Return the share of the rows with a classmate whose nearest row is one."""
        return float(np.average(self.hits[:, 0], weights=self._weights * self.hits.any(axis=1)))

    def precision(self, is_kept: np.ndarray) -> float:
        """Return the mean average precision among the kept rows. Each group counts once."""
        is_listed = is_kept[self.order]
        hits = self.hits & is_listed
        rows, places = np.nonzero(hits)
        at_hits = hits.cumsum(axis=1)[rows, places] / is_listed.cumsum(axis=1)[rows, places]
        num_hits = hits.sum(axis=1)
        each = np.bincount(rows, at_hits, minlength=len(hits)) / num_hits.clip(1)
        weights = self._weights * is_kept * (num_hits > 0)
        return float(each @ weights / max(weights.sum(), 1e-12))
