"""Telling the rows of the known classes from those of new ones. docs/rule.md has the maths.

Axes: N rows, D features, C known classes, A anchors.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.isotonic import IsotonicRegression

from byop_lightning.clustering.confidence import Calibration
from byop_lightning.clustering.graph import Graph, diffuse, neighbor_graph, neighbor_mean
from byop_lightning.clustering.groups import at_least, folds_of, one_hot, weights_of
from byop_lightning.clustering.inputs import check_numbers, checked_fit_input
from byop_lightning.clustering.merging import cost_of_noise, merge_all
from byop_lightning.clustering.ridge import held_out_scores
from byop_lightning.utils.errors import require


class KnownOrNew(BaseEstimator):
    """Gives each unlabelled row a known class, or says that it is of a new one.

    A row of a known class has as many of that class's labels around it as a labelled row has, once
    its own label is hidden. So a pool with only known classes, or with none, needs no setting.

    Args:
        threshold: A row gets a class if the chance that this is right, over the chance that the
            row is new, is higher. It grows, up to threefold, for a class with more labels than
            `n_neighbors`.
        prior_labels: Each class is taken to have so many more labels, which lie as densely as
            those of the average class.
        claim: A class takes a cluster of rows that look new, if half this share of the cluster's
            links leads to it. It also takes one that its labels lie amid, by this same bar.
        sharpness: The classifier is a ridge regression with the kernel
            `exp(sharpness * (cosine - 1))`.
        ridge: Its penalty.
        n_neighbors: How many neighbours a row has in the graph.
        n_close: How many of them it is first averaged with.
        n_steps: How often rows, and then labels and chances, are averaged with their neighbours'.
        n_folds: The labels are hidden in so many turns.

    Attributes:
        classes_: The classes in `y`, sorted.
        labels_: Each row's place in `classes_`, or -1 if it is of a new class, [N].
        closest_labels_: Each row's likeliest known class, [N].
        accuracy_: The share of the labels that the others predict, or None if no class has two.
        chance_known_: The probability that a row is of any known class, [N].
        chance_right_: The probability that its likeliest class is right, if it is known, [N].

    Examples:
        >>> X = np.repeat(np.eye(8)[:2], 40, axis=0)
        >>> X += np.random.default_rng(0).normal(0, 0.1, X.shape)
        >>> KnownOrNew().fit_predict(X, ["wren"] * 10 + [None] * 70)[[39, 79]].tolist()
        [0, -1]
    """

    def __init__(
        self,
        threshold: float = 0.56,
        *,
        prior_labels: float = 4,
        claim: float = 0.75,
        sharpness: float = 4,
        ridge: float = 0.1,
        n_neighbors: int = 30,
        n_close: int = 10,
        n_steps: int = 2,
        n_folds: int = 3,
    ) -> None:
        self.threshold = threshold
        self.prior_labels = prior_labels
        self.claim = claim
        self.sharpness = sharpness
        self.ridge = ridge
        self.n_neighbors = n_neighbors
        self.n_close = n_close
        self.n_steps = n_steps
        self.n_folds = n_folds

    def fit(self, X: Any, y: Any, groups: Any = None, *, graph: Graph | None = None) -> Self:
        """Judge the rows of `X` [N, D], which are best whitened first.

        Args:
            y: As in `ClassDiscovery.fit`, and so are `groups`.
            graph: The rows' neighbour graph, if it has been made already, [N, N].
        """
        check_numbers(self)
        points, labels, groups, self.classes_ = checked_fit_input(self, X, y, groups)
        require(len(self.classes_), "KnownOrNew needs classes in y. Give some.")
        if graph is None:
            graph = neighbor_graph(
                points,
                groups,
                n_neighbors=self.n_neighbors,
                n_close=self.n_close,
                n_steps=self.n_steps,
            )
        groups = at_least(self.n_neighbors, groups)
        is_labeled = labels >= 0
        # A group weighs as one row among the labels, and as one in the pool.
        weights = weights_of(2 * groups + is_labeled)

        scores = held_out_scores(points, labels, groups, sharpness=self.sharpness, ridge=self.ridge)
        guesses = diffuse(graph, scores, steps=1).argmax(axis=1)
        folds = _folds_like_the_pool(labels, groups, self.n_folds)
        density, is_test = self._label_density(graph, labels, folds, weights, guesses)
        is_right = (scores.argmax(axis=1) == labels)[is_test]
        self.accuracy_ = None
        if is_test.any():
            self.accuracy_ = float(np.average(is_right, weights=weights[is_test]))

        chance = np.ones(len(labels))
        if not is_labeled.all():
            chance[~is_labeled] = _chance_known(
                density, weights, ~is_labeled, is_test, most_share=self.accuracy_ or 1
            )
        # A row without links keeps its own chance.
        smoothed = diffuse(graph, np.c_[chance, np.ones(len(chance))], self.n_steps)
        self.chance_known_ = np.where(is_labeled, 1, smoothed[:, 0] / smoothed[:, 1])

        leads = _leads(scores, guesses)
        tested = _leads(scores, scores.argmax(axis=1))[is_test]
        calibration = Calibration.fit(tested[:, None], is_right)
        self.chance_right_ = np.where(is_labeled, 1, calibration(leads[:, None]))
        self.closest_labels_ = np.where(is_labeled, labels, guesses)
        chance_named = self.chance_known_ * self.chance_right_
        # Many labels reach all through their class, and also into the new ones beside it.
        num_labels = np.bincount(labels[is_labeled], weights[is_labeled])
        thresholds = self.threshold * np.clip(num_labels / self.n_neighbors, 1, 3)
        is_known = chance_named > thresholds[self.closest_labels_] * (1 - self.chance_known_)
        self.labels_ = np.where(is_known, self.closest_labels_, -1)

        if not is_known.all():
            claims = self._claims(points, graph, labels)
            is_claimed = claims >= 0
            self.labels_[is_claimed] = claims[is_claimed]
            self.closest_labels_[is_claimed] = claims[is_claimed]
            self.chance_known_[is_claimed] = self.chance_known_[is_claimed].clip(self.claim)
        return self

    def fit_predict(self, X: Any, y: Any, groups: Any = None) -> np.ndarray:
        """Fit, and return `labels_`."""
        return self.fit(X, y, groups).labels_

    def _label_density(
        self,
        graph: Graph,
        labels: np.ndarray,
        folds: np.ndarray,
        weights: np.ndarray,
        guesses: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Measure how many labels of its guessed class lie around each row, other than its own.

        Returns:
            That density, which is 1 for a typical member of the class, [N]. And the labelled rows
            that could be tested, as their class has other labels, [N].
        """
        count = labels.max() + 1
        is_labeled = labels >= 0
        totals = np.bincount(labels[is_labeled], weights[is_labeled])

        def around(shown: np.ndarray) -> np.ndarray:
            members = one_hot(shown, count).toarray()
            return diffuse(graph, neighbor_mean(graph, members), self.n_steps + 1)

        density = around(labels)
        is_test = np.zeros(len(labels), bool)
        for fold in range(folds.max() + 1):
            rows = np.flatnonzero(folds == fold)
            shown = np.where(folds == fold, -1, labels)
            left = np.bincount(shown[shown >= 0], weights[shown >= 0], count)
            is_test[rows] = left[labels[rows]] > 0
            density[rows] = around(shown)[rows] * totals / left.clip(1e-9)

        own = density[is_test, labels[is_test]]
        untested = 0 if own.any() else neighbor_mean(graph, density)[is_labeled].max(axis=1).mean()
        typical = self._typical(own, labels[is_test], weights[is_test], untested)
        return density[np.arange(len(labels)), guesses] / typical[guesses], is_test

    def _typical(
        self, values: np.ndarray, labels: np.ndarray, weights: np.ndarray, otherwise: float
    ) -> np.ndarray:
        """Average the tested rows' `values` by class, [C]. A class with few is like the others.

        Args:
            otherwise: What is usual, if no row shows that.
        """
        count = len(self.classes_)
        usual = values.mean() if values.any() else otherwise
        sums = np.bincount(labels, values * weights, count) + self.prior_labels * usual
        return (sums / (np.bincount(labels, weights, count) + self.prior_labels)).clip(1e-9)

    def _claims(self, points: np.ndarray, graph: Graph, given: np.ndarray) -> np.ndarray:
        """Return the class that claims each row that looks new, or -1, [N].

        A dozen labels do not reach through a class of 2,000, so most of it looks new at first.
        """
        new = np.flatnonzero(self.labels_ < 0)
        tree = merge_all(graph[new][:, new], points[new])
        parts = np.full(len(points), -1)
        parts[new] = tree.cut(tree.count_at(2 * cost_of_noise(len(points))))
        in_part = one_hot(parts)
        in_class = one_hot(self.labels_, len(self.classes_))
        between = (in_part.T @ graph @ in_class).toarray()
        degrees = graph.sum(axis=1) + 1e-9
        sent = between / (in_part.T @ degrees)[:, None]
        received = between / (in_class.T @ degrees)
        votes = in_part.T @ one_hot(self.closest_labels_, len(self.classes_))
        agreement = votes.toarray() / in_part.sum(axis=0)[:, None]
        nearness = _nearness(points, parts, given)
        # A part is a class's if it lies amid the class's rows, or if the labels lie amid its own.
        strengths = np.maximum(
            2 * sent, np.minimum.reduce([2 * (sent + received), nearness**4, agreement])
        )
        owners = np.where(strengths.max(axis=1) > self.claim, strengths.argmax(axis=1), -1)
        return np.where(parts >= 0, owners[parts], -1)


