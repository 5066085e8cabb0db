"""Exact nearest neighbours by cosine similarity, without a table of all pairs.

The search uses NumPy, or torch on a GPU. A library such as faiss would bring a second OpenMP
runtime, and macOS aborts a process that has two.

Axes: N points, M queries, D features, K neighbours.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from byop_lightning.utils.blocks import by_blocks

BLOCK_ENTRIES = 2**23
"""How many similarities are held at once. They take 32 MB."""
BUNDLE = 16
"""How many columns `top_k` rules out with one comparison."""

_device: ContextVar[str] = ContextVar("device", default="cpu")


@contextmanager
def searching_on(device: str) -> Iterator[None]:
    """Within this block, `search` runs on `device`, such as `"cpu"` or `"cuda:1"`."""
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


def centered(features: np.ndarray) -> np.ndarray:
    """Subtract the mean of `features` [N, D], and scale each row to unit length."""
    return normalize(features - features.mean(axis=0), copy=False)


def search(
    points: np.ndarray,
    count: int,
    queries: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the nearest of `points` [N, D] to each of `queries` [M, D], or to each other point.

    Args:
        groups: Each point's group, numbered without gaps, [N]. Only the nearest of each is listed.

    Returns:
        Their rows and their cosine similarities, the nearest first. Both are [M, count], or
        narrower if there are too few points.
    """
    skips_self = queries is None
    queries = points if queries is None else queries
    num_groups = len(points) if groups is None else groups.max() + 1
    count = min(count, num_groups - skips_self)
    nearest = np.empty((len(queries), count), np.int64)
    similarities = np.empty(nearest.shape, points.dtype)
    if nearest.size == 0:
        return nearest, similarities
    blocks = list(gen_batches(len(queries), max(1, BLOCK_ENTRIES // len(points))))
    if groups is not None and num_groups < len(points):
        own = np.arange(len(points)) if skips_self else None
        found = _search_by_group(points, queries, blocks, count, own, groups)
    elif _device.get() == "cpu":
        found = _search_with_numpy(points, queries, blocks, count, skips_self)
    else:
        found = _search_with_torch(points, queries, blocks, count, skips_self)
    for block, (rows, cosines) in zip(blocks, found, strict=True):
        nearest[block] = rows
        similarities[block] = cosines
    return nearest, similarities


def search_from(
    rows: np.ndarray, points: np.ndarray, count: int, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `search` would find for these `rows` [M] of the `points`, without themselves."""
    count = min(count, groups.max())
    if groups.max() + 1 == len(points) or len(rows) * count == 0:
        nearest, similarities = search(points, count + 1, points[rows], groups)
        return nearest[:, 1:], similarities[:, 1:]
    blocks = list(gen_batches(len(rows), max(1, BLOCK_ENTRIES // len(points))))
    found = list(_search_by_group(points, points[rows], blocks, count, rows, groups))
    return np.vstack([each[0] for each in found]), np.vstack([each[1] for each in found])


def search_other_groups(
    rows: np.ndarray, points: np.ndarray, count: int, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `search` would find for these `rows` [M], if their whole groups were new."""
    nearest, similarities = search(points, count + 1, points[rows], groups)
    is_own = groups[nearest] == groups[rows, None]
    places = np.argsort(is_own, axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(nearest, places, 1), np.take_along_axis(similarities, places, 1)


def _search_with_numpy(
    points: np.ndarray, queries: np.ndarray, blocks: list[slice], count: int, skips_self: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    buffer = np.empty((blocks[0].stop, len(points)), points.dtype)
    for block in blocks:
        vectors = queries[block].astype(points.dtype)
        cosines = np.matmul(vectors, points.T, out=buffer[: len(vectors)])
        if skips_self:
            np.fill_diagonal(cosines[:, block], -np.inf)
        yield top_k(cosines, count)


def _search_by_group(
    points: np.ndarray,
    queries: np.ndarray,
    blocks: list[slice],
    count: int,
    own: np.ndarray | None,
    groups: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    order = np.argsort(groups, kind="stable")
    columns_of = np.argsort(order)
    sizes = np.bincount(groups)
    by_group = points[order]
    for block in blocks:
        cosines = queries[block].astype(points.dtype) @ by_group.T
        if own is not None:
            cosines[np.arange(len(cosines)), columns_of[own[block]]] = -np.inf
        best = np.maximum.reduceat(cosines, sizes.cumsum() - sizes, axis=1)
        cosines[cosines < np.repeat(best, sizes, axis=1)] = -np.inf
        columns, highest = top_k(cosines, count)
        yield order[columns], highest


def _search_with_torch(
    points: np.ndarray, queries: np.ndarray, blocks: list[slice], count: int, skips_self: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    import torch

    vectors = torch.tensor(points, device=_device.get())
    for block in blocks:
        cosines = torch.tensor(queries[block]).to(vectors) @ vectors.T
        if skips_self:
            cosines.diagonal(block.start).fill_(-torch.inf)
        found = cosines.topk(count)
        yield found.indices.cpu().numpy(), found.values.cpu().numpy()


def top_k(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and the entries of each row's highest `values` [M, N], in order."""
    height, width = values.shape
    num_bundles = width // BUNDLE
    if num_bundles <= 4 * count:
        columns = np.argpartition(values, -count, axis=1)[:, -count:]
    else:
        # The highest entries lie in the bundles with the highest maxima, which are quick to find.
        bundled = num_bundles * BUNDLE
        maxima = values[:, :bundled].reshape(height, BUNDLE, num_bundles).max(axis=1)
        bundles = np.argpartition(maxima, -count, axis=1)[:, -count:]
        members = bundles[:, :, None] + np.arange(0, bundled, num_bundles)
        leftover = np.tile(np.arange(bundled, width), (height, 1))
        candidates = np.hstack([members.reshape(height, count * BUNDLE), leftover])
        best = np.argpartition(np.take_along_axis(values, candidates, axis=1), -count, axis=1)
        columns = np.take_along_axis(candidates, best[:, -count:], axis=1)
    highest = np.take_along_axis(values, columns, axis=1)
    order = np.argsort(-highest, axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1), np.take_along_axis(highest, order, axis=1)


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

    def vectors_at(index: np.ndarray) -> np.ndarray:
        return points[index if rows is None else rows[index]].astype(np.float32, copy=False)

    def of_block(block: slice) -> np.ndarray:
        own = vectors_at(np.arange(*block.indices(len(others))))
        cosines = np.empty(others[block].shape, np.float32)
        for column, theirs in enumerate(others[block].T):
            cosines[:, column] = np.vecdot(vectors_at(theirs), own)
        return cosines

    return by_blocks(of_block, len(others))
