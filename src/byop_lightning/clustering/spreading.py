"""The broad half of the learner: one regression from the anchors to every point.

Axes: P points, D features, A anchors (the points that are learnt from), L labels.
"""

from typing import NamedTuple

import numpy as np

from byop_lightning.clustering.graph import Graph, diffuse
from byop_lightning.clustering.questions import SHARPNESS
from byop_lightning.clustering.ridge import KernelRidge, kernel

MOST_SCORED = 25_000
"""Beyond so many points, only some are scored, and each other one takes its neighbours' mean."""
BLOCK = 8192
"""So many points are scored at once."""


class Spread(NamedTuple):
    change: np.ndarray
    """The regression's value at each point, smoothed along the graph, [P, L]."""
    covered: np.ndarray
    """How alike each point's nearest anchor is, [P]."""
    left_out: np.ndarray
    """Its value at each anchor, had that anchor been left out, [A, L]."""


class Spreader:
    """Kernel ridge regression on the unit vectors `points` [P, D], which `graph` joins."""

    def __init__(self, points: np.ndarray, graph: Graph, groups: np.ndarray) -> None:
        self.points = points
        self.groups = groups
        self.graph = graph
        self._is_sampled = _sampled(graph)

    def spread(
        self, anchors: np.ndarray, targets: np.ndarray, *, noise: np.ndarray, sharpness: float
    ) -> Spread:
        """Carry the `targets` [A, L] from the `anchors` [A] to all points.

        Args:
            noise: How far each anchor's targets may be missed, [A].
        """
        ridge = KernelRidge(self.points[anchors], targets, ridge=noise, sharpness=sharpness)

        is_scored = self._is_sampled.copy()
        # A lesson is at its sharpest right beside its anchor.
        is_scored[self.graph[anchors[targets.any(axis=1)]].indices] = True
        is_scored[anchors] = True
        scored = np.flatnonzero(is_scored)
        change = np.zeros((len(self.points), targets.shape[1]), np.float32)
        nearest = np.zeros(len(self.points), np.float32)
        for start in range(0, len(scored), BLOCK):
            part = scored[start : start + BLOCK]
            block = kernel(self.points[anchors], self.points[part], sharpness)
            change[part] = block.T @ ridge.weights
            nearest[part] = block.max(axis=0, initial=0)
        if not is_scored.all():
            links = self.graph[np.flatnonzero(~is_scored)]
            totals = links @ is_scored.astype(np.float32)
            change[~is_scored] = links @ change / totals[:, None]
            nearest[~is_scored] = links @ nearest / totals
        return Spread(
            change=diffuse(self.graph, change, steps=1),
            covered=nearest ** (SHARPNESS / sharpness),
            left_out=ridge.left_out_scores(self.groups[anchors]),
        )


def _sampled(graph: Graph) -> np.ndarray:
    """Mark about `MOST_SCORED` points, and more so that every other one has two as neighbours."""
    size = graph.shape[0]
    is_sampled = np.random.default_rng(0).random(size) < MOST_SCORED / size
    return is_sampled | ((graph > 0) @ is_sampled.astype(int) < 2)
