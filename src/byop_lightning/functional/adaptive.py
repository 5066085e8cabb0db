"""What the neighbour graph says about a pool: its clusters, their number, and its known images.

docs/adaptive.md states each rule as maths. `points` are unit vectors, [N, D].
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from byop_lightning.functional.graph import (
    Graph,
    agglomerate,
    diffuse,
    eigenvectors,
    merges,
    neighbor_graph,
    one_hot,
    spectral_parts,
    stop_at,
)

NEIGHBORS = 15
FINENESS = (1, 1.2, 1.5, 1.75, 2, 2.5, 3, 3.5, 4)
"""Each candidate first cuts the graph into this many times the wanted parts."""
SAMPLE_LIMIT = 20_000
"""The graph is cut on at most this many images. The others follow their neighbours."""
LINK_RANGE = (0.04, 0.08)
"""Parts with a weaker link than the first are surely two classes, and with a stronger, one."""
MAX_COUNT = 300


def _graph(points: np.ndarray) -> Graph:
    # In a tiny pool, the usual number of neighbours would span all its classes.
    return neighbor_graph(points, min(NEIGHBORS, max(2, len(points) // 8)))


def _sample(size: int, limit: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(size)[:limit])


def partition(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The cluster [N] of each point.

    A cut into `count` parts splits large classes, and a much finer one finds the small classes but
    may merge back wrongly. So cuts of many finenesses are each merged back, and then they vote.
    """
    if count == 1 or len(points) <= count:
        return np.arange(len(points)) % count
    rows = _sample(len(points), SAMPLE_LIMIT, seed)
    graph = _graph(points[rows])
    sizes = [max(count, min(round(count * each), len(rows) // 4)) for each in FINENESS]
    vectors = eigenvectors(graph, sizes[-1], seed)
    cuts = [spectral_parts(vectors, size, seed + number) for number, size in enumerate(sizes)]
    candidates = [stop_at(count, merges(graph, parts))[parts] for parts in cuts]
    clusters = np.full(len(points), -1)
    clusters[rows] = _consensus(candidates, cuts[-1], count)
    whole = graph if len(rows) == len(points) else _graph(points)
    return diffuse(whole, one_hot(clusters, count).toarray(), steps=3).argmax(axis=1)


def _consensus(candidates: list[np.ndarray], atoms: np.ndarray, count: int) -> np.ndarray:
    """Average linkage of `atoms` by how often the candidates put their images together."""
    votes = sparse.hstack([one_hot(each) for each in candidates], format="csr")
    shared = one_hot(atoms).T @ votes
    steps = agglomerate((shared @ shared.T).toarray(), np.bincount(atoms), power=1)
    clusters = stop_at(count, steps)[atoms]
    for _ in range(3):
        profiles = normalize((one_hot(clusters).T @ votes).toarray(), "l1")
        clusters = (votes @ profiles.T).argmax(axis=1)
    return clusters


class CountEstimate(NamedTuple):
    """The likeliest number of classes, its plausible range, and the evidence for each of `counts`."""

    best: int
    low: int
    high: int
    counts: list[int]
    links: list[float]
    silhouettes: list[float]


def estimate_count(points: np.ndarray, seed: int) -> CountEstimate:
    """Cut finely and merge back. The links bound the count, and the silhouette picks it."""
    points = points[_sample(len(points), SAMPLE_LIMIT // 2, seed)]
    graph, most = _graph(points), max(2, min(2 * MAX_COUNT, len(points) // 6))
    size = min(most, 16)
    while True:
        vectors = eigenvectors(graph, size, seed)
        cuts = [spectral_parts(vectors, max(2, round(size * s)), seed) for s in (1, 0.9, 0.8)]
        histories = [list(merges(graph, parts))[::-1] for parts in cuts]
        depth = min(map(len, histories))
        links = np.median([[link for _, link in steps[:depth]] for steps in histories], axis=0)
        low, high = (int(np.flatnonzero(links < bound)[-1]) + 1 for bound in LINK_RANGE)
        if size == most or size >= 2 * high:
            break
        size = min(most, max(round(2.2 * high), size + 8))
    rows = _sample(len(points), 2000, seed)
    distances = (1 - points[rows] @ points[rows].T).clip(0)
    np.fill_diagonal(distances, 0)
    counts = range(max(1, low * 2 // 3), min(depth, high * 4 // 3 + 2) + 1)
    silhouettes = {
        count: np.mean(
            [
                _silhouette(distances, steps[count - 1][0][parts[rows]])
                for parts, steps in zip(cuts, histories, strict=True)
            ]
        )
        for count in counts
    }
    best = max(range(low, high + 1), key=lambda count: silhouettes[count])
    evidence = [max(0.0, float(links[count - 1])) for count in counts]
    return CountEstimate(best, low, high, [*counts], evidence, [*map(float, silhouettes.values())])


def _silhouette(distances: np.ndarray, clusters: np.ndarray) -> float:
    is_defined = 1 < len(np.unique(clusters)) < len(clusters)
    return silhouette_score(distances, clusters, metric="precomputed") if is_defined else 0.0


def find_known(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fill in `labels` [N] for the unlabelled points (-1) that belong to a known class.

    Such a point has about as many labelled neighbours as the labelled ones of its class have.
    """
    is_labeled, graph = labels >= 0, _graph(points)
    centers = normalize(one_hot(labels).T @ points)
    nearest = (points @ centers.T).argmax(axis=1)
    around = (graph @ is_labeled.astype(np.float32) / graph.sum(axis=1))[:, None]
    share = diffuse(graph, around, steps=6)[:, 0]
    usual = np.array([np.median(share[labels == label]) for label in range(len(centers))])
    return np.where(is_labeled, labels, np.where(share > usual[nearest] / 2, nearest, -1))
