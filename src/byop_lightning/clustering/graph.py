"""The graph that joins each point to its nearest neighbours.

Axes: N points, D features, K parts. A graph is a symmetric sparse matrix of weights, [N, N].
"""

from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from byop_lightning.clustering.neighbors import search, similarities_to

Graph: TypeAlias = sparse.csr_array
Neighbors: TypeAlias = tuple[np.ndarray, np.ndarray]
"""Each point's nearest, in order, and its similarities to them, both [N, count]."""
SMOOTHING_NEIGHBORS = 10
NEIGHBORS = 30
PLAIN_NEIGHBORS = 15
MUTUAL_BONUS = 2
"""Two points that list each other are joined by this many more times their mean weight."""
ALIKE = (0.2, 0.6)
NEAR = (1.5, 2.5)
"""Where a neighbour's weight fades, in multiples of the nearest one's similarity and distance."""
APART = (20, 60)
"""Where any link fades, in multiples of the longer of its two ends' shortest distances."""


def smoothed_graph(
    points: np.ndarray, neighbors: Neighbors | None = None
) -> tuple[np.ndarray, Graph]:
    """Move each of the unit vectors `points` towards its `neighbors`, and join the moved points."""
    nearest, similarities = neighbors or search(points, SMOOTHING_NEIGHBORS)
    closest = nearest[:, :SMOOTHING_NEIGHBORS], similarities[:, :SMOOTHING_NEIGHBORS]
    links = _links(points, closest, power=0.5)
    moved = normalize(diffuse(links + links.T, points, steps=1))
    links = _links(points, search(moved, NEIGHBORS), power=1)
    return moved, links + links.T + MUTUAL_BONUS * (links * links.T).sqrt()


def among(points: np.ndarray, neighbors: Neighbors, is_kept: np.ndarray, count: int) -> Neighbors:
    """Return the `count` neighbours that the kept `points` have among themselves."""
    nearest, similarities = (each[is_kept] for each in neighbors)
    stays = is_kept[nearest]
    order = np.argsort(~stays, axis=1, kind="stable")[:, : min(count, len(nearest) - 1)]
    nearest = (is_kept.cumsum() - 1)[np.take_along_axis(nearest, order, axis=1)]
    similarities = np.take_along_axis(similarities, order, axis=1)
    short = np.flatnonzero(stays.sum(axis=1) < order.shape[1])
    if len(short):
        kept = points[is_kept]
        found = search(kept, order.shape[1] + 1, kept[short])
        nearest[short], similarities[short] = (each[:, 1:] for each in found)
    return nearest, similarities


def widened(graph: Graph, points: np.ndarray) -> Graph:
    """Mix in plain links between the unmoved `points`, which also join the poses of a class."""
    nearest, similarities = search(points, min(PLAIN_NEIGHBORS, 1 + len(points) // 10))
    links = _linked(nearest, _within_reach(nearest, 1 - similarities), power=0.5)
    plain = links + links.T
    return (graph + plain * (graph.sum() / max(1, plain.sum()))) / 2


def plain_graph(points: np.ndarray, neighbors: int) -> Graph:
    """Join each of the unit vectors `points` to its nearest, with weight 1 / sqrt(rank)."""
    return graph_of(search(points, neighbors)[0])


def graph_of(nearest: np.ndarray) -> Graph:
    """Make the plain graph from each point's `nearest`, in order."""
    links = _linked(nearest, np.ones(nearest.shape), power=0.5)
    return links + links.T


def _links(points: np.ndarray, neighbors: Neighbors, power: float) -> sparse.csr_array:
    """Link each of the `points` to its `neighbors`, by weights that fall with rank.

    Ranks treat dense and sparse regions alike. But strangers fill up the lists of a small class, so
    a neighbour loses its weight if it is both unlike the point and much further than the nearest.
    """
    nearest, similarities = neighbors
    distances = 1 - similarities_to(points, nearest)
    is_alike = np.interp(similarities / similarities[:, :1].clip(1e-3), ALIKE, (1e-3, 1))
    is_near = np.interp(distances / distances[:, :1].clip(1e-6), NEAR, (1, 1e-3))
    strengths = np.maximum(is_alike, is_near) * _within_reach(nearest, distances)
    return _linked(nearest, strengths, power)


def _within_reach(nearest: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Fade the links between tight groups, such as a class that is little more than one burst."""
    shortest = distances.min(axis=1, initial=2).clip(1e-6)
    return np.interp(distances / np.maximum(shortest[:, None], shortest[nearest]), APART, (1, 1e-3))


def _linked(nearest: np.ndarray, strengths: np.ndarray, power: float) -> sparse.csr_array:
    size, count = nearest.shape
    weights = (strengths * np.arange(1.0, count + 1) ** -power).astype(np.float32)
    starts = np.arange(size + 1) * count
    return sparse.csr_array((weights.ravel(), nearest.ravel(), starts), (size, size))


def one_hot(parts: np.ndarray, count: int | None = None) -> sparse.csr_array:
    """Turn each point's part [N] into a row of indicators, [N, K]. That of -1 is empty."""
    rows = np.flatnonzero(parts >= 0)
    entries = np.ones(len(rows), np.float32), (rows, parts[rows])
    return sparse.csr_array(entries, (len(parts), count or parts.max() + 1))


def neighbor_mean(graph: Graph, values: np.ndarray) -> np.ndarray:
    """Average `values` [N, K] over each point's neighbours."""
    return graph @ values / graph.sum(axis=1)[:, None].clip(1e-9)


def diffuse(graph: Graph, values: np.ndarray, steps: int) -> np.ndarray:
    """In each step, move `values` [N, K] halfway to the mean of their neighbours'."""
    for _ in range(steps):
        values = (values + neighbor_mean(graph, values)) / 2
    return values


def support(graph: Graph, parts: np.ndarray) -> np.ndarray:
    """Return the share of each point's surroundings that lies in its own part, [N]."""
    if graph.nnz == 0:
        return np.ones(len(parts))
    shares = np.zeros(len(parts))
    members = one_hot(parts).tocsc()
    for first in range(0, members.shape[1], 64):  # All parts at once could fill the memory.
        block = members[:, first : first + 64].toarray()
        shares += (block * diffuse(graph, neighbor_mean(graph, block), steps=4)).sum(axis=1)
    return shares.clip(max=1)
