"""Choosing among kinds of features, by how well held-out labels find their own class.

Axes: N rows, L labelled rows among them, D features.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import stats

from byop_lightning.clustering.groups import renumbered
from byop_lightning.clustering.ridge import stratified_sample
from byop_lightning.clustering.whitening import Whitening

MOST_LABELED = 1000
"""So many labels tell candidates apart that differ by a point."""
MOST_UNLABELED = 300
"""The whitening needs some rows beside a few labels. These are embedded in full, so not many."""
LEAST_JUDGED = 10
"""With fewer labels that have a classmate, a lead says too little about the other classes."""
CHANCE = 0.01
"""How often, at most, labels should favour any of the candidates by luck alone."""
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
    is_judged = _classmates(labels[rows], groups[rows]).any(axis=1)
    judged_groups = renumbered(groups[rows][is_judged])
    precisions = {}
    accuracy = {}
    for name, features in candidates.items():
        if name == current or features.any(axis=1).all():  # A row of zeros has no direction.
            points = Whitening().fit_transform(features, groups=groups)[rows]
            hits = _ranked_hits(points, labels[rows], groups[rows])[is_judged]
            # The rows of a group are not independent, so each group counts once.
            precisions[name] = _means_by_group(_average_precision(hits), judged_groups)
            accuracy[name] = float(_means_by_group(hits[:, 0], judged_groups).mean())

    precision = {name: float(each.mean()) for name, each in precisions.items()}
    chance = CHANCE / max(1, len(precisions) - 1)
    better = [x for x in precisions if _is_clear(precisions[x] - precisions[current], chance)]
    best = max(better, key=lambda name: precision[name], default=current)
    return FeatureChoice(best=best, current=current, precision=precision, accuracy=accuracy)


def _classmates(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Mark the pairs of rows that share their class, but not their group, [L, L]."""
    return (labels[:, None] == labels) & (groups[:, None] != groups)


def _can_judge(labels: np.ndarray, groups: np.ndarray) -> bool:
    judged_groups = np.unique(groups[_classmates(labels, groups).any(axis=1)])
    return len(judged_groups) >= LEAST_JUDGED and len(np.unique(labels)) > 1


def _ranked_hits(points: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, mark its classmates among the others, from the nearest on, [L, L]."""
    similarities = points @ points.T
    similarities[groups[:, None] == groups] = -np.inf
    # Among ties the strangers come first, so that features which are all alike earn nothing.
    classmates = _classmates(labels, groups)
    order = np.lexsort((classmates, -similarities), axis=1)
    return np.take_along_axis(classmates, order, axis=1)


def _average_precision(hits: np.ndarray) -> np.ndarray:
    precision_at_rank = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    return (precision_at_rank * hits).sum(axis=1) / hits.sum(axis=1)


def _means_by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.bincount(groups, values) / np.bincount(groups)


def _is_clear(gains: np.ndarray, chance: float) -> bool:
    """Whether the mean of the paired `gains` is large enough, and passes a one-sided t-test."""
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    return gains.mean() > max(LEAST_GAIN, stats.t.isf(chance, len(gains) - 1) * error)
