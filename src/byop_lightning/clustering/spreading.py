"""How far an answer reaches: the regression that spreads it, and the choice of the next questions.

Questions are chosen by greedy facility location, weighted by doubt, after uncertainty herding (Bae
et al., 2025).

Axes: P points, D features, A anchors (the points that are learnt from), K neighbours, L labels.
"""

import heapq
from typing import NamedTuple

import numpy as np

from byop_lightning.clustering.graph import Graph, diffuse
from byop_lightning.clustering.neighbors import similarities_to
from byop_lightning.clustering.ridge import KernelRidge, kernel

MAX_SCORED = 25_000
"""About this many points are scored at most. Each other point takes its neighbours' mean."""
BLOCK = 8192
"""The number of points that are scored at once."""
SHARPNESS = 1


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
    """Mark about `MAX_SCORED` points, and more so that every other one has two as neighbours."""
    size = graph.shape[0]
    is_sampled = np.random.default_rng(0).random(size) < MAX_SCORED / size
    return is_sampled | ((graph > 0) @ is_sampled.astype(int) < 2)


class Coverage:
    """How well an answer at each of the unit vectors `points` [P, D] would serve its `nearest`."""

    def __init__(self, points: np.ndarray, nearest: np.ndarray) -> None:
        self.points = points
        self.served = np.c_[: len(points), nearest]
        self.reach = np.exp(SHARPNESS * (similarities_to(points, self.served) - 1))

    def best(
        self, candidates: np.ndarray, doubt: np.ndarray, covered: np.ndarray, count: int
    ) -> np.ndarray:
        """Choose `count` of the `candidates`, each the one that best covers what is left in doubt.

        Args:
            doubt: How much each point matters, [P].
            covered: The kernel between each point and the nearest one with an answer, [P].
        """
        covered, known = covered.copy(), np.zeros(len(covered), int)
        chosen = np.empty((min(count, len(candidates)), self.points.shape[1]), self.points.dtype)

        def gain_of(points: np.ndarray | int) -> np.ndarray:
            served = self.served[points]
            return (doubt[served] * (self.reach[points] - covered[served]).clip(0)).sum(axis=-1)

        def catch_up(points: np.ndarray) -> None:
            """Cover `points` by those that were chosen since they were last looked at."""
            points = points[known[points] < len(order)]
            if len(points):
                since = chosen[known[points].min() : len(order)]
                nearest = kernel(self.points[points], since, SHARPNESS).max(axis=1)
                covered[points] = np.maximum(covered[points], nearest)
                known[points] = len(order)

        order: list[int] = []
        heap = list(zip((-gain_of(candidates)).tolist(), candidates.tolist(), strict=True))
        heapq.heapify(heap)
        while len(order) < len(chosen):
            # A gain can only fall, so only the best is worked out again.
            point = heapq.heappop(heap)[1]
            catch_up(self.served[point])
            entry = -float(gain_of(point)), point
            if heap and entry[0] > heap[0][0]:
                heapq.heappush(heap, entry)
            else:
                chosen[len(order)] = self.points[point]
                order.append(point)
        return np.array(order, int)
