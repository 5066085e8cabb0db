"""Cutting a graph into parts, and merging them back.

Axes: N points, K parts.
"""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import entr
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from byop_lightning.clustering.graph import Graph, one_hot

CUT_PENALTY = 10
"""What `Cut.quality` charges for weight between parts. Less splits large classes, and more joins
small ones. It was tuned on CIFAR100-20."""


def eigenvectors(graph: Graph, count: int, seed: int) -> np.ndarray:
    """Compute the leading eigenvectors of the normalised graph, [N, count].

    It uses a block method, as Lanczos can miss the repeated eigenvalue of a graph in pieces.
    """
    scale = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    lazy = (scale @ graph @ scale + sparse.eye_array(graph.shape[0], dtype=np.float32)) / 2
    spare = count // 2 + 10
    vectors, _, _ = randomized_svd(lazy, count, n_oversamples=spare, n_iter=20, random_state=seed)
    return vectors


def k_means(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Cluster `points`, and number the parts without gaps. Copies may leave fewer than `count`."""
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
    """The entropy of the parts' shares."""
    severed: float
    """The share of the weight that lies between parts."""

    def quality(self, penalty: float) -> float:
        """Score the cut: many even parts are good, and weight between parts is bad.

        Both terms grow with the size of a part that is halved, so large and small classes are held
        to one standard.
        """
        return self.entropy - penalty * self.severed


def merges(graph: Graph, parts: np.ndarray, penalty: float) -> Iterator[Cut]:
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
        return np.where(is_other, 2 * penalty * between[part] - lost, -np.inf)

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


def merged_to(count: int, graph: Graph, parts: np.ndarray, penalty: float) -> np.ndarray:
    """Merge `parts` [N] until at most `count` are left."""
    cuts = merges(graph, parts, penalty)
    return next(cut for cut in cuts if cut.owners.max() < count).owners[parts]
