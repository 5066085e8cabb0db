"""`ClassDiscovery`: the neighbour-graph rule as a scikit-learn estimator.

Axes: N fitted rows, M new rows, D features, L labels (the known classes, then the clusters).
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin, clone
from sklearn.utils.validation import check_is_fitted

from byop_lightning.clustering.evidence import Kind
from byop_lightning.clustering.fitting import Findings, Steps, first_fit, revise
from byop_lightning.clustering.graph_clustering import CountEstimate, GraphClustering
from byop_lightning.clustering.groups import shared_groups
from byop_lightning.clustering.index import NeighborIndex
from byop_lightning.clustering.inputs import checked_fit_input, checked_rows, number_answers
from byop_lightning.clustering.known import KnownOrNew
from byop_lightning.clustering.learner import Inference
from byop_lightning.clustering.neighbors import searching_on
from byop_lightning.clustering.voting import LabeledRows, Votes
from byop_lightning.clustering.whitening import Whitening
from byop_lightning.migrations import estimators as stored
from byop_lightning.utils.errors import require
from byop_lightning.utils.labels import cluster_label, free_cluster_numbers

MIN_ROWS_FOR_A_GPU = 20_000
"""A CPU searches fewer rows in less time than it takes to import torch and start CUDA."""

# Python loads this module before any inner class that a pickle of an earlier release names.
stored.stand_in_for_old_classes()


class ClassDiscovery(ClusterMixin, BaseEstimator):
    """Finds new classes in embeddings, however uneven their sizes, with help from any labels.

    Rows are compared by their direction, as suits the features of a pretrained model.

    Args:
        num_novel: How many new classes there are, or `"auto"` to estimate that. 0 says that every
            row belongs to a class in `y`.
        open_pool: Whether an unlabelled row may belong to a class in `y`.
        granularity: Above 1 gives more and finer clusters, and below 1 fewer. It counts only with
            `num_novel="auto"`.
        warm_start: Whether fitting the same `X` again revises the first fit, which is many times
            quicker. The clusters then stay, but for the rows that new labels draw out of them.
            `num_novel` must be as it was, or 0. With a count above 0, or a closed pool, every fit
            starts afresh.
        accelerator: Where a fit searches for neighbours: `"cpu"`, `"cuda"`, or `"auto"` for an
            NVIDIA GPU if there is one and the rows are 20,000 or more.
        random_state: Accepted as scikit-learn's tools expect. Equal rows give an equal result, in
            any order.
        whitening: A `Whitening`, in place of the default one.
        known: A `KnownOrNew`, likewise. It uses the graph of `clustering`.
        clustering: A `GraphClustering`, likewise. Its count and granularity are those given here.

    Attributes:
        transduction_: Each row's label in your own terms, [N]: a class of `y`, a new cluster such
            as `"cluster_007"`, or None for a row that fits nothing.
        labels_: Each row's label as an index, [N]. Those below `len(classes_)` are places in
            `classes_`. The new clusters follow, largest first. -1 marks a row that fits nothing.
        closest_labels_: The same, but a row that fits nothing has the label that is closest.
        classes_: The classes in `y`, sorted.
        num_novel_: How many new clusters there are. Copies share one, so a pool with fewer distinct
            rows than `num_novel` has fewer.
        count_: With `num_novel="auto"`, the estimated count as `best`, and the plausible ones
            from `low` to `high`. Otherwise None.
        label_accuracy_: The share of the given labels that the others predict. Below 0.75 the
            features are weak. It is None without two classes, or after a fit with `num_novel=0`.
        confidence_: The chance that each row's label is right, [N]. It is 1 for a given label, and
            0 for a row that fits nothing. A cluster is right for the rows of its commonest class.
        originals_: For each row, the first of its copies and near-copies, or itself, [N].
        prior_: Each label's share of the unlabelled rows that have one, [L].

    Examples:
        >>> import numpy as np
        >>> kinds = np.repeat([0, 1, 2], [40, 120, 30])
        >>> X = np.eye(16)[kinds] + np.random.default_rng(0).normal(0, 0.1, (190, 16))
        >>> y = ["heron"] * 40 + [None] * 150
        >>> model = ClassDiscovery().fit(X, y)
        >>> model.classes_.tolist(), model.num_novel_
        (['heron'], 2)
        >>> model.transduction_[[0, 40, 189]].tolist()
        ['heron', 'cluster_000', 'cluster_001']
        >>> model.prior_.round(2).tolist()
        [0.0, 0.8, 0.2]
        >>> model.predict(np.eye(16)[[0, 2, 9]]).tolist()
        [0, 2, -1]
    """

    _rows: LabeledRows
    _guesses: Inference | None

    def __init__(
        self,
        num_novel: int | Literal["auto"] = "auto",
        *,
        open_pool: bool = True,
        granularity: float = 1.0,
        warm_start: bool = False,
        accelerator: str = "auto",
        random_state: Any = 0,
        whitening: Whitening | None = None,
        known: KnownOrNew | None = None,
        clustering: GraphClustering | None = None,
    ) -> None:
        self.num_novel = num_novel
        self.open_pool = open_pool
        self.granularity = granularity
        self.warm_start = warm_start
        self.accelerator = accelerator
        self.random_state = random_state
        self.whitening = whitening
        self.known = known
        self.clustering = clustering

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        *,
        excluded: Iterable[tuple[int, Any]] = (),
        junk: Iterable[int] = (),
    ) -> Self:
        """Give every row a known class or a new cluster.

        Args:
            X: Embeddings, [N, D], as an array, a tensor or a data frame.
            y: A class for each row, as text or integers, and None, NaN or -1 where it is not
                known. A given label is never overruled.
            groups: Each row's burst, patient or visit, and None where it has none. A group weighs
                as one row, though its rows may differ in class.
            excluded: Pairs of an unlabelled row and a class of `y` that it is not in.
            junk: Unlabelled rows that belong to no class.

        Raises:
            InputError: If a setting is out of range, if a row of `X` is NaN, infinite or all
                zeros, if `X` has fewer than 4 columns, or if `y` or `groups` has another length.
        """
        self._check_settings()
        features, given, numbers, self.classes_ = checked_fit_input(self, X, y, groups)
        require(len(features) > 1, "X has 1 sample, and a fit needs at least 2.")
        groups = shared_groups(numbers)
        self._check_count(given)
        is_junk, barred = number_answers(junk, excluded, self.classes_, given)
        is_warm = self._is_warm(features, groups)
        if not is_warm:
            self._fit_afresh(features, given, groups)
        self._given = given
        self._is_open = (given < 0) & ~is_junk
        self._guesses = None
        rows = self._first
        if is_warm or self.num_novel == 0 or is_junk.any() or barred:
            rows, self._guesses = revise(
                rows,
                given,
                kinds=self._kinds(),
                numbering=self._renumbered(),
                is_junk=is_junk,
                excluded=barred,
            )
        self._publish(rows)
        return self

    def _fit_afresh(
        self, features: np.ndarray, given: np.ndarray, groups: np.ndarray | None
    ) -> None:
        clustering = clone(self.clustering or GraphClustering())
        steps = Steps(
            whitening=self.whitening or Whitening(),
            known=self.known or KnownOrNew(),
            clustering=clustering.set_params(
                n_clusters=self.num_novel, granularity=self.granularity
            ),
        )
        with searching_on(self._search_device(len(features))):
            self._first, self._findings = first_fit(
                features, given, groups, steps=steps, open_pool=self.open_pool
            )
        if self.warm_start:
            self._first.index.learner  # noqa: B018  Built now, so that the first refit is quick.
        self._first_classes = self.classes_
        self._was_given = given >= 0
        self._was_suggested = np.zeros(len(given), bool)
        self._first_settings = self._settings()

    def _search_device(self, num_rows: int) -> str:
        is_small = self.accelerator == "auto" and num_rows < MIN_ROWS_FOR_A_GPU
        if is_small or self.accelerator == "cpu":
            return "cpu"
        from byop_lightning.utils.hardware import choose_device

        return str(choose_device(self.accelerator))

    def fit_predict(self, X: Any, y: Any = None, groups: Any = None, **answers: Any) -> np.ndarray:
        """Fit, and return `labels_`."""
        return self.fit(X, y, groups, **answers).labels_

    def suggest(self, n: int = 10) -> np.ndarray:
        """Return the `n` unlabelled rows that are most worth asking a person about, the best first.

        Each lies amid many rows that are in doubt, and apart from the others. Put the answers in
        `y` and fit again. Fewer come back only if fewer are left, counting copies once.
        """
        check_is_fitted(self, "labels_")
        require(
            isinstance(n, Integral) and n >= 0, f"n must be a whole number from 0 up, not {n!r}."
        )
        if self._guesses is None:
            _, self._guesses = revise(
                self._first,
                self._given,
                kinds=self._kinds(),
                numbering=self._renumbered(),
                is_junk=np.zeros(len(self._given), bool),
                excluded=(),
            )
        rows = self._first.index.learner.suggest(
            self._guesses, n, is_answered=~self._is_open, is_wanted=self._is_open
        )
        self._was_suggested[rows] = True
        return rows

    @property
    def suspects_(self) -> list[tuple[int, int]]:
        """The given labels that look wrong, as pairs of a row and its likelier label."""
        check_is_fitted(self, "labels_")
        return self._first.index.suspects(self._given)

    def predict(self, X: Any) -> np.ndarray:
        """Label new rows, [M], numbered as in `labels_`. A kind never seen gets -1."""
        votes = self._vote(X)
        return np.where(votes.is_unseen, -1, votes.shares.argmax(axis=1))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each label's probability for new rows, [M, L]. A row sums to 1."""
        return self._vote(X).shares

    def novelty(self, X: Any) -> np.ndarray:
        """Return how far each new row lies from the fitted ones, [M]. Higher is stranger."""
        return self._vote(X).novelty

    def __getstate__(self) -> dict[str, Any]:
        """Give a pickle arrays and plain values, so that it outlasts our inner classes."""
        state = vars(self) | {"format_version": stored.FORMAT_VERSION}
        if "_rows" in state:
            index = self._first.index
            state["_index"] = index.arrays() | {"features": index.features}
            state["_first"] = vars(self._first) | {"index": None}
            state["_rows"] = vars(self._rows) | {"index": None}
            state["_findings"] = vars(self._findings) | {"count": _plain(self._findings.count)}
            state["_guesses"] = self._guesses and self._guesses._asdict()
            state["count_"] = _plain(self.count_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = stored.migrated(state)
        self.__dict__.update(state)
        if "_rows" in state:
            arrays = self.__dict__.pop("_index")
            index = NeighborIndex.from_arrays(arrays["features"], arrays)
            self._first = LabeledRows(**state["_first"] | {"index": index})
            self._rows = LabeledRows(**state["_rows"] | {"index": index})
            self._findings = Findings(**state["_findings"])
            self._findings.count = self._findings.count and CountEstimate(*self._findings.count)
            self._guesses = state["_guesses"] and Inference(**state["_guesses"])
            self.count_ = state["count_"] and CountEstimate(*state["count_"])

    def _check_settings(self) -> None:
        count = self.num_novel
        granularity = self.granularity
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
        require(
            self.accelerator in ("auto", "cpu", "cuda", "mps"),
            f'accelerator must be "auto", "cpu" or "cuda", not {self.accelerator!r}.',
        )

    def _check_count(self, given: np.ndarray) -> None:
        count = self.num_novel
        size = (given < 0).sum()
        require(count != 0 or len(self.classes_), "num_novel=0 needs classes in y. Give some.")
        require(
            count == "auto" or count <= size,
            f"num_novel={count} is more classes than the {size} unlabelled rows. Lower it.",
        )

    def _settings(self) -> tuple[Any, ...]:
        steps = [
            step and step.get_params() for step in (self.whitening, self.known, self.clustering)
        ]
        return self.num_novel, self.open_pool, self.granularity, steps

    def _is_warm(self, features: np.ndarray, groups: np.ndarray | None) -> bool:
        """Whether the first fit can be revised. Groups that are not given again still hold."""
        if not (self.warm_start and hasattr(self, "_first")):
            return False
        index = self._first.index
        is_unchanged = self._settings() == self._first_settings
        keeps_clusters = is_unchanged and self.num_novel == "auto" and self.open_pool
        has_classes = set(self._first_classes) <= set(self.classes_)
        is_possible = self.num_novel == 0 or (keeps_clusters and has_classes)
        has_groups = groups is None or np.array_equal(groups, index.groups)  # type: ignore[arg-type]
        return is_possible and has_groups and np.array_equal(features, index.features)

    def _kinds(self) -> np.ndarray:
        """Return how each row would have come by a label, [N]."""
        return np.select(
            [self._was_given, self._was_suggested], [Kind.GIVEN, Kind.ASKED], Kind.MOVED
        )

    def _renumbered(self) -> np.ndarray | None:
        """Return the number that each label of the first fit has now, if its clusters stay."""
        if self.num_novel == 0:
            return None
        places = {name: place for place, name in enumerate(self.classes_)}
        clusters = np.arange(self._first.num_labels - len(self._first_classes))
        return np.r_[[places[name] for name in self._first_classes], len(places) + clusters].astype(
            int
        )

    def _publish(self, rows: LabeledRows) -> None:
        """Set the public attributes, with the clusters that have rows in order of size."""
        num_known = len(self.classes_)
        cluster_sizes = np.bincount(rows.labels)[num_known:]
        ranks = np.argsort(np.argsort(-cluster_sizes, kind="stable"))
        numbering = np.r_[:num_known, num_known + ranks]
        self.num_novel_ = int(np.count_nonzero(cluster_sizes))
        num_labels = num_known + self.num_novel_

        self.closest_labels_ = numbering[rows.labels]
        self.labels_ = np.where(rows.is_junk, -1, self.closest_labels_)
        self.confidence_ = rows.confidence
        self.originals_ = rows.index.originals
        self._rows = replace(rows, labels=self.closest_labels_, num_labels=num_labels)

        names = self.classes_.tolist()
        numbers = islice(free_cluster_numbers(names), self.num_novel_)
        # The last entry is the one that a label of -1 picks.
        terms = np.array([*names, *map(cluster_label, numbers), None], dtype=object)
        self.transduction_ = terms[self.labels_]

        sizes = np.bincount(self.labels_[(self._given < 0) & ~rows.is_junk], minlength=num_labels)
        self.prior_ = sizes / max(1, sizes.sum())
        self.label_accuracy_ = self._findings.label_accuracy
        self.count_ = self._findings.count if self.num_novel == "auto" else None
        if self.count_:
            num_gone = self._first.num_labels - len(self._first_classes) - self.num_novel_
            self.count_ = CountEstimate(*(max(0, each - num_gone) for each in self.count_))

    def _vote(self, X: Any) -> Votes:
        check_is_fitted(self, "labels_")
        return self._rows.vote(checked_rows(self, X, reset=False))


def _plain(count: CountEstimate | None) -> tuple[int, ...] | None:
    return count and tuple(count)


def fitted_rows(model: ClassDiscovery) -> LabeledRows:
    """Return the rows of a fitted `model` with their index, for a run to store."""
    return model._rows
