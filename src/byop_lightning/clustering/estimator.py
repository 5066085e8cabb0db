"""`ClassDiscovery`: the neighbour-graph rule as a scikit-learn estimator.

Axes: N fitted rows, M new rows, D features, L labels (the known classes, then the clusters).
"""

from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted, validate_data

from byop_lightning.clustering.count import CountEstimate, estimate_count
from byop_lightning.clustering.inputs import check_rows, number_classes, untensored
from byop_lightning.clustering.known import find_known, nearest_class
from byop_lightning.clustering.partition import partition
from byop_lightning.clustering.whitening import fit_whitening
from byop_lightning.functional.neighbors import centered, search
from byop_lightning.utils.errors import require

VOTERS = 10
"""So many neighbours vote on a row's label."""
FAMILIAR_SHARE = 0.99
"""A new row is of a kind never seen if it is more novel than this share of the fitted rows."""


class ClassDiscovery(ClusterMixin, BaseEstimator):
    """Finds new classes in embeddings, however uneven their sizes, with help from any labels.

    Rows are compared by their direction, as suits the features of a pretrained model.

    Args:
        num_novel: How many new classes there are, or `"auto"` to estimate that. 0 says that every
            row belongs to a class in `y`.
        open_pool: Whether an unlabelled row may belong to a class in `y`.
        granularity: Above 1 gives more and finer clusters, and below 1 fewer. It counts only with
            `num_novel="auto"`.
        random_state: A seed or a NumPy generator. None gives another result each time.
        verbose: Show a progress bar.

    Attributes:
        labels_: Each row's label, [N]. Those below `len(classes_)` are the classes in `y`. The new
            clusters follow, largest first. -1 marks a row that fits nothing.
        closest_labels_: The same, but a row that fits nothing has the label that is closest.
        classes_: The classes in `y`, sorted.
        num_novel_: How many new clusters there are.
        count_: With `num_novel="auto"`, the estimated count as `best`, and the plausible ones
            from `low` to `high`. Otherwise None.
        confidence_: How sure each row's label is, from 0 to 1, [N]. It is 1 for a given label.
        prior_: Each label's share of the unlabelled rows that have one, [L].

    Examples:
        >>> import numpy as np
        >>> kinds = np.repeat([0, 1, 2], [40, 120, 30])
        >>> X = np.eye(16)[kinds] + np.random.default_rng(0).normal(0, 0.1, (190, 16))
        >>> y = ["heron"] * 40 + [None] * 150
        >>> model = ClassDiscovery().fit(X, y)
        >>> model.classes_.tolist(), model.num_novel_
        (['heron'], 2)
        >>> model.prior_.round(2).tolist()
        [0.0, 0.8, 0.2]
        >>> model.predict(np.eye(16)[[0, 2, 9]]).tolist()
        [0, 2, -1]
    """

    def __init__(
        self,
        num_novel: int | Literal["auto"] = "auto",
        *,
        open_pool: bool = True,
        granularity: float = 1.0,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.num_novel = num_novel
        self.open_pool = open_pool
        self.granularity = granularity
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Give every row a known class or a new cluster.

        Args:
            X: Embeddings, [N, D], as an array, a tensor or a data frame.
            y: A class for each row, as text or integers, and None, NaN or -1 where it is not
                known. A given label is never overruled.

        Raises:
            InputError: If a setting is out of range, if a row of `X` is NaN, infinite or all
                zeros, or if `y` has another length.
        """
        self._check_settings()
        features = self._validated(X, reset=True)
        self.classes_, given = number_classes(y, len(features))
        self._whitening = fit_whitening(features, given)
        whitened = features @ self._whitening
        self._mean = whitened.mean(axis=0)
        self._points = centered(whitened)

        labels = self._with_known_rows(given)
        is_novel = labels < 0
        clusters = self._cluster(whitened[is_novel])
        labels[is_novel] = len(self.classes_) + clusters
        self.closest_labels_, self.num_novel_ = labels, len(np.unique(clusters))
        self._judge(is_given=given >= 0)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return `labels_`."""
        return self.fit(X, y).labels_

    def predict(self, X: Any) -> np.ndarray:
        """Label new rows, [M], numbered as in `labels_`. A kind never seen gets -1."""
        votes, novelty = self._consult_neighbors(self._points_of(X))
        return np.where(novelty > self._novelty_limit, -1, votes.argmax(axis=1))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each label's probability for new rows, [M, L]. A row sums to 1."""
        return self._consult_neighbors(self._points_of(X))[0]

    def novelty(self, X: Any) -> np.ndarray:
        """Return how far each new row lies from the fitted ones, [M]. Higher is stranger."""
        return self._consult_neighbors(self._points_of(X))[1]

    def _check_settings(self) -> None:
        count, granularity = self.num_novel, self.granularity
        require(
            count == "auto" or (isinstance(count, Integral) and int(count) >= 0),
            f'num_novel must be "auto" or a whole number from 0 up, not {count!r}.',
        )
        require(
            isinstance(granularity, Real) and 0 < granularity < np.inf,
            f"granularity must be a number above 0, not {granularity!r}.",
        )
        require(
            self.open_pool in (True, False),
            f"open_pool must be True or False, not {self.open_pool!r}.",
        )

    def _validated(self, X: Any, reset: bool) -> np.ndarray:
        """Return the rows of `X` at unit length, in float32."""
        features = validate_data(
            self,
            untensored(X),
            reset=reset,
            dtype=[np.float32, np.float64],
            order="C",
            ensure_all_finite=False,
            ensure_min_samples=2 if reset else 1,
        )
        check_rows(features, "X")
        # The squares of very large or small entries would leave float32's range.
        scaled = features / np.abs(features).max(axis=1, keepdims=True)
        return normalize(scaled.astype(np.float32, copy=False), copy=False)

    def _points_of(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "labels_")
        return normalize(self._validated(X, reset=False) @ self._whitening - self._mean)

    def _with_known_rows(self, given: np.ndarray) -> np.ndarray:
        """Copy the `given` labels [N], and fill in the rows that belong to a known class."""
        if self.num_novel == 0:
            require(len(self.classes_), "num_novel=0 needs classes in y, and there are none.")
            return np.where(given < 0, nearest_class(self._points, given), given)
        if self.open_pool and len(self.classes_):
            return find_known(self._points, given)
        return given.copy()

    def _cluster(self, whitened: np.ndarray) -> np.ndarray:
        """Return the cluster of each novel row, numbered from the largest."""
        self.count_: CountEstimate | None = None
        count, size = self.num_novel, len(whitened)
        require(
            count == "auto" or count <= size,
            f"num_novel={count} is more classes than the {size} unlabelled rows that fit no known "
            "class. Lower it, or turn open_pool off.",
        )
        if size < 2:
            return np.zeros(size, int)
        points, seed = centered(whitened), self._seed()
        if count == "auto":
            self.count_ = estimate_count(points, seed)
            count = min(size, max(1, round(self.count_.best * self.granularity)))
        clusters = partition(points, count, seed, self.verbose)
        by_size = np.argsort(-np.bincount(clusters), kind="stable")
        return np.argsort(by_size)[clusters]

    def _seed(self) -> int:
        """Draw from the user's generator or a fresh one, and never from NumPy's global one."""
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        if isinstance(self.random_state, np.random.RandomState):
            return self.random_state.randint(2**31 - 1)
        return int(np.random.default_rng(self.random_state).integers(2**31 - 1))

    def _judge(self, is_given: np.ndarray) -> None:
        """Set how sure each label is, which rows fit nothing, and the prior."""
        votes, novelty = self._consult_neighbors(None)
        low, high, self._novelty_limit = np.quantile(novelty, [0.25, 0.75, FAMILIAR_SHARE])
        self._novelty_limit += 1e-5  # Rounding must not set a copy of a row apart.
        far_out = max(self._novelty_limit, high + 3 * (high - low))  # Tukey's outer fence.
        fits_nothing = (novelty > far_out) & ~is_given & (self.num_novel != 0)
        self.labels_ = np.where(fits_nothing, -1, self.closest_labels_)
        support = votes[np.arange(len(votes)), self.closest_labels_]
        self.confidence_ = np.select([is_given, fits_nothing], [1.0, 0.0], support)
        sizes = np.bincount(self.labels_[~is_given & ~fits_nothing], minlength=votes.shape[1])
        self.prior_ = sizes / max(1, sizes.sum())

    def _consult_neighbors(self, points: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the votes [M, L] and the novelty [M] of `points`, or of the fitted rows."""
        nearest, similarities = search(self._points, VOTERS, points)
        weights = 1 / np.arange(1, nearest.shape[1] + 1)
        weights /= weights.sum()
        votes = np.zeros((len(nearest), len(self.classes_) + self.num_novel_))
        np.add.at(votes, (np.arange(len(votes))[:, None], self.closest_labels_[nearest]), weights)
        return votes.clip(max=1), 1 - similarities @ weights
