"""Finding rows that fit nothing, and labels that look wrong.

Axes: N rows, D features, K neighbours.
"""

import numpy as np

from byop_lightning.clustering.neighbors import rank_weights, similarities_to
from byop_lightning.clustering.ridge import (
    MOST_ANCHORS,
    fit_classes,
    scores_of,
    stratified_sample,
)
from byop_lightning.utils.blocks import mean_of

FENCE = 2.5
"""Junk lies so many interquartile ranges above the upper quartile of the distances."""
SHARPNESS = 2
LEAST_LEAD = 0.2
"""A label looks wrong if another class's score is higher by this much."""


def find_junk(features: np.ndarray, rows: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Mark the unit vectors `features[rows]` that lie far from their `nearest` [N, K] of those."""
    if nearest.shape[1] < 2:
        return np.zeros(len(rows), bool)
    distances = 1 - similarities_to(features, nearest, rows) @ rank_weights(nearest.shape[1])
    low, usual, high = np.quantile(distances, [0.25, 0.5, 0.75])
    to_any_row = 1 - (features @ mean_of(features, rows))[rows]
    is_far = distances > np.maximum(max(high + FENCE * (high - low), 2 * usual), to_any_row / 2)
    # A loose class is far out too, but its rows are alike in that, and still resemble each other.
    is_alone = distances > 1.25 * np.median(distances[nearest], axis=1)
    return is_far & (is_alone | (1 - distances < (1 - usual) / 2))


def suspect_labels(points: np.ndarray, labels: np.ndarray) -> list[tuple[int, int]]:
    """List the rows whose label the other labels contradict, each with its likelier class.

    Args:
        points: Unit vectors, [N, D].
        labels: Each row's class, or -1, [N].

    Returns:
        The most doubtful first.
    """
    rows = np.flatnonzero(labels >= 0)
    count = labels.max() + 1
    if count < 2:
        return []
    points = points[rows]
    labels = labels[rows]
    anchors = stratified_sample(labels, MOST_ANCHORS)
    ridge = fit_classes(points[anchors], labels[anchors], count, SHARPNESS)
    scores = scores_of(points, points[anchors], ridge.weights, SHARPNESS)
    scores[anchors] = ridge.left_out_scores()
    leads = scores.max(axis=1) - scores[np.arange(len(rows)), labels]
    # A class's only row has nothing to be like.
    doubted = np.flatnonzero((leads > LEAST_LEAD) & (np.bincount(labels)[labels] > 1))
    doubted = doubted[np.argsort(-leads[doubted])]
    return list(zip(rows[doubted].tolist(), scores[doubted].argmax(axis=1).tolist(), strict=True))
