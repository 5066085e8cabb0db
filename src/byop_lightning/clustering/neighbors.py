"""Nearest neighbours by cosine similarity: exact in blocks, or approximate by an inverted file.

The search uses NumPy, or torch on a GPU. A library such as faiss would bring a second OpenMP
runtime, and macOS aborts a process that has two.

Axes: N points, M queries, D features, C cells, P probes, K neighbours.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from byop_lightning.clustering.groups import one_hot
from byop_lightning.utils.blocks import blocks, by_blocks

BLOCK_ENTRIES = 2**23
"""The number of similarities in memory at once, which take 32 MB."""
BUNDLE = 16
"""How many columns `top_k` rules out with one comparison."""

_device: ContextVar[str] = ContextVar("device", default="cpu")
MAX_EXACT = 25_000
"""The largest number of points for which the search is exact."""
MIN_CELL_SIZE = 200
N_PROBES = 8
"""How many cells a query looks in."""
TRAINING_POINTS = 24
"""The number of points for each cell on which k-means places the cells."""
TRAINING_ROUNDS = 4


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


def nearest_of_each(points: np.ndarray, count: int) -> np.ndarray:
    """Return the rows nearest to each of the unit vectors `points` [N, D], exactly if N allows."""
    if len(points) <= MAX_EXACT:
        return search(points, count)[0]
    return IVFIndex(points).search(count)[0]


class IVFIndex:
    """The unit vectors `points` [N, D], of any floating type, sorted into cells."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        # Larger cells for more points balance the two costs: choosing cells, and searching them.
        cell_size = max(MIN_CELL_SIZE, int(0.6 * math.sqrt(len(points))))
        num_cells = max(1, len(points) // cell_size)
        order = np.random.default_rng(0).permutation(len(points))
        sample = points[order[: TRAINING_POINTS * num_cells]].astype(np.float32)
        self.centers = sample[:num_cells]
        for _ in range(TRAINING_ROUNDS):
            members = one_hot(self._nearest_cells(sample, 1)[:, 0], num_cells)
            self.centers = normalize(1e-3 * self.centers + members.T @ sample)

    def search(
        self, count: int, queries: np.ndarray | None = None, probes: int = N_PROBES
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the nearest points to each of `queries` [M, D], or to each other point.

        Returns:
            Their rows and their cosine similarities, both [M, count], the nearest first.
        """
        skips_self = queries is None
        vectors = self.points if queries is None else queries
        probed = self._nearest_cells(vectors, probes)
        own_cells = probed[:, :1] if skips_self else self._nearest_cells(self.points, 1)
        members_by_cell = self._rows_by_cell(own_cells)
        similarities = np.full((len(vectors), count), -np.inf, np.float32)
        nearest = np.zeros(similarities.shape, np.int32)

        def compare(query_rows: np.ndarray, members: np.ndarray, skips_self: bool) -> None:
            """Let the `members` of a cell compete for the lists of some queries."""
            candidates = self.points[members].astype(np.float32)
            for block in blocks(len(query_rows)):
                rows = query_rows[block]
                cosines = vectors[rows].astype(np.float32) @ candidates.T
                if skips_self:
                    cosines[rows[:, None] == members] = -np.inf
                improves = cosines.max(axis=1) > similarities[rows, -1]
                rows = rows[improves]
                columns, found = top_k(cosines[improves], min(count, len(members)))
                best, similarities[rows] = top_k(np.hstack([similarities[rows], found]), count)
                listed = np.hstack([nearest[rows], members[columns]])
                nearest[rows] = np.take_along_axis(listed, best, axis=1)

        # The nearest cell comes first. It sets a bar that most of the others then fail to pass.
        for cells, is_own_cell in [(probed[:, :1], skips_self), (probed[:, 1:], False)]:
            for query_rows, members in zip(self._rows_by_cell(cells), members_by_cell, strict=True):
                if len(members) and len(query_rows):
                    compare(query_rows, members, skips_self=is_own_cell)

        # A query whose cells hold too few points looks everywhere.
        unfilled = np.flatnonzero(np.isinf(similarities[:, -1]))
        similarities[unfilled] = -np.inf
        if len(unfilled):
            for block in blocks(len(self.points)):
                compare(unfilled, np.arange(block.start, block.stop), skips_self)
        return nearest, similarities

    def _nearest_cells(self, vectors: np.ndarray, count: int) -> np.ndarray:
        return search(self.centers, count, queries=vectors)[0].astype(np.int32)

    def _rows_by_cell(self, cells: np.ndarray) -> list[np.ndarray]:
        """For each cell, list the rows of `cells` [M, P] that name it, in order."""
        rows = np.argsort(cells.ravel(), kind="stable") // max(1, cells.shape[1])
        sizes = np.bincount(cells.ravel(), minlength=len(self.centers))
        return np.split(rows, sizes.cumsum()[:-1])
