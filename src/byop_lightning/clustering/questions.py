"""Choosing the points that are most worth a person's time.

It is greedy facility location, weighted by doubt, after uncertainty herding (Bae et al., 2025).

Axes: P points, K neighbours.
"""

import heapq

import numpy as np


def most_covering(
    candidates: np.ndarray,
    nearest: np.ndarray,
    reach: np.ndarray,
    doubt: np.ndarray,
    covered: np.ndarray,
    count: int,
) -> np.ndarray:
    """Choose `count` of the `candidates`, each the one that best covers what is still in doubt.

    Args:
        nearest: The points that each one would cover, [P, K].
        reach: How well it would cover them, [P, K].
        doubt: How much each point matters, [P].
        covered: How well each is covered already, [P].
    """
    covered = covered.copy()
    chosen: list[int] = []

    def gain_of(points: np.ndarray | int) -> np.ndarray:
        around = nearest[points]
        return (doubt[around] * (reach[points] - covered[around]).clip(0)).sum(axis=-1)

    heap = list(zip((-gain_of(candidates)).tolist(), candidates.tolist(), strict=True))
    heapq.heapify(heap)
    while heap and len(chosen) < count:
        # A gain can only fall, so only the best is worked out again.
        point = heapq.heappop(heap)[1]
        entry = -float(gain_of(point)), point
        if heap and entry[0] > heap[0][0]:
            heapq.heappush(heap, entry)
        else:
            chosen.append(point)
            covered[nearest[point]] = np.maximum(covered[nearest[point]], reach[point])
    return np.array(chosen, int)
