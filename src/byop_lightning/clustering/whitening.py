"""Learning from the labelled rows which directions do not tell classes apart.

Axes: N rows, D features, R directions.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.preprocessing import normalize

SAMPLE_LIMIT = 20_000
MOST_DIRECTIONS = 0.15
"""How many directions may be shrunk for each label. With more, the labelled rows would grow more
alike than the other rows of their classes."""


@dataclass(kw_only=True)
class Whitening:
    """A linear map that shrinks some directions.

    Attributes:
        axes: The directions, as columns, [D, R].
        scales: The factor along each of them, [R].
        other_scale: The factor along all other directions, if R is below D.
    """

    axes: np.ndarray
    scales: np.ndarray
    other_scale: float = 1.0

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Whiten `features` [..., D]. With all D axes it also rotates them, which keeps angles."""
        coordinates = features @ self.axes
        if len(self.scales) == len(self.axes):
            return coordinates * self.scales
        change = (coordinates * (self.scales - self.other_scale)) @ self.axes.T
        return self.other_scale * features + change


def fit_whitening(features: np.ndarray, labels: np.ndarray) -> Whitening:
    """Find the map that shrinks the directions in which the known classes vary.

    Pose and background vary within every class, known or not, and would split the large ones.

    Args:
        features: The rows, [N, D].
        labels: Each row's class, or -1, [N]. With no class of two rows, nothing is shrunk.
    """
    width = features.shape[1]
    rows = np.flatnonzero(labels >= 0)
    rows = rows[:: 1 + len(rows) // SAMPLE_LIMIT]
    labels = labels[rows]
    classes = np.unique(labels)
    if len(rows) == len(classes):
        return Whitening(axes=np.zeros((width, 0), np.float32), scales=np.zeros(0, np.float32))

    residuals = normalize(features[rows])
    for label in classes:
        residuals[labels == label] -= residuals[labels == label].mean(axis=0)
    variances, axes = _principal_axes(residuals)

    # Ledoit and Wolf's estimate of how much of the spread between the variances is chance.
    chance = min(0.999, ledoit_wolf_shrinkage(residuals, assume_centered=True))
    floor = float(variances.sum() / width * max(1, chance / (1 - chance)) + 1e-12)
    while (variances / (variances + floor)).sum() > MOST_DIRECTIONS * len(rows):
        floor *= 1.2
    return Whitening(axes=axes, scales=1 / np.sqrt(variances + floor), other_scale=floor**-0.5)


def _principal_axes(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances [R] of centred rows [N, D], and their directions [D, R]."""
    if 2 * len(residuals) < residuals.shape[1]:
        # Few rows span few directions, and the others need not be worked out.
        _, singular_values, directions = np.linalg.svd(residuals, full_matrices=False)
        return singular_values**2 / len(residuals), directions.T
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    return variances.clip(0), axes
