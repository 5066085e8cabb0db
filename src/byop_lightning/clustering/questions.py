"""Choosing the points that are most worth a person's time.

It is greedy facility location, weighted by doubt, after uncertainty herding (Bae et al., 2025).

Axes: P points, D features, K neighbours.
"""

import heapq

import numpy as np

from byop_lightning.clustering.neighbors import similarities_to
from byop_lightning.clustering.ridge import kernel

SHARPNESS = 1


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
