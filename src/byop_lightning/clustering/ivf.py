"""Approximate nearest neighbours: a query looks only in the cells of space that lie nearest.

This is an inverted file, as in faiss. docs/speed.md has its recall.

Axes: N points, M queries, D features, C cells, P probes, K neighbours.
"""

import math

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.graph import one_hot
from byop_lightning.clustering.neighbors import search, top_k
from byop_lightning.utils.blocks import blocks

MOST_EXACT = 25_000
"""Up to so many points, the exact search is quick enough."""
LEAST_CELL_SIZE = 200
N_PROBES = 8
"""How many cells a query looks in."""
TRAINING_POINTS = 24
"""The k-means that places the cells sees so many points for each."""
TRAINING_ROUNDS = 4


def nearest_of_each(points: np.ndarray, count: int) -> np.ndarray:
    """Return the rows nearest to each of the unit vectors `points` [N, D], exactly if N allows."""
    if len(points) <= MOST_EXACT:
        return search(points, count)[0]
    return IVFIndex(points).search(count)[0]


class IVFIndex:
    """The unit vectors `points` [N, D], of any floating type, sorted into cells."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        # Larger cells for more points balance the two costs: choosing cells, and searching them.
        cell_size = max(LEAST_CELL_SIZE, int(0.6 * math.sqrt(len(points))))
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
