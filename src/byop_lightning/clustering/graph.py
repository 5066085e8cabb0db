"""The graph that joins each point to its nearest neighbours.

Axes: N points, D features, K parts. A graph is a symmetric sparse matrix of weights, [N, N].
"""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from byop_lightning.functional.neighbors import nearest_neighbors

Graph: TypeAlias = sparse.csr_array
NEIGHBORS = 20


def neighbor_graph(points: np.ndarray, neighbors: int) -> Graph:
    """Join each of the unit vectors `points` to its nearest, with weight 1 / sqrt(rank)."""
    nearest = nearest_neighbors(points, neighbors)
    size, count = nearest.shape
    weights = np.tile(np.arange(1, count + 1, dtype=np.float32) ** -0.5, size)
    directed = Graph((weights, nearest.ravel(), np.arange(size + 1) * count), (size, size))
    return directed + directed.T


def graph_for(points: np.ndarray, num_classes: int = 3) -> Graph:
    """Build the neighbour graph, with fewer neighbours when classes are small."""
    third_of_a_class = len(points) // (3 * num_classes)
    return neighbor_graph(points, min(NEIGHBORS, max(2, third_of_a_class)))


def sample_rows(size: int, limit: int, seed: int) -> np.ndarray:
    """Draw at most `limit` of `size` rows, and return them in order."""
    return np.sort(np.random.default_rng(seed).permutation(size)[:limit])


def one_hot(parts: np.ndarray, count: int | None = None) -> sparse.csr_array:
    """Turn each point's part [N] into a row of indicators, [N, K]. That of -1 is empty."""
    rows = np.flatnonzero(parts >= 0)
    entries = np.ones(len(rows), np.float32), (rows, parts[rows])
    return sparse.csr_array(entries, (len(parts), count or parts.max() + 1))


def diffuse(graph: Graph, values: np.ndarray, steps: int) -> np.ndarray:
    """In each step, move `values` [N, K] halfway to the mean of their neighbours'."""
    degrees = graph.sum(axis=1)[:, None]
    for _ in range(steps):
        values = (values + graph @ values / degrees) / 2
    return values
