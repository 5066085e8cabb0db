"""`ClassDiscovery`: the neighbour-graph rule as a scikit-learn estimator.

Axes: N fitted rows, M new rows, D features, L labels (the known classes, then the clusters).
"""

from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from byop_lightning.clustering.copies import find_copies, stand_ins
from byop_lightning.clustering.doubts import find_junk, suspect_labels
from byop_lightning.clustering.inputs import check_rows, number_classes, unit_rows, untensored
from byop_lightning.clustering.labeling import label_rows
from byop_lightning.clustering.reference import (
    VOTERS,
    Judgement,
    Reference,
    novelty_limit,
    novelty_of,
    spread_of,
)
from byop_lightning.clustering.whitening import fit_whitening
from byop_lightning.functional.neighbors import centered, search
from byop_lightning.utils.errors import require


class ClassDiscovery(ClusterMixin, BaseEstimator):
    """Finds new classes in embeddings, however uneven their sizes, with help from any labels.

    Rows are compared by their direction, as suits the features of a pretrained model.

    Args:
        num_novel: How many new classes there are, or `"auto"` to estimate that. 0 says that every
            row belongs to a class in `y`.
        open_pool: Whether an unlabelled row may belong to a class in `y`.
        granularity: Above 1 gives more and finer clusters, and below 1 fewer. It counts only with
            `num_novel="auto"`.
        random_state: Accepted as scikit-learn's tools expect. The rule draws nothing at random.

    Attributes:
        labels_: Each row's label, [N]. Those below `len(classes_)` are the classes in `y`. The new
            clusters follow, largest first. -1 marks a row that fits nothing.
        closest_labels_: The same, but a row that fits nothing has the label that is closest.
        classes_: The classes in `y`, sorted.
        num_novel_: How many new clusters there are. Copies share one, so a pool with fewer distinct
            rows than `num_novel` has fewer.
        count_: With `num_novel="auto"`, the estimated count as `best`, and the plausible ones
            from `low` to `high`. Otherwise None.
        confidence_: The chance that each row's label is right, [N]. It is 1 for a given label, and
            0 for a row that fits nothing.
        originals_: For each row, the first of its copies and near-copies, or itself, [N].
        suspects_: The given labels that look wrong, as pairs of a row and its likelier label.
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

    suspects_: list[tuple[int, int]]
    _reference: Reference

    def __init__(
        self,
        num_novel: int | Literal["auto"] = "auto",
        *,
        open_pool: bool = True,
        granularity: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        self.num_novel = num_novel
        self.open_pool = open_pool
        self.granularity = granularity
        self.random_state = random_state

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
        self._check_count(given)
        self.originals_, copy_radius = find_copies(features)
        stand_in = stand_ins(self.originals_, given, self.open_pool or self.num_novel == 0)
        rows, places = np.unique(stand_in, return_inverse=True)
        distinct = self._fit_distinct(features[rows], given[rows], copy_radius)
        self.suspects_ = [(int(rows[row]), label) for row, label in self.suspects_]

        self._reference = fitted = distinct.of_rows(places)
        fitted.features = features
        fitted.is_voter &= stand_in == np.arange(len(features))
        numbering = self._numbering(fitted.labels)
        self.closest_labels_ = fitted.labels = numbering[fitted.labels]
        self.labels_ = np.where(fitted.is_junk, -1, fitted.labels)
        self.confidence_ = fitted.confidence
        sizes = np.bincount(self.labels_[(given < 0) & (self.labels_ >= 0)], None, len(numbering))
        self.prior_ = sizes / max(1, sizes.sum())
        return self

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return `labels_`."""
        return self.fit(X, y).labels_

    def predict(self, X: Any) -> np.ndarray:
        """Label new rows, [M], numbered as in `labels_`. A kind never seen gets -1."""
        judgement = self._judge(X)
        return np.where(judgement.is_unseen, -1, judgement.votes.argmax(axis=1))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each label's probability for new rows, [M, L]. A row sums to 1."""
        return self._judge(X).votes

    def novelty(self, X: Any) -> np.ndarray:
        """Return how far each new row lies from the fitted ones, [M]. Higher is stranger."""
        return self._judge(X).novelty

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
        return unit_rows(features)

    def _check_count(self, given: np.ndarray) -> None:
        count, size = self.num_novel, (given < 0).sum()
        require(count != 0 or len(self.classes_), "num_novel=0 needs classes in y. Give some.")
        require(
            count == "auto" or count <= size,
            f"num_novel={count} is more classes than the {size} unlabelled rows. Lower it.",
        )

    def _fit_distinct(
        self, features: np.ndarray, given: np.ndarray, copy_radius: float
    ) -> Reference:
        """Label rows of which none is a copy of another."""
        whitening = fit_whitening(features, given)
        points = centered(features @ whitening)
        nearest, similarities = search(points, VOTERS)
        is_junk = find_junk(features, nearest) & (given < 0) & (self.num_novel != 0)
        self.suspects_ = suspect_labels(points, given)

        labels, confidence, spread = given.copy(), np.zeros(len(given)), spread_of(similarities)
        kept, settings = ~is_junk, (self.num_novel, self.open_pool, self.granularity)
        labels[kept], confidence[kept], self.count_ = label_rows(
            features[kept], points[kept], given[kept], *settings
        )
        fitted = Reference(
            *(features, labels, confidence, is_junk, kept, spread),
            *(whitening, features.mean(axis=0) @ whitening),
            num_labels=int(labels.max()) + 1,
            copy_radius=copy_radius,
            novelty_limit=novelty_limit(novelty_of(nearest, similarities, spread)[kept]),
        )
        if is_junk.any():
            voters = fitted.of_rows(kept).from_label(0 if self.open_pool else len(self.classes_))
            labels[is_junk] = voters.vote(features[is_junk])[0].argmax(axis=1)
        return fitted

    def _numbering(self, labels: np.ndarray) -> np.ndarray:
        """Return each label's final number, which puts the clusters in order of size."""
        split = len(self.classes_)
        sizes = np.bincount(labels)[split:]
        self.num_novel_ = len(sizes)
        return np.r_[:split, split + np.argsort(np.argsort(-sizes, kind="stable"))]

    def _judge(self, X: Any) -> Judgement:
        check_is_fitted(self, "labels_")
        return self._reference.judge(self._validated(X, reset=False))
