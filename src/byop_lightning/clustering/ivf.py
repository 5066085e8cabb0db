"""Approximate nearest neighbours: a query looks only in the cells of space that lie nearest.

This is an inverted file, as in faiss. docs/speed.md has its recall.

Axes: N points, M queries, D features, C cells, P probes, K neighbours.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from byop_lightning.clustering.neighbors import search, search_device
from byop_lightning.utils.blocks import blocks

MOST_EXACT = 25_000
LEAST_CELL = 200
PROBES = 8
TRAINING_POINTS = 24
TRAINING_ROUNDS = 4
"""For each cell, in the k-means that places them."""


def nearest_of_each(points: np.ndarray, count: int) -> np.ndarray:
    """Return the rows nearest to each of the unit vectors `points` [N, D], exactly if N allows."""
    is_small = len(points) <= MOST_EXACT
    return (search(points, count) if is_small else Cells(points).search(count))[0]


class Cells:
    """The unit vectors `points` [N, D], of any floating type, sorted into cells."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = torch.from_numpy(points)
        self.device = search_device()
        # Larger cells for more points balance the two costs: choosing cells, and searching them.
        count = max(1, len(points) // max(LEAST_CELL, int(0.6 * math.sqrt(len(points)))))
        random = np.random.default_rng(0)
        sample = self._rows(self.points, random.permutation(len(points))[: TRAINING_POINTS * count])
        self.centers = sample[:count]
        for _ in range(TRAINING_ROUNDS):
            homes = torch.from_numpy(self._nearest_cells(sample, 1)[:, 0]).to(self.device)
            self.centers = F.normalize((1e-3 * self.centers).index_add_(0, homes, sample))

    def search(
        self, count: int, queries: np.ndarray | None = None, probes: int = PROBES
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the nearest points to each of `queries` [M, D], or else to each of themselves.

        Returns:
            Their rows and their cosine similarities, both [M, count], the nearest first.
        """
        asking = self.points if queries is None else torch.from_numpy(queries)
        probed = self._nearest_cells(asking, probes)
        homes = probed[:, :1] if queries is None else self._nearest_cells(self.points, 1)
        members = self._by_cell(homes)
        similarities = torch.full((len(asking), count), -torch.inf, device=self.device)
        nearest = torch.zeros(similarities.shape, dtype=torch.int32, device=self.device)

        def look(askers: np.ndarray, inside: np.ndarray, may_meet_itself: bool) -> None:
            """Let the points `inside` a cell take their places in the lists of `askers`."""
            vectors = self._rows(self.points, inside)
            ids = torch.from_numpy(inside).to(nearest)
            for part in blocks(len(askers)):
                rows = torch.from_numpy(askers[part]).to(self.device)
                cosines = self._rows(asking, askers[part]) @ vectors.T
                if may_meet_itself:
                    cosines.masked_fill_(rows[:, None] == ids, -torch.inf)
                gains = (cosines.amax(dim=1) > similarities[rows, -1]).nonzero()[:, 0]
                rows = rows[gains]
                found = cosines[gains].topk(min(count, len(inside)))
                best = torch.cat([similarities[rows], found.values], dim=1).topk(count)
                listed = torch.cat([nearest[rows], ids[found.indices]], dim=1)
                similarities[rows] = best.values
                nearest[rows] = listed.gather(1, best.indices)

        # The nearest cell comes first. It sets a bar that most of the others then fail to pass.
        for stage, cells in enumerate([probed[:, :1], probed[:, 1:]]):
            for askers, inside in zip(self._by_cell(cells), members, strict=True):
                if len(inside) and len(askers):
                    look(askers, inside, may_meet_itself=queries is None and stage == 0)
        # Those whose cells hold too few points look everywhere.
        short = np.flatnonzero(similarities[:, -1].isinf().cpu().numpy())
        similarities[short] = -torch.inf
        for part in blocks(len(self.points) if len(short) else 0):
            look(short, np.arange(*part.indices(len(self.points))), queries is None)
        return nearest.cpu().numpy(), similarities.cpu().numpy()

    def _rows(self, vectors: Tensor, rows: np.ndarray) -> Tensor:
        return vectors.index_select(0, torch.from_numpy(rows)).to(self.device).float()

    def _nearest_cells(self, vectors: Tensor, count: int) -> np.ndarray:
        cells = np.empty((len(vectors), min(count, len(self.centers))), np.int32)
        for part in blocks(len(vectors)):
            cosines = vectors[part].to(self.device).float() @ self.centers.T
            cells[part] = cosines.topk(cells.shape[1]).indices.cpu().numpy()
        return cells

    def _by_cell(self, cells: np.ndarray) -> list[np.ndarray]:
        """For each cell, list the rows of `cells` [M, P] that name it, in order."""
        rows = np.argsort(cells.ravel(), kind="stable") // max(1, cells.shape[1])
        sizes = np.bincount(cells.ravel(), minlength=len(self.centers))
        return np.split(rows, sizes.cumsum()[:-1])
