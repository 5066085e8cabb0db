"""Giving each distinct row a known class or a new cluster, and a confidence.

Axes: N rows, D features.
"""

from typing import Literal, NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.count import CountEstimate, estimate_count
from byop_lightning.clustering.graph import (
    Graph,
    Neighbors,
    neighbor_mean,
    one_hot,
    smoothed_graph,
    support,
    widened,
)
from byop_lightning.clustering.known import COMPANY, Recognition, recognize
from byop_lightning.clustering.merging import cut_into, merge_all
from byop_lightning.clustering.neighbors import centered

Count = int | Literal["auto"]
LEAST_NOVEL_SHARE = 0.2
"""A row with less than this share of its weight on novel rows cannot start a class."""
NO_DISTANCE = 0.02
"""Rows this near to their centre are all equally typical."""


class Labeling(NamedTuple):
    labels: np.ndarray
    """The known classes come first, and then the clusters in any order, [N]."""
    confidence: np.ndarray
    estimate: CountEstimate | None


def label_rows(
    features: np.ndarray,
    points: np.ndarray,
    neighbors: Neighbors,
    given: np.ndarray,
    count: Count,
    open_pool: bool,
    granularity: float,
) -> Labeling:
    """Label the rows whose `given` class [N] is -1.

    Args:
        features: Of unit length, [N, D].
        points: The same, whitened and centred.
        neighbors: Those of the `points`.
    """
    labels = given.copy()
    confidence = np.ones(len(given))
    graph = None
    if open_pool and given.max() >= 0 > given.min():
        moved, graph = smoothed_graph(points, neighbors)
        known = recognize(moved, graph, given, neighbors[0][:, :COMPANY])
        labels, confidence = _name_known(known, graph, given, count)

    rows = np.flatnonzero(labels < 0)
    if len(rows) == 0:
        return Labeling(labels, confidence, CountEstimate(0, 0, 0) if count == "auto" else None)
    if graph is not None and count == "auto":
        moved = moved[rows]
        own_graph = graph[rows][:, rows]
    else:
        # Rows that the whole graph leaves isolated would use up a given count.
        novel = centered(points[rows])
        moved, own_graph = smoothed_graph(novel)
    if count == "auto":
        tree = merge_all(own_graph, moved)
        estimate = estimate_count(tree)
        clusters = tree.cut(max(1, round(estimate.best * granularity)))
    else:
        wide = widened(own_graph, novel)
        clusters = cut_into(count, merge_all(wide, moved), wide)
        estimate = None
    labels[rows] = given.max() + 1 + clusters
    supports = support(own_graph, clusters) if graph is None else support(graph, labels)[rows]
    confidence[rows] = supports * _typicality(features[rows], clusters)
    return Labeling(labels, confidence, estimate)


def _name_known(
    known: Recognition, graph: Graph, given: np.ndarray, count: Count
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the known classes, leave -1 for the novel rows, and return the confidence too."""
    looks_novel = (given < 0) & ~known.is_known
    is_novel = looks_novel & (neighbor_mean(graph, looks_novel[:, None])[:, 0] >= LEAST_NOVEL_SHARE)
    if count != "auto" and is_novel.sum() < count:
        least_known = np.argsort(np.where(given < 0, known.chance_known, np.inf))[:count]
        is_novel[least_known] = given[least_known] < 0
    labels = np.where((given < 0) & ~is_novel, known.classes, given)
    confidence = known.chance_right * np.sqrt(known.chance_known * support(graph, labels + 1))
    return labels, np.where(given < 0, confidence, 1)


def _typicality(features: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return 1 for the quarter of the rows nearest to their centres, and less further out, [N]."""
    centers = normalize(one_hot(clusters).T @ features)
    distances = (1 - np.einsum("nd,nd->n", features, centers[clusters])).clip(NO_DISTANCE)
    # A cluster's only row is its centre, which says nothing.
    usual = distances[np.bincount(clusters)[clusters] > 1]
    near = np.quantile(usual, 0.25) if len(usual) else NO_DISTANCE
    return np.sqrt(np.minimum(1, near / distances))
