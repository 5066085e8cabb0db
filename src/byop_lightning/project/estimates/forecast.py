"""The classifier that a project's labels give, and what to expect of it on new images.

Each image is scored as if its group or its batch were new, and compared with its label. Most labels
are guesses, so a match counts as far as the guess is likely to be right. Every image takes part,
which is why hard questions do not drag the estimate down.

Axes: N images, E examples (the images that the classifier learns from), T tests, C classes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from sklearn.preprocessing import normalize

from byop_lightning.clustering.chances import adapted_to_batches, held_out_chances
from byop_lightning.clustering.confidence import Calibration, shift_shown_by, shifted, signs_of
from byop_lightning.clustering.groups import one_hot, renumbered, weights_of
from byop_lightning.clustering.index import FAMILIAR_SHARE, N_VOTERS, NeighborIndex, novelty_of
from byop_lightning.clustering.neighbors import search_other_groups
from byop_lightning.clustering.ridge import MAX_ANCHORS, KernelRidge, stratified_sample
from byop_lightning.project.answers.learning import retest_questions
from byop_lightning.project.estimates.bursts import Bursts
from byop_lightning.project.estimates.check import Interval, Z
from byop_lightning.project.estimates.familiarity import unfamiliar
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.state import JUNK
from byop_lightning.utils.errors import require

MAX_EXAMPLES = 30_000


@dataclass(frozen=True, kw_only=True)
class ForecastSettings:
    """The numbers that shape the classifier and its expected accuracy.

    Attributes:
        gamma: The RBF kernel's gamma.
        ridge: The penalty of an example of weight 1.
        balance: A class's scores are divided by its weight to this power, which helps small ones.
        answer_weight: The weight of an answer or a given label. A sure guess and a tick weigh 1.
        min_weight: The weight of the least confident guess.
        max_tests: The largest number of examples that are held out and scored.
        min_tests: With fewer typical examples than this, all examples are tested.
        min_share_left: A batch is held out only if this share of the examples lies in others.
        second_chance: The chance that the classifier is right where it overrules a wrong guess.
        method_error: The standard error in the estimate's log odds that no answers remove.
        margin: A threshold takes the guesses' log odds to be lower by this much.
        cluster_margin: The same in a class that was found, which may hide a second one.
        usual_change: The share of a batch by which its mix of classes differs from the earlier
            ones, until a project's own batches show how much that is.
        loss_by_change: The largest share of the accuracy that is lost for each share of change.
    """

    gamma: float = 2
    ridge: float = 0.4
    balance: float = 0.15
    answer_weight: float = 5
    min_weight: float = 0.05
    max_tests: int = 5000
    min_tests: int = 30
    min_share_left: float = 0.25
    second_chance: float = 0.45
    method_error: float = 0.32
    margin: float = 0.15
    cluster_margin: float = 0.45
    usual_change: float = 0.5
    loss_by_change: float = 1.15


class Threshold(NamedTuple):
    """The confidence from which predictions are as precise as was asked."""

    confidence: float
    """It is above 1 if no confidence is enough."""
    left_to_person: float
    """The expected share of new images that lie below it, or fit nothing."""


class _Tests(NamedTuple):
    examples: np.ndarray
    """The examples that are tested, [T]."""
    scores: np.ndarray
    """Their held-out scores, [T, C]."""
    holds_out_batches: bool


class Forecaster:
    """Learns from `labels` when it is first needed. Later actions leave it alone.

    Args:
        is_allowed: The classes that a new image may be given, by their id.
        bursts: What is held out together.

    Attributes:
        class_ids: The id of each of the classifier's classes, [C].
    """

    settings = ForecastSettings()

    def __init__(
        self, index: NeighborIndex, labels: Labels, is_allowed: np.ndarray, bursts: Bursts
    ) -> None:
        self.bursts = bursts
        self.index = index
        self.labels = labels
        self._rows = _examples_of(labels, is_allowed)
        require(len(self._rows), "Every image is junk, so there is no class to predict.")
        self.class_ids, self._classes = np.unique(labels.class_ids[self._rows], return_inverse=True)
        self._is_answered = labels.answer[self._rows] >= 0

    @cached_property
    def _families(self) -> np.ndarray:
        """Numbers that each example shares with its group, its burst and its copies, [E]."""
        return renumbered(self.bursts.numbers[self._rows])

    @cached_property
    def _points(self) -> np.ndarray:
        return self.index.points_at(self._rows)

    @cached_property
    def _fitted(self) -> tuple[KernelRidge, _Tests]:
        labels = self.labels
        is_single = self._is_answered & ~labels.catalog.is_among(labels.state.ticked)[self._rows]
        of_guesses = labels.confidence[self._rows].clip(self.settings.min_weight)
        trust = np.where(is_single, self.settings.answer_weight, of_guesses)
        # A burst shows more than one image does, and less than as many separate ones.
        trust = trust * np.sqrt(
            weights_of(renumbered(self._families * len(self.class_ids) + self._classes))
        )
        class_weights = np.bincount(self._classes, trust)
        balance = (np.median(class_weights) / class_weights) ** self.settings.balance
        classifier = KernelRidge(
            self._points,
            targets=one_hot(self._classes).toarray().astype(np.float32)
            * balance.astype(np.float32),
            ridge=self.settings.ridge / trust,
            sharpness=self.settings.gamma,
            anchors=self._points[stratified_sample(self._classes, MAX_ANCHORS)],
        )
        examples, held_out_together = self._what_to_test()
        scores = classifier.left_out_scores(held_out_together, examples)
        holds_out_batches = held_out_together is not self._families
        return classifier, _Tests(examples, scores, holds_out_batches)

    def _what_to_test(self) -> tuple[np.ndarray, np.ndarray]:
        """Choose the examples that stand for new images, and number what is held out together."""
        catalog = self.labels.catalog
        batches = catalog.batch[self._rows]
        families = self._families
        # The first labels may be a clean reference set, which new images are not like.
        is_typical = (catalog.given[self._rows] < 0) | (batches > 1)
        if is_typical.sum() < self.settings.min_tests:
            is_typical[:] = True
        mixes = np.unique(np.c_[families, batches], axis=0)
        is_in_one_batch = np.bincount(mixes[:, 0])[families] == 1
        max_batch_size = (1 - self.settings.min_share_left) * len(batches)
        leaves_enough = np.bincount(batches)[batches] <= max_batch_size
        is_test = is_typical & is_in_one_batch & leaves_enough
        together = batches
        if is_test.sum() < self.settings.min_tests:
            is_test = is_typical
            together = families
        examples = np.random.default_rng(0).permutation(np.flatnonzero(is_test))
        return np.sort(examples[: self.settings.max_tests]), together

    @property
    def classifier(self) -> KernelRidge:
        return self._fitted[0]

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Score new images by their `features` at unit length [M, D], [M, C]."""
        return self.classifier.scores(self.index.whitened(features))

    def choose(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each new image's class, and the probability that it is right, [M]."""
        scores = self.scores(features)
        return self.class_ids[scores.argmax(axis=1)], self.calibration(signs_of(scores))

    @property
    def _tests(self) -> _Tests:
        return self._fitted[1]

    @cached_property
    def _shift(self) -> tuple[float, float]:
        return shift_shown_by(*retest_questions(self.index, self.labels))

    @property
    def _safe_shift(self) -> np.ndarray:
        """The shift that a promise can rest on, [T]. Only a check shows guesses to be better."""
        shift, error = self._shift
        state = self.labels.state
        num_checked = sum(len(checked) for _, checked in state.checks)
        share_checked = min(1, num_checked / max(1, len(state.asked)))
        is_found = np.array(list(map(state.is_cluster, self.class_ids.tolist())))
        margins = np.where(is_found, self.settings.cluster_margin, self.settings.margin)
        margins = (1 - share_checked) * margins[self._classes[self._tests.examples]]
        return min(shift, shift * share_checked) - error / 2 - margins

    def _chance_right(self, shift: float | np.ndarray) -> np.ndarray:
        """Return the chance that each test got its true class, [T].

        Args:
            shift: What is added to the log odds of the guesses.
        """
        examples = self._tests.examples
        is_match = self._tests.scores.argmax(axis=1) == self._classes[examples]
        sureness = shifted(self.labels.confidence[self._rows[examples]], shift)
        sureness[self._is_answered[examples]] = 1
        return np.where(is_match, sureness, self.settings.second_chance * (1 - sureness))

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.fit(
            signs_of(self._tests.scores), self._chance_right(self._shift[0]), penalty=0.1
        )

    @cached_property
    def accuracy(self) -> Interval:
        """The share of the next batch whose closest class is right, with a 95% interval.

        A bloom of a rare or an unseen class can halve it. So the interval allows for the change of
        mix that the batches have shown so far, and is wide until they have shown little.
        """
        labels = self.labels
        counts = (one_hot(labels.catalog.batch - 1).T @ one_hot(labels.class_ids)).toarray()
        later = normalize(counts, "l1")[1:]
        earlier = normalize(counts.cumsum(axis=0), "l1")[:-1]
        changes = abs(later - earlier).sum(axis=1) / 2
        change = (self.settings.usual_change / 2 + sum(changes)) / (0.5 + len(changes))
        return _widened(self.accuracy_alike, min(1, self.settings.loss_by_change * change))

    @cached_property
    def accuracy_alike(self) -> Interval:
        """The same for images like the project's own, with the same mix of classes."""
        shift, doubt = self._shift
        chances = self._chance_right(shift)
        size = len(chances)
        # As in Agresti and Coull's interval, a right and a wrong image are added.
        share = (chances.sum() + 1) / (size + 2)
        families = self._families[self._tests.examples]
        # The images of a family are right or wrong together, as far as we can tell.
        spreads = np.bincount(families, np.sqrt(chances * (1 - chances)))
        deviations = np.bincount(families, chances - share)
        of_sampling = np.sqrt(1 + np.square(spreads).sum() + np.square(deviations).sum()) / size
        of_guesses = (
            self._chance_right(shift + doubt) - self._chance_right(shift - doubt)
        ).mean() / 2
        of_log_odds = np.hypot(of_sampling, of_guesses) / (share * (1 - share))
        error = np.hypot(of_log_odds, self.settings.method_error)
        low, high = expit(logit(share) + np.array([-Z, Z]) * error).tolist()
        return Interval(float(share), low, high)

    def threshold(self, precision: float) -> Threshold:
        """Find the lowest confidence above which a share `precision` of new images is right."""
        require(0 < precision < 1, f"precision must lie between 0 and 1, not {precision}.")
        is_kept = self._novelty <= self.novelty_limit
        confidence = self.calibration(signs_of(self._tests.scores))[is_kept].round(4)
        order = np.argsort(-confidence, kind="stable")
        num_right = np.cumsum(self._chance_right(self._safe_shift)[is_kept][order])
        # Two more images count as wrong, so that a handful cannot promise much.
        is_enough = num_right / (np.arange(len(order)) + 2) >= precision
        if not is_enough.any():
            return Threshold(confidence=np.inf, left_to_person=1.0)
        least = float(confidence[order][is_enough].min())
        return Threshold(least, float(1 - (confidence >= least).sum() / len(is_kept)))

    @cached_property
    def _novelty(self) -> np.ndarray:
        """How novel each test would be, if its family were new, [T]."""
        examples = self._tests.examples
        if self._families.max() < N_VOTERS:
            return np.zeros(len(examples))
        found = search_other_groups(examples, self._points, N_VOTERS, self._families)
        return novelty_of(*found, self.index.spread[self._rows])

    @cached_property
    def novelty_limit(self) -> float:
        """The novelty above which a new image fits nothing, measured between different groups."""
        if not self._has_groups:
            return self.index.novelty_limit
        return max(self.index.novelty_limit, float(np.quantile(self._novelty, FAMILIAR_SHARE)))

    @property
    def _has_groups(self) -> bool:
        return any(self.labels.catalog.groups) or self.bursts.notice is not None

    def unfamiliar(self, features: np.ndarray) -> np.ndarray:
        """Mark those of a batch's `features` [M, D] that the project has few images like, [M]."""
        return unfamiliar(self.index.whitened(features), self._points)

    def adapted(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Like `choose`, but under a prior that is bootstrapped for these images as one batch."""
        class_ids, confidence = self.choose(features)
        if len(self.class_ids) < 2:
            return class_ids, confidence
        classes = np.r_[self._classes, np.searchsorted(self.class_ids, class_ids)]
        is_answered = np.pad(self._is_answered, (0, len(features)))
        chances = held_out_chances(
            np.r_[self._points, self.index.whitened(features)],
            classes,
            confidence=np.r_[self.labels.confidence[self._rows], confidence],
            is_answered=is_answered,
            is_seen=is_answered,
        )
        is_new = np.arange(len(classes)) >= len(self._rows)
        answers = np.where(is_answered, classes, -1)
        chances = adapted_to_batches(chances, 1 * is_new, answers=answers)[is_new]
        likeliest = self.class_ids[chances.argmax(axis=1)]
        return likeliest, np.where(likeliest == class_ids, confidence, np.minimum(confidence, 0.5))

    def describe(self, share_unfamiliar: float | None = None) -> str:
        """Say what to expect, and what that rests on.

        Args:
            share_unfamiliar: That of a batch, if the text is about one that is at hand.
        """
        if self._tests.holds_out_batches:
            method = "whole batches"
        elif self._has_groups:
            method = "whole groups"
        else:
            method = "single images with their copies"
        value, low, high = self.accuracy_alike
        if share_unfamiliar is None:
            text = (
                f"Of the next batch's predictions, expect {self.accuracy.low:.0%} to "
                f"{self.accuracy.high:.0%} to be right. If its classes come in today's mix, expect "
                f"{value:.0%} ({low:.0%} to {high:.0%})."
            )
        else:
            _, low, high = _widened(self.accuracy_alike, share_unfamiliar)
            text = f"Expect {low:.0%} to {high:.0%} of these predictions to be right."
            if share_unfamiliar >= 0.01:
                text += f" The project has few images like {share_unfamiliar:.0%} of them."
        text += f" That comes from holding out {method}."
        if any(self.labels.state.classes[each].name is None for each in self.class_ids.tolist()):
            text += " A cluster without a name counts as its commonest class."
        return text


def _widened(accuracy: Interval, unknown: float) -> Interval:
    """Allow for a share of the images about which nothing is known."""
    value, low, high = accuracy
    return Interval(value, float(low * (1 - unknown)), float(high + (1 - high) * unknown))


def allowed_classes(labels: Labels, is_open: bool, asks_open: bool | None) -> np.ndarray:
    """Mark the classes that a new image may be given, by their id.

    Args:
        is_open: Whether the project's pool may hold known classes.
        asks_open: Whether new images may, if the user has said so.
    """
    state = labels.state
    is_allowed = np.full(state.num_classes, is_open if asks_open is None else asks_open)
    is_allowed[list(filter(state.is_cluster, state.classes))] = True
    if not is_open:  # A person may have found known classes in it all the same.
        is_allowed[labels.class_ids[labels.catalog.pool]] = True
    is_allowed[JUNK] = False
    return is_allowed | ~is_allowed[labels.class_ids].any()


def _examples_of(labels: Labels, is_allowed: np.ndarray) -> np.ndarray:
    """Choose the rows to learn from. Of exact copies one is enough, and answers come first."""
    is_answered = labels.answer >= 0
    rows = np.flatnonzero((labels.class_ids != JUNK) & is_allowed[labels.class_ids])
    rows = rows[np.argsort(~is_answered[rows], kind="stable")]
    rows = np.sort(rows[np.unique(np.array(labels.catalog.keys)[rows], return_index=True)[1]])
    if len(rows) <= MAX_EXAMPLES:
        return rows
    answered = rows[is_answered[rows]]
    answered = answered[stratified_sample(labels.class_ids[answered], MAX_EXAMPLES * 3 // 4)]
    # The guesses are drawn evenly, since they stand for new images.
    guessed = np.random.default_rng(0).permutation(rows[~is_answered[rows]])
    first_of_each = rows[np.unique(labels.class_ids[rows], return_index=True)[1]]
    return np.unique(np.r_[answered, guessed[: MAX_EXAMPLES - len(answered)], first_of_each])
