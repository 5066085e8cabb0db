"""The neighbour graph of features, and the steps that cut it into parts.

Axes: N images, D features, K parts. A graph is a symmetric sparse matrix of weights, [N, N].
"""

import warnings
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.special import entr
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from byop_lightning.functional.neighbors import centered, nearest_neighbors

Graph: TypeAlias = sparse.csr_array


def whitened(features: np.ndarray, labeled: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Centred unit vectors [N, D], shrunk along the directions in which known classes vary.

    Pose and background vary within every class, known or not, and would split the large ones.

    Args:
        labeled: The features of labelled images, [L, D]. There may be none.
        labels: Their classes, [L].
    """
    features = normalize(features)
    if len(labels) > len(np.unique(labels)):
        residuals = normalize(labeled)
        for label in np.unique(labels):
            residuals[labels == label] -= residuals[labels == label].mean(axis=0)
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        features = features @ (axes / np.sqrt(variances.clip(0) + variances.mean() + 1e-12))
    return centered(features)


def neighbor_graph(points: np.ndarray, neighbors: int) -> Graph:
    """Join each of the unit vectors `points` to its nearest, with weight 1 / sqrt(rank)."""
    nearest = nearest_neighbors(points, neighbors)
    size, count = nearest.shape
    weights = np.tile(np.arange(1, count + 1, dtype=np.float32) ** -0.5, size)
    directed = Graph((weights, nearest.ravel(), np.arange(size + 1) * count), (size, size))
    return directed + directed.T


def one_hot(parts: np.ndarray, count: int | None = None) -> sparse.csr_array:
    """[N] to [N, K]. A part of -1 gives an empty row."""
    rows = np.flatnonzero(parts >= 0)
    entries = np.ones(len(rows), np.float32), (rows, parts[rows])
    return sparse.csr_array(entries, (len(parts), count or parts.max() + 1))


def diffuse(graph: Graph, values: np.ndarray, steps: int) -> np.ndarray:
    """In each step, move `values` [N, K] halfway to the mean of their neighbours'."""
    degrees = graph.sum(axis=1)[:, None]
    for _ in range(steps):
        values = (values + graph @ values / degrees) / 2
    return values


def eigenvectors(graph: Graph, count: int, seed: int) -> np.ndarray:
    """The leading ones of the normalised graph, [N, count].

    A block method, since Lanczos can miss the repeated eigenvalue of a graph in several pieces.
    """
    scale = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    lazy = (scale @ graph @ scale + sparse.eye_array(graph.shape[0], dtype=np.float32)) / 2
    return randomized_svd(lazy, count, n_oversamples=count // 2 + 10, n_iter=20, random_state=seed)[
        0
    ]


def k_means(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each point's part, numbered without gaps. Duplicate points may leave fewer than `count`."""
    with warnings.catch_warnings(action="ignore"):
        parts = KMeans(count, n_init=3, random_state=seed).fit_predict(points)
    return np.unique(parts, return_inverse=True)[1]


def spectral_parts(vectors: np.ndarray, count: int, seed: int) -> np.ndarray:
    return k_means(normalize(vectors[:, :count]), count, seed)


class Cut(NamedTuple):
    """A division of a graph into parts, each of which holds a share of the graph's weight."""

    owners: np.ndarray
    """The part that each of the first parts has joined."""
    entropy: float
    """Of the shares."""
    severed: float
    """The share of the weight that lies between parts."""

    def quality(self, price: float) -> float:
        """Halving a part gains in proportion to its size, and so does the cost. Large and small
        classes are thus held to one standard."""
        return self.entropy - price * self.severed


def merges(graph: Graph, parts: np.ndarray, price: float) -> Iterator[Cut]:
    """Yield cuts into K, K - 1, ... 1 parts, each time joining the two that leave the best quality.

    Args:
        parts: The first part of each image, numbered without gaps, [N].
    """
    members = one_hot(parts)
    between = (members.T @ graph @ members).toarray().astype(float)
    between /= between.sum()
    shares, severed, owners = between.sum(axis=1), 1 - between.trace(), np.arange(len(between))

    def gains_of(part: int) -> np.ndarray:
        lost = entr(shares[part]) + entr(shares) - entr(shares[part] + shares)
        is_other = (shares > 0) & (np.arange(len(shares)) != part)
        return np.where(is_other, 2 * price * between[part] - lost, -np.inf)

    gains = np.array([gains_of(part) for part in range(len(owners))])
    for _ in range(len(gains)):
        yield Cut(np.unique(owners, return_inverse=True)[1], entr(shares).sum(), severed)
        kept, gone = divmod(int(gains.argmax()), len(gains))
        severed -= 2 * between[kept, gone]
        owners[owners == gone] = kept
        between[kept] = between[:, kept] = between[kept] + between[gone]
        shares[kept], shares[gone] = shares[kept] + shares[gone], 0
        gains[kept] = gains[:, kept] = gains_of(kept)
        gains[gone] = gains[:, gone] = -np.inf


def merged_to(count: int, graph: Graph, parts: np.ndarray, price: float) -> np.ndarray:
    return next(cut for cut in merges(graph, parts, price) if cut.owners.max() < count).owners[
        parts
    ]
