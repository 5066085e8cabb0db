"""What the neighbour graph says about a pool: its clusters, their number, and its known images.

docs/adaptive.md states each rule as maths. `points` are unit vectors, [N, D].
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from byop_lightning.clustering.graph import (
    Cut,
    Graph,
    diffuse,
    eigenvectors,
    merged_to,
    merges,
    neighbor_graph,
    one_hot,
    spectral_parts,
)
from byop_lightning.utils.progress import tracked

NEIGHBORS = 20
FINENESS = (1, 1.2, 1.5, 1.75, 2, 2.5, 3, 3.5, 4)
"""Each candidate first cuts the graph into this many times the wanted parts."""
SAMPLE_LIMIT = 20_000
"""The graph is cut on at most this many images. The others follow their neighbours."""
PRICE = 10
"""Of severed weight, in `Cut.quality`."""
PRICE_RANGE = (7, 11)
"""The counts that are best at these prices bound the plausible ones."""
MAX_COUNT = 300


def _graph(points: np.ndarray, count: int = 3) -> Graph:
    """No image has more neighbours than a third of the mean size of `count` classes."""
    return neighbor_graph(points, min(NEIGHBORS, max(2, len(points) // (3 * count))))


def _sample(size: int, limit: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(size)[:limit])


def _smoothed(graph: Graph, clusters: np.ndarray) -> np.ndarray:
    """Let each image follow its neighbours. Those in cluster -1 have no say."""
    moved = diffuse(graph, one_hot(clusters).toarray(), steps=3).argmax(axis=1)
    return np.unique(moved, return_inverse=True)[1]


def partition(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The cluster [N] of each point.

    A cut into `count` parts splits large classes, and a much finer one finds the small classes but
    may merge back wrongly. So cuts of many finenesses are each merged back, and the best is kept.
    """
    if count == 1 or len(points) <= count:
        return np.arange(len(points)) % count
    rows = _sample(len(points), SAMPLE_LIMIT, seed)
    graph = _graph(points[rows], count)
    sizes = [max(count, min(round(count * each), len(rows) // 4)) for each in FINENESS]
    vectors = eigenvectors(graph, sizes[-1], seed)
    cuts = (spectral_parts(vectors, size, seed + number) for number, size in enumerate(sizes))
    candidates = (_smoothed(graph, merged_to(count, graph, parts, PRICE)) for parts in cuts)
    best = max(
        tracked(candidates, "Cutting the graph", len(sizes), "cut"),
        key=lambda parts: next(merges(graph, parts, PRICE)).quality(PRICE),
    )
    if len(rows) == len(points):
        return best
    clusters = np.full(len(points), -1)
    clusters[rows] = best
    return _smoothed(_graph(points), clusters)


class CountEstimate(NamedTuple):
    """The likeliest number of classes, its plausible range, and the evidence at `counts`."""

    best: int
    low: int
    high: int
    counts: list[int]
    qualities: list[float]
    silhouettes: list[float]


def estimate_count(points: np.ndarray, seed: int) -> CountEstimate:
    """Cut finely and merge back. The quality bounds the count, and the silhouette picks it."""
    points = points[_sample(len(points), SAMPLE_LIMIT // 2, seed)]
    graph, most = _graph(points), max(2, min(2 * MAX_COUNT, len(points) // 6))
    size = min(most, 16)
    while True:
        vectors = eigenvectors(graph, size, seed)
        starts = [spectral_parts(vectors, max(2, round(size * s)), seed) for s in (1, 0.9, 0.8)]
        histories = [list(merges(graph, parts, PRICE))[::-1] for parts in starts]
        cuts = dict(enumerate(zip(*histories, strict=False), start=1))
        high, low = (int(_qualities(cuts.values(), price).argmax()) + 1 for price in PRICE_RANGE)
        if size == most or size >= 2 * high:
            break
        size = min(most, max(round(2.2 * high), size + 8))

    rows = _sample(len(points), 2000, seed)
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
    qualities = _qualities(map(cuts.__getitem__, counts), PRICE).tolist()
    return CountEstimate(best, low, high, counts, qualities, list(silhouettes.values()))


def _qualities(cuts: Iterable[tuple[Cut, ...]], price: float) -> np.ndarray:
    return np.array([np.mean([cut.quality(price) for cut in alike]) for alike in cuts])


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
    share = diffuse(graph, around, steps=2)[:, 0]
    usual = np.array([np.median(share[labels == label]) for label in range(len(centers))])
    return np.where(is_labeled, labels, np.where(share > usual[nearest] * 2 / 3, nearest, -1))
