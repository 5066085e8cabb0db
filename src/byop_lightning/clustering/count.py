"""Estimating the number of classes. docs/adaptive.md has the maths."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.metrics import silhouette_score

from byop_lightning.clustering.cuts import (
    CUT_PENALTY,
    Cut,
    eigenvectors,
    merges,
    spectral_parts,
)
from byop_lightning.clustering.graph import graph_for, sample_rows

PENALTY_RANGE = (7, 11)
"""The counts that are best at these two cut penalties bound the plausible ones."""
MAX_COUNT = 300
SAMPLE_LIMIT = 10_000


class CountEstimate(NamedTuple):
    """The likeliest number of classes, its plausible range, and the evidence at `counts`."""

    best: int
    low: int
    high: int
    counts: list[int]
    qualities: list[float]
    silhouettes: list[float]


def estimate_count(points: np.ndarray, seed: int) -> CountEstimate:
    """Estimate how many classes the unit vectors `points` [N, D] hold.

    The graph is cut finely and merged back. The cuts' quality bounds the count, and within those
    bounds the silhouette picks it.
    """
    if np.ptp(points, axis=0).max() < 1e-6:  # Among copies, any graph would be arbitrary.
        return CountEstimate(1, 1, 1, [1], [0.0], [0.0])
    points = points[sample_rows(len(points), SAMPLE_LIMIT, seed)]
    graph, most = graph_for(points), max(2, min(2 * MAX_COUNT, len(points) // 6))
    size = min(most, 16)
    while True:
        vectors = eigenvectors(graph, size, seed)
        starts = [spectral_parts(vectors, max(2, round(size * s)), seed) for s in (1, 0.9, 0.8)]
        histories = [list(merges(graph, parts, CUT_PENALTY))[::-1] for parts in starts]
        cuts = dict(enumerate(zip(*histories, strict=False), start=1))
        high, low = (
            int(_qualities(cuts.values(), penalty).argmax()) + 1 for penalty in PENALTY_RANGE
        )
        if size == most or size >= 2 * high:
            break
        size = min(most, max(round(2.2 * high), size + 8))

    rows = sample_rows(len(points), 2000, seed)
    distances = (1 - points[rows] @ points[rows].T).clip(0)
    np.fill_diagonal(distances, 0)

    def silhouette(count: int) -> float:
        labelings = [
            cut.owners[parts[rows]] for cut, parts in zip(cuts[count], starts, strict=True)
        ]
        return float(np.mean([_silhouette(distances, each) for each in labelings]))

    counts = list(range(max(1, low * 2 // 3), min(len(cuts), high * 4 // 3 + 2) + 1))
    silhouettes = {count: silhouette(count) for count in counts}
    best = max(range(low, high + 1), key=silhouettes.__getitem__)
    qualities = _qualities(map(cuts.__getitem__, counts), CUT_PENALTY).tolist()
    return CountEstimate(best, low, high, counts, qualities, list(silhouettes.values()))


def _qualities(cuts: Iterable[tuple[Cut, ...]], penalty: float) -> np.ndarray:
    return np.array([np.mean([cut.quality(penalty) for cut in alike]) for alike in cuts])


def _silhouette(distances: np.ndarray, clusters: np.ndarray) -> float:
    is_defined = 1 < len(np.unique(clusters)) < len(clusters)
    return silhouette_score(distances, clusters, metric="precomputed") if is_defined else 0.0
