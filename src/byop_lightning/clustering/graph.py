"""The graph that joins each point to its nearest neighbours.

Axes: N points, D features, K neighbours, C parts. A graph is a symmetric sparse matrix of weights,
[N, N].
"""

from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from byop_lightning.clustering.groups import at_least, weights_of
from byop_lightning.clustering.neighbors import search

Graph: TypeAlias = sparse.csr_array
Neighbors: TypeAlias = tuple[np.ndarray, np.ndarray]
"""Each point's nearest, in order, and its similarities to them, both [N, K]."""
ALIKE = 0.6
"""A link fades below this share of the nearest neighbour's similarity, and ends at half that
share."""
REACH = 20
"""A link also fades beyond this multiple of both ends' distances to their nearest neighbours."""


def neighbor_graph(
    points: np.ndarray,
    groups: np.ndarray,
    *,
    n_neighbors: int,
    n_close: int,
    n_steps: int,
    neighbors: Neighbors | None = None,
) -> Graph:
    """Move the unit vectors `points` [N, D] towards their neighbours, and join the moved points.

    A group takes one place at most in a list of neighbours, and its own links weigh as one row's.

    Args:
        n_steps: How often a point moves halfway to the mean of its `n_close` nearest.
        neighbors: Those of the `points`, if they have been searched for already.
    """
    groups = at_least(n_neighbors, groups)
    weights = weights_of(groups)[:, None]
    width = max(n_close, n_neighbors)
    if neighbors is None or neighbors[0].shape[1] < width:
        neighbors = search(points, width, groups=groups)
    nearest, similarities = (each[:, :n_neighbors] for each in neighbors)
    least = _least_likeness(similarities, n_neighbors)
    if n_steps:
        nearest, similarities = (each[:, :n_close] for each in neighbors)
        first = _linked(nearest, weights * likeness(similarities), power=0.5)
        moved = normalize(diffuse(first, points, n_steps), copy=False)
        nearest, similarities = search(moved, n_neighbors, groups=groups)
    strengths = likeness(similarities).clip(least) * _within_reach(nearest, similarities)
    return _linked(nearest, weights * strengths, power=1)


def likeness(similarities: np.ndarray) -> np.ndarray:
    """Return 1 for each neighbour [N, K], and down to 0 for one that is unlike the point.

    A small class has fewer than K members, so some of its neighbours are from other classes.
    """
    shares = similarities / similarities[:, :1].clip(1e-6)
    return np.interp(shares, (ALIKE / 2, ALIKE), (0, 1)).astype(np.float32)


def _least_likeness(similarities: np.ndarray, n_neighbors: int) -> float:
    """Keep the far links of a small pool in which a far neighbour is hardly further than a near.

    Such a pool is one class, and averaging would draw it into clumps that look like several.
    """
    if similarities.size == 0:
        return 0
    distances = (1 - similarities).clip(1e-7)
    evenness = np.mean(distances[:, 0] / distances[:, -1])
    smallness = min(1, 2 * n_neighbors / len(similarities))
    return min(1, 1.5 * float(evenness * smallness) ** 2)


def _within_reach(nearest: np.ndarray, similarities: np.ndarray) -> np.ndarray:
    """Fade the links between tight knots, such as a class that is little more than one burst."""
    distances = (1 - similarities).clip(1e-7)
    shortest = distances.min(axis=1, initial=2)
    reach = REACH * np.maximum(shortest[:, None], shortest[nearest])
    return (reach / distances).clip(max=1) ** 2


def plain_graph(points: np.ndarray, neighbors: int) -> Graph:
    """Join each of the unit vectors `points` to its nearest, with weight 1 / sqrt(rank)."""
    return graph_of(search(points, neighbors)[0])


def graph_of(nearest: np.ndarray) -> Graph:
    """Make the plain graph from each point's `nearest`, in order."""
    return _linked(nearest, np.ones(nearest.shape), power=0.5)


def _linked(nearest: np.ndarray, strengths: np.ndarray, power: float) -> Graph:
    """Link both ways, by weights that fall with rank. Ranks treat dense and sparse parts alike."""
    size, count = nearest.shape
    weights = (strengths * np.arange(1.0, count + 1) ** -power).astype(np.float32)
    starts = np.arange(size + 1) * count
    links = sparse.csr_array((weights.ravel(), nearest.ravel(), starts), (size, size))
    return links + links.T


def neighbor_mean(graph: Graph, values: np.ndarray) -> np.ndarray:
    """Average `values` [N, C] over each point's neighbours."""
    return graph @ values / graph.sum(axis=1)[:, None].clip(1e-9)


def diffuse(graph: Graph, values: np.ndarray, steps: int) -> np.ndarray:
    """In each step, move `values` [N, C] halfway to the mean of their neighbours'."""
    for _ in range(steps):
        values = (values + neighbor_mean(graph, values)) / 2
    return values


def support(graph: Graph, parts: np.ndarray) -> np.ndarray:
    """Return the share of each point's links, and of its neighbours', within their parts, [N]."""
    links = graph.tocoo()
    is_inside = parts[links.row] == parts[links.col]
    inside = sparse.csr_array((links.data * is_inside, (links.row, links.col)), graph.shape)
    totals = graph.sum(axis=1)
    shares = inside @ (inside.sum(axis=1) / totals.clip(1e-9)) / totals.clip(1e-9)
    # A point without links has nothing against it.
    return np.where(totals > 0, shares, 1).clip(max=1)
