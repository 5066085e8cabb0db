"""Nearest neighbours by cosine similarity, without a table of all pairs."""

import numpy as np
import torch
from sklearn.preprocessing import normalize

# The similarities that are held at once: 64 MB.
BLOCK_ENTRIES = 2**24


def centered(features: np.ndarray) -> np.ndarray:
    """Subtract the mean of `features` [N, D], and scale each row to unit length."""
    return normalize(features - features.mean(axis=0), copy=False)


def nearest_neighbors(
    points: np.ndarray, count: int, device: torch.device | None = None
) -> np.ndarray:
    """The rows nearest to each of the unit vectors `points` [N, D], nearest first, itself left out.

    The search is exact. It uses torch, since a library such as faiss brings a second OpenMP
    runtime, and macOS aborts a process that has two.

    Returns:
        [N, min(count, N - 1)].
    """
    return search(points, count, device=device)[0]


def search(
    points: np.ndarray,
    count: int,
    queries: np.ndarray | None = None,
    device: torch.device | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the nearest of `points` to each of `queries` [M, D], or else to each of themselves.

    Returns:
        Their rows and their cosine similarities, both [M, count], or narrower with few points.
    """
    vectors = torch.tensor(points, device=device)
    asking = vectors if queries is None else torch.tensor(queries, device=device)
    count = min(count, len(points) - 1 if queries is None else len(points))
    height = max(1, BLOCK_ENTRIES // len(points))
    nearest = np.empty((len(asking), count), np.int64)
    similarities = np.empty(nearest.shape, points.dtype)
    block = vectors.new_empty(min(height, len(asking)), len(points))
    for start in range(0, len(asking), height):
        part = slice(start, start + height)
        cosines = torch.mm(asking[part], vectors.T, out=block[: len(asking[part])])
        if queries is None:
            cosines.diagonal(start).fill_(-torch.inf)
        similarities[part], nearest[part] = (each.cpu().numpy() for each in cosines.topk(count))
    return nearest, similarities


def rank_weights(count: int) -> np.ndarray:
    """Weigh `count` neighbours by 1 / rank, so that they sum to 1."""
    weights = 1 / np.arange(1, count + 1)
    return weights / weights.sum()


def similarities_to(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the cosines of the unit vectors `points` [N, D] to the rows in `others` [N, K]."""
    similarities = np.empty(others.shape, points.dtype)
    for column, rows in enumerate(others.T):
        similarities[:, column] = np.einsum("nd,nd->n", points, points[rows])
    return similarities
