"""Clustering a neighbour graph, as finely as the known classes are. docs/rule.md has the maths.

Axes: N rows, D features, T trial cuts.
"""

from numbers import Integral
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.preprocessing import normalize

from byop_lightning.clustering.graph import Graph, Neighbors, neighbor_graph
from byop_lightning.clustering.groups import at_least, one_hot, weights_of
from byop_lightning.clustering.inputs import check_numbers, checked_fit_input
from byop_lightning.clustering.merging import MergeTree, cost_of_noise, merge_all
from byop_lightning.clustering.partitions import Partitioner
from byop_lightning.utils.errors import require

TRIALS = np.geomspace(2, 200, 41)
"""The limits that are tried on the known classes."""


class CountEstimate(NamedTuple):
    """The likeliest number of classes, and the plausible ones from `low` to `high`."""

    best: int
    low: int
    high: int


class _Rows(NamedTuple):
    """The known rows or the new ones, and how they merge among themselves."""

    points: np.ndarray
    weights: np.ndarray
    tree: MergeTree
    least_limit: float
    """A very large class is dear to put together, even if it has no poses."""


class GraphClustering(ClusterMixin, BaseEstimator):
    """Clusters rows by their neighbour graph, however uneven the sizes, and estimates the count.

    Rows merge into ever larger parts. Let each of two parts send a share of its links to the other.
    Their merge costs one over the sum of those shares, and merging stops at a limit.

    Rows that have a class in `y` are not clustered, but set that limit. They are merged too, as if
    they had no labels, and the limit moves to where that finds their classes again.

    With a given count, that cut competes with others, one of them into equal sizes.

    Args:
        n_clusters: How many clusters to make, or `"auto"` to estimate that.
        granularity: Make this many times the estimated count.
        cost_per_row: The limit is about this times the size of a typical class, since a large
            class falls into poses.
        max_cost: Without labels that call for more, the limit is at most this.
        spread: It is thought to be off by about this factor, before the labels are asked.
        tolerance: A limit that finds this share less of the known rows is e times less likely.
        n_neighbors: How many neighbours a row has in the graph.
        n_close: A row is first averaged with so many of them. With neither labels nor a count, it
            is with all.
        n_steps: How often that is done.

    Attributes:
        labels_: Each row's cluster, or -1 if it has a class in `y`, [N].
        count_: With `n_clusters="auto"`, the estimated count as `best`, and the plausible ones from
            `low` to `high`. Otherwise None.
        wide_count_: The same with a wider range, for features that part the classes badly.
        limit_: The highest cost of a merge that the estimate makes.

    Examples:
        >>> X = np.repeat(np.eye(8)[:3], [200, 40, 15], axis=0)
        >>> X += np.random.default_rng(0).normal(0, 0.1, X.shape)
        >>> sorted(np.bincount(GraphClustering().fit_predict(X)).tolist())
        [15, 40, 200]
    """

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        *,
        granularity: float = 1.0,
        cost_per_row: float = 0.17,
        max_cost: float = 12,
        spread: float = 1.6,
        tolerance: float = 0.05,
        n_neighbors: int = 30,
        n_close: int = 10,
        n_steps: int = 2,
    ) -> None:
        self.n_clusters = n_clusters
        self.granularity = granularity
        self.cost_per_row = cost_per_row
        self.max_cost = max_cost
        self.spread = spread
        self.tolerance = tolerance
        self.n_neighbors = n_neighbors
        self.n_close = n_close
        self.n_steps = n_steps

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        *,
        graph: Graph | None = None,
        given_share: float = 0,
    ) -> Self:
        """Cluster the rows of `X` [N, D] that have no class. Whiten `X` first.

        Args:
            y: As in `ClassDiscovery.fit`, and so are `groups`.
            graph: The rows' neighbour graph, if it has been made already, [N, N].
            given_share: The share of the classes in `y` that were given, and not guessed. The more
                were, the less the known classes' size says about the pool's.
        """
        check_numbers(self)
        count = self.n_clusters
        require(
            count == "auto" or (isinstance(count, Integral) and int(count) > 0),
            f'n_clusters must be "auto" or a whole number above 0, not {count!r}.',
        )
        points, classes, groups, _ = checked_fit_input(self, X, y, groups)
        if graph is None:
            graph = self.graph_of(points, groups, has_labels=classes.max() >= 0)
        new = np.flatnonzero(classes < 0)
        self.labels_ = np.full(len(points), -1)
        self.count_: CountEstimate | None = None
        self.wide_count_: CountEstimate | None = None
        self.limit_ = self.max_cost
        if count != "auto":
            if len(new):
                self.labels_[new] = Partitioner().cut(graph[new][:, new], points[new], count)
            return self

        weights = weights_of(at_least(self.n_neighbors, groups))
        known = np.flatnonzero(classes >= 0)
        known_rows = _merged(known, points, weights, graph)
        new_rows = _merged(new, points, weights, graph)
        self.count_ = CountEstimate(0, 0, 0)
        if new_rows:
            self.limit_ = self._limit(new_rows, known_rows, classes[known], given_share)
            self.labels_[new] = self._clusters(new_rows, self.limit_, self.granularity)
            self.count_ = self._estimate(new_rows, has_labels=known_rows is not None)

        # With weak features, new classes may lie anywhere, even among the rows taken for known.
        finest = min(self.limit_, self.cost_per_row * self.n_neighbors) / self.spread
        most = sum(self._count(rows, finest) for rows in (known_rows, new_rows) if rows)
        low = self._count(new_rows, self.limit_ * self.spread) if new_rows else 0
        self.wide_count_ = self.count_._replace(
            low=min(low, self.count_.low), high=max(self.count_.high, most - int(classes.max()) - 1)
        )
        return self

    def fit_predict(self, X: Any, y: Any = None, groups: Any = None) -> np.ndarray:
        """Fit, and return `labels_`."""
        return self.fit(X, y, groups).labels_

    def graph_of(
        self,
        points: np.ndarray,
        groups: np.ndarray,
        *,
        has_labels: bool,
        neighbors: Neighbors | None = None,
    ) -> Graph:
        """Make the graph of the unit vectors `points` [N, D], from their numbered `groups` [N]."""
        return neighbor_graph(
            points,
            groups,
            n_neighbors=self.n_neighbors,
            n_close=self.n_close if has_labels or self.n_clusters != "auto" else self.n_neighbors,
            n_steps=self.n_steps,
            neighbors=neighbors,
        )

    def _limit(
        self, new: _Rows, known: _Rows | None, classes: np.ndarray, given_share: float
    ) -> float:
        """Choose the highest cost of a merge, with help from the `classes` of the `known` rows."""
        limit = min(self.max_cost, self.cost_per_row * self._typical_size(new))
        if known:
            known_size = known.weights.sum() / (classes.max() + 1)
            limit = self._limit_by_labels(_recoveries(known, classes), known_size, limit)
            # A few labels make small classes, where the pool's may be large.
            excess = given_share * new.weights.sum() / known.weights.sum()
            limit = max(limit, min(self.max_cost, limit * excess**0.5))
        return max(limit, new.least_limit)

    def _limit_by_labels(
        self, recoveries: np.ndarray, known_size: float, unlabeled_limit: float
    ) -> float:
        """Average the trial limits, by their `recoveries` [T] and by the classes' size."""
        guess = max(unlabeled_limit, self.cost_per_row * known_size)
        log_prior = -((np.log(TRIALS / guess) / np.log(self.spread)) ** 2) / 2
        chances = softmax(log_prior + recoveries / self.tolerance)
        limit = np.exp(chances @ np.log(TRIALS))
        # A limit far above what the known classes need would only swallow the small new ones.
        needed = TRIALS[np.argmax(recoveries >= recoveries.max() - self.tolerance)]
        return float(min(limit, max(self.max_cost, self.spread**2 * needed)))

    def _typical_size(self, rows: _Rows) -> float:
        """Return the size of a typical row's cluster, at the limit that suits small classes."""
        parts = rows.tree.cut(rows.tree.count_at(self.cost_per_row * self.n_neighbors))
        sizes = np.bincount(parts, rows.weights)[parts]
        return max(self.n_neighbors, float(np.exp(np.average(np.log(sizes), weights=rows.weights))))

    def _clusters(self, rows: _Rows, limit: float, granularity: float = 1) -> np.ndarray:
        parts = rows.tree.cut(max(1, round(rows.tree.count_at(limit) * granularity)))
        # Beside classes of hundreds, a few shots of one object are no class.
        least_size = min(self.cost_per_row * self.limit_, self.n_close / 2)
        return _without_strays(parts, rows.points, rows.weights, least_size)

    def _count(self, rows: _Rows, limit: float) -> int:
        return int(self._clusters(rows, max(limit, rows.least_limit)).max()) + 1

    def _estimate(self, new: _Rows, has_labels: bool) -> CountEstimate:
        """Count the clusters at the limit, and at limits that are off by the `spread`."""
        best = self._count(new, self.limit_)
        low = min(best, self._count(new, self.limit_ * self.spread))
        high = max(best, self._count(new, self.limit_ / self.spread))
        if has_labels:
            # With labels, the estimate has seldom been further off than the limit is thought to be.
            low = max(low, int(best / self.spread))
            high = min(high, max(best, int(low * self.spread**2) + 1))
        return CountEstimate(best, low, high)


