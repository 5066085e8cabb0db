"""Finding rows that fit nothing, and labels that look wrong.

Axes: N rows, D features, K neighbours.
"""

import numpy as np

from byop_lightning.clustering.neighbors import rank_weights, similarities_to
from byop_lightning.clustering.ridge import held_out_scores
from byop_lightning.utils.blocks import mean_of

FENCE = 2.5
"""Junk lies so many interquartile ranges above the upper quartile of the distances."""
SHARPNESS = 2
RIDGE = 0.1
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


def suspect_labels(
    points: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> list[tuple[int, int]]:
    """List the rows whose label the other groups contradict, each with its likelier class.

    Args:
        points: Unit vectors, [N, D].
        labels: Each row's class, [N].

    Returns:
        The most doubtful first.
    """
    if labels.max() < 1:
        return []
    scores = held_out_scores(points, labels, groups, sharpness=SHARPNESS, ridge=RIDGE)
    leads = scores.max(axis=1) - scores[np.arange(len(labels)), labels]
    # A class's only group has nothing to be like.
    num_groups = np.bincount(np.unique(np.c_[labels, groups], axis=0)[:, 0])
    doubted = np.flatnonzero((leads > LEAST_LEAD) & (num_groups[labels] > 1))
    doubted = doubted[np.argsort(-leads[doubted])]
    return list(zip(doubted.tolist(), scores[doubted].argmax(axis=1).tolist(), strict=True))
