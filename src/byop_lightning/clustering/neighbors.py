"""Nearest neighbours by cosine similarity, without a table of all pairs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from sklearn.preprocessing import normalize

from byop_lightning.utils.blocks import by_blocks

# The similarities that are held at once: 64 MB.
BLOCK_ENTRIES = 2**24
_device: ContextVar[torch.device | None] = ContextVar("device", default=None)


@contextmanager
def searching_on(device: torch.device) -> Iterator[None]:
    """Within this block, searches run on `device`."""
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


def search_device() -> torch.device:
    return _device.get() or torch.device("cpu")


def centered(features: np.ndarray) -> np.ndarray:
    """Subtract the mean of `features` [N, D], and scale each row to unit length."""
    return normalize(features - features.mean(axis=0), copy=False)


def search(
    points: np.ndarray, count: int, queries: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Find the nearest of `points` to each of `queries` [M, D], or else to each of themselves.

    The search is exact. It uses torch, since a library such as faiss brings a second OpenMP
    runtime, and macOS aborts a process that has two.

    Returns:
        Their rows and their cosine similarities, both [M, count], or narrower with few points.
    """
    vectors = torch.from_numpy(np.require(points, requirements=["C", "W"])).to(search_device())
    asking = vectors if queries is None else torch.tensor(queries).to(vectors)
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


def similarities_to(
    points: np.ndarray, others: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """Return the cosines of the unit vectors `points` [N, D] to the rows in `others` [N, K].

    With `rows`, it is as if `points[rows]` had been given.
    """
    vectors = torch.from_numpy(np.require(points, requirements=["C", "W"]))

    def taken(places: np.ndarray) -> torch.Tensor:
        places = places if rows is None else rows[places]
        return vectors.index_select(0, torch.from_numpy(places.astype(np.int64))).float()

    def of_block(part: slice) -> np.ndarray:
        own = taken(np.arange(*part.indices(len(others))))
        cosines = np.empty(others[part].shape, np.float32)
        for column, theirs in enumerate(others[part].T):
            cosines[:, column] = taken(theirs).mul_(own).sum(dim=1)
        return cosines

    return by_blocks(of_block, len(others))