def _merged(
    rows: np.ndarray, points: np.ndarray, weights: np.ndarray, graph: Graph
) -> _Rows | None:
    """Merge these `rows` among themselves, if there are any."""
    if len(rows) == 0:
        return None
    own_points = points[rows]
    tree = merge_all(graph[rows][:, rows], own_points)
    parts = tree.cut(tree.count_at(cost_of_noise(len(rows))))
    least_limit = cost_of_noise(np.bincount(parts).max())
    return _Rows(points=own_points, weights=weights[rows], tree=tree, least_limit=least_limit)


def _recoveries(known: _Rows, classes: np.ndarray) -> np.ndarray:
    """Return the share of the rows that each trial cut puts with their `classes`, [T]."""
    members = one_hot(classes) * (known.weights / known.weights.sum())[:, None]
    counts = [known.tree.count_at(limit) for limit in TRIALS]
    shares = {}
    for count in set(counts):
        table = (members.T @ one_hot(known.tree.cut(count))).toarray()
        shares[count] = table[linear_sum_assignment(table, maximize=True)].sum()
    return np.array([shares[count] for count in counts])


def _without_strays(
    parts: np.ndarray, points: np.ndarray, weights: np.ndarray, least_size: float
) -> np.ndarray:
    """Move the rows of the `parts` [N] that are too small to the part with the nearest centre."""
    sizes = np.bincount(parts, weights)
    is_kept = sizes >= min(least_size, sizes.max())
    is_stray = ~is_kept[parts]
    parts = np.where(is_stray, -1, is_kept.cumsum()[parts] - 1)
    if is_stray.any():
        centers = normalize(one_hot(parts).T @ points)
        parts[is_stray] = (points[is_stray] @ centers.T).argmax(axis=1)
    return parts
