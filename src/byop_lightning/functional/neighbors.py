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
    vectors = torch.tensor(points, device=device)
    count, height = min(count, len(points) - 1), max(1, BLOCK_ENTRIES // len(points))
    nearest = np.empty((len(points), count), np.int64)
    block = vectors.new_empty(min(height, len(points)), len(points))
    for start in range(0, len(points), height):
        rows = vectors[start : start + height]
        similarities = torch.mm(rows, vectors.T, out=block[: len(rows)])
        similarities.diagonal(start).fill_(-torch.inf)
        nearest[start : start + height] = similarities.topk(count).indices.cpu().numpy()
    return nearest
