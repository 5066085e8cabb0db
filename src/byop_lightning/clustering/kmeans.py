"""k-means, for the published rules and the baselines that ask for it."""

import warnings

import numpy as np
from sklearn.cluster import KMeans


def k_means(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Cluster `points`, and number the parts without gaps. Copies may leave fewer than `count`."""
    with warnings.catch_warnings(action="ignore"):
        parts = KMeans(count, n_init=3, random_state=seed).fit_predict(points)
    return np.unique(parts, return_inverse=True)[1]
