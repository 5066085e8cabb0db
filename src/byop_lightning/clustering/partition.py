"""Dividing points into a given number of clusters. docs/adaptive.md has the maths."""

import numpy as np

from byop_lightning.clustering.cuts import (
    CUT_PENALTY,
    eigenvectors,
    merged_to,
    merges,
    spectral_parts,
)
from byop_lightning.clustering.graph import Graph, diffuse, graph_for, one_hot, sample_rows
from byop_lightning.utils.progress import tracked

FINENESS = (1, 1.2, 1.5, 1.75, 2, 2.5, 3, 3.5, 4)
"""Each candidate first cuts the graph into this many times the wanted parts."""
SAMPLE_LIMIT = 20_000
"""The graph is cut on at most this many points. The others follow their neighbours."""


def _smoothed(graph: Graph, clusters: np.ndarray) -> np.ndarray:
    """Reassign each point to the commonest cluster around it, ignoring unassigned ones (-1)."""
    moved = diffuse(graph, one_hot(clusters).toarray(), steps=3).argmax(axis=1)
    return np.unique(moved, return_inverse=True)[1]


def partition(points: np.ndarray, count: int, seed: int, verbose: bool = False) -> np.ndarray:
    """Divide the unit vectors `points` [N, D] into `count` clusters, and return each one's, [N].

    A cut into `count` parts splits large classes, and a much finer one finds the small classes but
    may merge back wrongly. So cuts of many finenesses are each merged back, and the best is kept.
    """
    if count == 1 or len(points) <= count:
        return np.arange(len(points)) % count
    rows = sample_rows(len(points), SAMPLE_LIMIT, seed)
    graph = graph_for(points[rows], count)
    sizes = [max(count, min(round(count * each), len(rows) // 4)) for each in FINENESS]
    vectors = eigenvectors(graph, sizes[-1], seed)
    cuts = (spectral_parts(vectors, size, seed + number) for number, size in enumerate(sizes))
    candidates = (_smoothed(graph, merged_to(count, graph, parts, CUT_PENALTY)) for parts in cuts)
    best = max(
        tracked(candidates, "Cutting the graph", len(sizes), "cut") if verbose else candidates,
        key=lambda parts: next(merges(graph, parts, CUT_PENALTY)).quality(CUT_PENALTY),
    )
    if len(rows) == len(points):
        return best
    clusters = np.full(len(points), -1)
    clusters[rows] = best
    return _smoothed(graph_for(points), clusters)
