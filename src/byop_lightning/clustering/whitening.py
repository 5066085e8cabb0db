"""Learning from the labelled rows which directions do not tell classes apart."""

import numpy as np
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.preprocessing import normalize

SAMPLE_LIMIT = 20_000
MOST_DIRECTIONS = 0.15
"""Directions that may be shrunk, for each label. With more, the labelled rows would grow more alike
than the other rows of their classes."""


def fit_whitening(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Make the matrix [D, D] that shrinks the directions in which known classes vary.

    Pose and background vary within every class, known or not, and would split the large ones.

    Args:
        features: [N, D].
        labels: Each row's class, or -1, [N]. With no class of two rows, nothing is shrunk.
    """
    rows = np.flatnonzero(labels >= 0)
    rows = rows[:: 1 + len(rows) // SAMPLE_LIMIT]
    labels, classes = labels[rows], np.unique(labels[rows])
    if len(rows) == len(classes):
        return np.eye(features.shape[1], dtype=features.dtype)
    residuals = normalize(features[rows])
    for label in classes:
        residuals[labels == label] -= residuals[labels == label].mean(axis=0)
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    # Ledoit and Wolf's estimate of how much of the spread between the variances is chance.
    chance = min(0.999, ledoit_wolf_shrinkage(residuals, assume_centered=True))
    variances = variances.clip(0)
    floor = variances.mean() * max(1, chance / (1 - chance)) + 1e-12
    while (variances / (variances + floor)).sum() > MOST_DIRECTIONS * len(rows):
        floor *= 1.2
    return axes / np.sqrt(variances + floor)