def _nearness(points: np.ndarray, parts: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Return the mean distance within each part over that to each class's labels, [parts, C].

    It is about 1 if the labels are like any of the part's rows.
    """
    sizes = np.bincount(parts[parts >= 0])
    centers = one_hot(parts).T @ points / sizes[:, None]
    label_centers = one_hot(given).T @ points / np.bincount(given[given >= 0])[:, None]
    within = (1 - (centers**2).sum(axis=1)) * sizes / (sizes - 1).clip(1)
    within[sizes == 1] = 1
    return within[:, None] / (1 - centers @ label_centers.T).clip(1e-9)


def _folds_like_the_pool(labels: np.ndarray, groups: np.ndarray, n_folds: int) -> np.ndarray:
    """Deal the labels into folds, so that a hidden row has as much help as one of the pool, [N].

    Where whole groups were labelled, a row of the pool has no label in its group, so whole groups
    are hidden. Where single rows were, the others keep that help, and so does a hidden one.
    """
    is_labeled = labels >= 0
    is_partly_labeled = np.isin(np.unique(groups[is_labeled]), groups[~is_labeled])
    units = np.arange(len(labels)) if is_partly_labeled.mean() > 0.5 else groups
    return folds_of(labels, units, n_folds)


def _chance_known(
    density: np.ndarray,
    weights: np.ndarray,
    is_pool: np.ndarray,
    is_test: np.ndarray,
    most_share: float,
) -> np.ndarray:
    """Turn the `density` of the pool's rows into chances, by that of the tested members.

    Only known rows are as dense as the upper half of the members, which gives the known share of
    the pool. Bayes' rule does the rest.

    Args:
        most_share: Weak features make new rows as dense as members, so the share is capped.
    """
    pool = density[is_pool]
    pool_weights = weights[is_pool] / weights[is_pool].sum()
    members = density[is_test]
    member_weights = weights[is_test]
    if not is_test.any():
        # No class has two labels, so the members' densities are taken to be spread evenly.
        members = np.linspace(1, 0, len(pool), endpoint=False)
        member_weights = np.ones(len(pool))
    member_weights = member_weights / member_weights.sum()

    median = np.quantile(members, 0.5, weights=member_weights, method="inverted_cdf")
    median = max(median, 1e-9)
    upper_half = max(0.5, member_weights[members >= median].sum())
    known_share = min(most_share, pool_weights[pool >= median].sum() / upper_half)
    is_member = IsotonicRegression(y_max=1 - 1e-6).fit_transform(
        np.r_[pool, members],
        np.repeat([0, 1], [len(pool), len(members)]),
        sample_weight=np.r_[pool_weights, member_weights],
    )[: len(pool)]
    return np.minimum(1, known_share * is_member / (1 - is_member))


def _leads(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the lead of each row's score [N, C] for one of the `classes` over its others, [N]."""
    is_chosen = np.arange(scores.shape[1]) == classes[:, None]
    return scores[is_chosen] - scores.max(axis=1, where=~is_chosen, initial=0)
