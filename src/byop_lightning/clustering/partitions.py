"""Cutting a graph into a given number of clusters: several candidates, and the choice among them.

The candidates are the merge tree's cut, fine k-means parts that are merged, and a cut into equal
sizes. The one whose links leak least between clusters wins. docs/rule.md has the maths.

Axes: N points, D features, M parts, C clusters.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.preprocessing import normalize

from byop_lightning.clustering.graph import Graph, diffuse
from byop_lightning.clustering.groups import k_means, one_hot, renumbered
from byop_lightning.clustering.merging import cut_into, merge_all

MAX_SCORES = 5_000_000
"""With more points times clusters, only the merge tree's cut is made, to bound time and memory."""


@dataclass(frozen=True, kw_only=True)
class Partitioner:
    """Cuts a neighbour graph into a given number of clusters, with no labels.

    Attributes:
        link_weight: The leak is the mean over clusters of the share of links that leave them,
            which favours cutting a large class in two. This much of it is the share of all links
            instead, which favours joining two large classes.
        parts_per_cluster: k-means makes so many fine parts for each cluster.
        min_part_size: Classes count as large, and fine parts are tried, if those would have so
            many points on average.
        num_trials: How many seeds of k-means give fine parts.
        smoothing_steps: How far points and memberships diffuse along the graph.
        size_lead: As large classes are centred anew, a cosine gains this times the log of the size.
        temperature: Of the cosines and of the diffused memberships, in the cut into equal sizes.
        equal_size_bonus: Equal sizes win even if the root of their leak is higher by this much,
            times the overlap of the best other candidate's sizes with equal ones.
        leak_floor: It is added to both leaks before their roots, since tiny leaks are noisy.
    """

    link_weight: float = 0.28
    parts_per_cluster: int = 10
    min_part_size: int = 30
    num_trials: int = 4
    smoothing_steps: int = 4
    size_lead: float = 0.07
    temperature: float = 0.05
    equal_size_bonus: float = 0.04
    leak_floor: float = 0.02

    def cut(self, graph: Graph, points: np.ndarray, count: int) -> np.ndarray:
        """Return the cluster [N] of each of the unit vectors `points` [N, D]."""
        by_tree = cut_into(count, merge_all(graph, points), graph)
        if not 1 < count < len(points) or count * len(points) > MAX_SCORES or graph.nnz == 0:
            return by_tree
        points = normalize(diffuse(graph, points, self.smoothing_steps))

        free = [by_tree]
        has_large_classes = len(points) >= count * self.parts_per_cluster * self.min_part_size
        if has_large_classes:
            free += [self._merged(graph, points, count, seed) for seed in range(self.num_trials)]
        best, leak = self._least_leaky(graph, free, count)

        starts = [best, k_means(points, count, seed=0, num_starts=1)]
        equal = [self._equalized(graph, points, start, count) for start in starts]
        best_equal, equal_leak = self._least_leaky(graph, equal, count)

        overlap = np.minimum(np.bincount(best) / len(best), 1 / count).sum()
        excess = np.sqrt(equal_leak + self.leak_floor) - np.sqrt(leak + self.leak_floor)
        if excess < self.equal_size_bonus * overlap:
            best = best_equal
        elif has_large_classes:
            best = self._recentered(graph, points, best)
        # Two starts can end in one partition, and rounding must not decide its numbering.
        return renumbered(best)

    def leak(self, graph: Graph, clusters: np.ndarray, count: int) -> float:
        """Return the share of links that leave their cluster, or infinity if one is empty."""
        if len(np.unique(clusters)) < count:
            return np.inf
        links = _links_between(graph, clusters)
        return max(0.0, 1 - self._cohesion(links.diagonal(), links.sum(axis=1), count).sum())

    def _least_leaky(
        self, graph: Graph, candidates: list[np.ndarray], count: int
    ) -> tuple[np.ndarray, float]:
        """Return the candidate [N] with the lowest leak, and that leak."""
        leaks = [self.leak(graph, clusters, count) for clusters in candidates]
        return candidates[np.argmin(leaks)], min(leaks)

    def _cohesion(self, inside: np.ndarray, total: np.ndarray, count: int) -> np.ndarray:
        """Return a cluster's term of 1 - leak, from the shares of all links in it and at it."""
        by_cluster = inside / total.clip(1e-12) / count
        return (1 - self.link_weight) * by_cluster + self.link_weight * inside

    def _merged(self, graph: Graph, points: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Join fine parts of about one size into clusters, [N].

        Where large classes overlap, the merge tree grows one part through both before either is
        whole. The parts of k-means are compact, and seldom straddle a border.
        """
        parts = k_means(points, count * self.parts_per_cluster, seed, num_starts=1)
        links = _links_between(graph, parts)
        owners = np.arange(len(links))
        while owners.max() + 1 > count:
            owners = self._best_merge(links, owners, count)
        while (moved := self._best_move(links, owners, count)) is not None:
            owners = moved
        members = one_hot(owners[parts]).toarray()
        return diffuse(graph, members, 2 * self.smoothing_steps).argmax(axis=1)

    def _recentered(self, graph: Graph, points: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """Give each point to the nearest centre, with a small lead for the large `clusters` [N].

        The cut that leaks least runs close around the smaller of two overlapping classes, and so
        leaves the larger one too large.
        """
        points = normalize(diffuse(graph, points, 3 * self.smoothing_steps))
        centers = normalize(one_hot(clusters).T @ points)
        scores = points @ centers.T + self.size_lead * np.log(np.bincount(clusters))
        moved = scores.argmax(axis=1)
        return moved if len(np.unique(moved)) == len(centers) else clusters

    def _best_merge(self, links: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
        """Join the two clusters whose union leaks least, and return each part's new owner, [M]."""
        between = one_hot(owners).T @ links @ one_hot(owners)
        inside = between.diagonal()
        total = between.sum(axis=1)
        apart = self._cohesion(inside, total, count)
        joined = self._cohesion(
            inside + inside[:, None] + 2 * between, total + total[:, None], count
        )
        gains = joined - apart - apart[:, None]
        np.fill_diagonal(gains, -np.inf)
        kept, gone = np.unravel_index(gains.argmax(), gains.shape)
        return renumbered(np.where(owners == gone, kept, owners))

    def _best_move(self, links: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray | None:
        """Move the one part that lowers the leak most. None says that no move lowers it."""
        members = one_hot(owners).toarray()
        to_cluster = links @ members
        inside = (members * to_cluster).sum(axis=0)
        total = to_cluster.sum(axis=0)
        # A part leaves its own cluster, and joins any other. Each of these is [M, C].
        signs = 1 - 2 * members
        new_inside = inside + 2 * signs * to_cluster + links.diagonal()[:, None]
        new_total = total + signs * links.sum(axis=1, keepdims=True)
        before = self._cohesion(inside, total, count)
        changes = self._cohesion(new_inside, new_total, count) - before
        gains = changes + (members * changes).sum(axis=1, keepdims=True)
        is_alone = np.bincount(owners)[owners] == 1
        gains[(members == 1) | is_alone[:, None]] = 0
        part, cluster = np.unravel_index(gains.argmax(), gains.shape)
        if gains[part, cluster] < 1e-9:
            return None
        return np.where(np.arange(len(owners)) == part, cluster, owners)

    def _equalized(
        self, graph: Graph, points: np.ndarray, clusters: np.ndarray, count: int
    ) -> np.ndarray:
        """Move `clusters` [N] towards equal sizes: by their centres, and then along the graph."""
        members = one_hot(clusters, count).toarray()
        for _ in range(10):
            centers = normalize(members.T @ points)
            members = _equal_shares(points @ centers.T / self.temperature)
        for _ in range(3):
            spread = diffuse(graph, members, self.smoothing_steps)
            members = _equal_shares(spread / (2 * self.temperature))
        return members.argmax(axis=1)


def _links_between(graph: Graph, parts: np.ndarray) -> np.ndarray:
    """Return the share of all links that lies between each two of the `parts` [N], as [M, M]."""
    members = one_hot(parts)
    links = (members.T @ graph @ members).toarray().astype(float)
    return links / links.sum()


def _equal_shares(scores: np.ndarray, iterations: int = 15) -> np.ndarray:
    """Turn `scores` [N, C] into memberships whose columns have equal sums, by Sinkhorn's rule."""
    members = softmax(scores, axis=1) + 1e-12
    for _ in range(iterations):
        members /= members.sum(axis=0)
        members /= members.sum(axis=1, keepdims=True)
    return members
