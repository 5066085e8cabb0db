"""Nearest neighbours by cosine similarity, without a table of all pairs."""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

EXACT_LIMIT = 20_000


def centered(features: np.ndarray) -> np.ndarray:
    """Subtract the mean of `features` [N, D], and scale each row to unit length."""
    return normalize(features - features.mean(axis=0), copy=False)


def nearest_neighbors(points: np.ndarray, count: int) -> np.ndarray:
    """The rows nearest to each of the unit vectors `points` [N, D], nearest first, itself left out.

    Returns:
        [N, min(count, N - 1)]. Above `EXACT_LIMIT` rows the search is approximate.
    """
    count = min(count, len(points) - 1)
    if len(points) <= EXACT_LIMIT:
        return NearestNeighbors(n_neighbors=count).fit(points).kneighbors(return_distance=False)
    import faiss

    cells = int(np.sqrt(len(points)))
    index: Any = faiss.index_factory(
        points.shape[1], f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT
    )
    index.cp.max_points_per_centroid = 64
    index.nprobe = 8
    index.train(points)
    index.add(points)
    found = index.search(points, count + 1)[1]
    own = np.arange(len(points))[:, None]
    found = np.where(found < 0, own, found)
    others_first = np.argsort(found == own, axis=1, kind="stable")
    return np.take_along_axis(found, others_first, axis=1)[:, :count]
