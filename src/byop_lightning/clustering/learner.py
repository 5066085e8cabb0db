"""Learning from all that a person does, quickly enough to do it after each action.

It has two halves. Evidence that stands for other points goes into one regression over all of them.
A lone correction, or an untick, then amends its nearest few points and nothing else.

Axes: N rows, P points (the rows without their copies), D features, A anchors (the points that the
regression learns from), L labels, K choices.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.chances import adapted_to_batches, held_out_chances
from byop_lightning.clustering.confidence import (
    Calibration,
    best_and_lead,
    chance_of_guesses,
)
from byop_lightning.clustering.evidence import Beliefs, Evidence, Kind
from byop_lightning.clustering.graph import graph_of, neighbor_mean
from byop_lightning.clustering.groups import one_hot
from byop_lightning.clustering.ridge import MAX_ANCHORS, stratified_sample
from byop_lightning.clustering.slips import Candidates, candidates_of
from byop_lightning.clustering.spreading import Coverage, Spreader
from byop_lightning.utils.storage import digest

NEIGHBORS = 30
CHOICES = 5
BALANCE = 0.3
"""Scores are divided by a label's anchors to this power, so that small classes can grow."""
TOO_EARLY = -1
"""The score of a label in the batches before the first that shows it."""


@dataclass(frozen=True, kw_only=True)
class LearnerSettings:
    """The numbers that shape a refit. A change to their defaults needs a new LEARNER_VERSION.

    Attributes:
        smoothing_neighbors: The number of neighbours over which scores are smoothed.
        ridges: The penalty of an anchor of each `Kind`. A higher one is followed less.
        junk_ridge: The penalty of a mark of junk, so high that one mark cannot outweigh a belief.
        gamma_with_beliefs: The RBF kernel's gamma where answers amend a first fit locally.
        gamma_without_beliefs: The gamma where answers alone must reach every point.
        min_belief: The least weight of a point's first guess.
        doubt_power: A point's doubt is 1 minus its best label's lead, to this power.
        min_moves_to_generalize: Corrections enter the regression once a class has this many.
        min_marks_to_generalize: Marks of junk enter once this many resemble each other.
        junk_similarity: Two marks resemble each other at this share of their similarity to their
            own neighbours.
        reach: The share of a lone correction that each of its nearest points takes over.
        min_questions_per_class: With fewer answered questions, no second opinion is asked for.
    """

    smoothing_neighbors: int = 10
    ridges: tuple[float, ...] = (0.5, 0.5, 0.4, 0.15, 0.15)
    junk_ridge: float = 1.5
    gamma_with_beliefs: float = 2
    gamma_without_beliefs: float = 1
    min_belief: float = 0.1
    doubt_power: float = 5
    min_moves_to_generalize: int = 4
    min_marks_to_generalize: int = 6
    junk_similarity: float = 0.5
    reach: tuple[float, ...] = (0.2, 0.15, 0.12, 0.1)
    min_questions_per_class: float = 0.25


class Inference(NamedTuple):
    choices: np.ndarray
    """Each row's likeliest labels, the best first, [N, K]. An answer comes first."""
    confidence: np.ndarray
    """The probability that each row's first choice is right, [N]."""
    doubt: np.ndarray
    """How much an answer would help there, [P]."""
    covered: np.ndarray
    """How alike the nearest anchor is, [P]."""
    slips: np.ndarray
    """Pairs of a row whose answer the others contradict and its likelier label, the worst first."""


@dataclass(kw_only=True)
class _Broad:
    """What the regression says, before any lone correction.

    Attributes:
        scores: About 1 for a typical member of a label, and 0 for a stranger, [P, L].
        left_out: The same for the anchors, each as if it had no label, [A, L].
        sizes: Each label's anchors, [L].
        centers: Each label's mean direction, or zeros if it has no points, [L, D].
        choices: Each point's likeliest labels, [P, K].
    """

    anchors: np.ndarray
    scores: np.ndarray
    left_out: np.ndarray
    sizes: np.ndarray
    centers: np.ndarray
    has_beliefs: bool
    covered: np.ndarray
    doubt: np.ndarray
    choices: np.ndarray

    def widened(self, num_labels: int) -> "_Broad":
        """Add labels about which the regression says nothing."""
        more = (0, num_labels - len(self.sizes))
        if more == (0, 0):
            return self
        return replace(
            self,
            scores=np.pad(self.scores, [(0, 0), more]),
            left_out=np.pad(self.left_out, [(0, 0), more]),
            sizes=np.pad(self.sizes, more),
            centers=np.pad(self.centers, [more, (0, 0)]),
        )


class Learner:
    """Guesses every row's label from beliefs and evidence, and chooses the next questions.

    Args:
        points: Whitened unit vectors, [P, D].
        nearest: Each point's `NEIGHBORS`.
        inverse_index: Each row's point, [N].
        groups: Each point's group, [P]. A point is tested without the answers in its own.
    """

    settings = LearnerSettings()

    def __init__(
        self, points: np.ndarray, nearest: np.ndarray, inverse_index: np.ndarray, groups: np.ndarray
    ) -> None:
        self.nearest = nearest[:, : self.settings.smoothing_neighbors]
        self.inverse_index = inverse_index
        graph = graph_of(self.nearest)
        self.points = normalize(points + neighbor_mean(graph, points) / 2)
        self.firsts = np.unique(inverse_index, return_index=True)[1]
        self.coverage = Coverage(self.points, nearest)
        self._spreader = Spreader(self.points, graph, groups)
        self._latest: tuple[str, _Broad] | None = None

    def guess(self, evidence: Evidence, beliefs: Beliefs | None = None) -> Inference:
        """Give each row a label.

        Args:
            beliefs: These stand, but for where evidence nearby contradicts them. Without any, the
                evidence alone decides.
        """
        taught, kinds = self._by_point(evidence)
        broad = self._broad(taught, kinds, evidence, beliefs)
        answers = evidence.answers
        answered = np.where(kinds > Kind.VOUCHED, taught, -1)

        scores = broad.scores
        choices = broad.choices.copy()
        amended, amendments = self._amendments(broad, taught, kinds, evidence)
        if len(amended):
            scores = scores.copy()
            scores[amended] += amendments
            choices[amended] = _best(self._ranks(broad, amended, scores[amended]))
        choices = self._by_row(broad, scores, choices, answered, evidence)

        margins = _margins(scores, self.inverse_index, choices)
        if beliefs:
            labels = choices[:, 0]
            around = labels[self.firsts][self.nearest][self.inverse_index]
            belief = np.where(beliefs.labels == labels, beliefs.confidence, np.nan)
            confidence = chance_of_guesses(
                margins,
                agreement=(around == labels[:, None]).sum(axis=1) / max(1, around.shape[1]),
                belief=belief,
                is_taught=(broad.sizes[labels] > 0) & (answers < 0),
            )
            # The first fit's confidence gives way answer by answer, and not all at the first.
            num_lessons = (evidence.is_fresh & (evidence.kinds < Kind.GIVEN)).sum()
            share_kept = max(0, 1 - num_lessons / len(np.unique(labels)))
            confidence += share_kept * np.nan_to_num(belief - confidence)
        else:
            confidence = _calibration_of(broad, taught)(margins[:, None])
        is_copy_of_answer = answered[self.inverse_index] == choices[:, 0]
        tested, candidates = self.slip_candidates(evidence, beliefs)
        doubted, likelier = candidates.likely_slips()
        return Inference(
            choices=choices,
            confidence=np.where((answers >= 0) | is_copy_of_answer, 1, confidence),
            doubt=broad.doubt * (answered < 0),
            covered=broad.covered,
            slips=np.c_[tested[doubted], likelier],
        )

    def suggest(
        self, guesses: Inference, count: int, *, is_answered: np.ndarray, is_wanted: np.ndarray
    ) -> np.ndarray:
        """Choose up to `count` rows to ask about. None is a copy of another, or of an answered one.

        Args:
            is_answered: The rows that have an answer, [N].
            is_wanted: The rows that may be chosen, [N].
        """
        is_settled = np.isin(self.inverse_index, self.inverse_index[is_answered])
        rows = np.flatnonzero(is_wanted & ~is_settled)
        points, firsts = np.unique(self.inverse_index[rows], return_index=True)
        doubt = np.zeros(len(self.points), np.float32)
        doubt[points] = guesses.doubt[points]
        chosen = self.coverage.best(points, doubt, guesses.covered, count)
        return rows[firsts[np.searchsorted(points, chosen)]]

    def _by_point(self, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's label or -1, and its kind, by the strongest of its rows."""
        rows = np.flatnonzero(evidence.labels >= 0)
        rows = rows[np.argsort(evidence.kinds[rows], kind="stable")]
        taught = np.full(len(self.points), -1)
        kinds = np.full(len(self.points), Kind.VOUCHED)
        taught[self.inverse_index[rows]] = evidence.labels[rows]
        kinds[self.inverse_index[rows]] = evidence.kinds[rows]
        return taught, kinds

    # The broad half

    def _anchors(self, taught: np.ndarray, kinds: np.ndarray, evidence: Evidence) -> np.ndarray:
        """Choose the regression's points. Single answers come before ticks and names."""
        is_junk = taught == evidence.junk
        is_moved = (kinds == Kind.MOVED) & (taught >= 0)
        num_moved = np.bincount(taught[is_moved], minlength=evidence.num_labels)
        is_lone_move = is_moved & (num_moved[taught] < self.settings.min_moves_to_generalize)
        is_anchor = ~is_junk & ~is_lone_move
        is_anchor[self._kinds_of_junk(np.flatnonzero(is_junk), self._num_marks(evidence))] = True
        is_single = kinds >= Kind.MOVED
        singles = stratified_sample(np.where(is_anchor & is_single, taught, -1), MAX_ANCHORS)
        room = max(MAX_ANCHORS - len(singles), MAX_ANCHORS // 4)
        others = stratified_sample(np.where(is_anchor & ~is_single, taught, -1), room)
        return np.r_[singles, others]

    def _num_marks(self, evidence: Evidence) -> np.ndarray:
        """Count the rows of each point that are marked as junk, [P]."""
        marked = self.inverse_index[evidence.labels == evidence.junk]
        return np.bincount(marked, minlength=len(self.points))

    def _kinds_of_junk(self, marks: np.ndarray, num_marks: np.ndarray) -> np.ndarray:
        """Keep those of the points that are marked as junk which several others resemble."""
        marks = marks[:: 1 + len(marks) // MAX_ANCHORS]
        points = self.points[marks]
        usual = np.einsum("md,mkd->mk", points, self.points[self.nearest[marks]])
        min_similarity = self.settings.junk_similarity * usual.min(axis=1, initial=1)
        is_alike = points @ points.T >= min_similarity[:, None]
        has_enough = is_alike @ num_marks[marks] >= self.settings.min_marks_to_generalize
        # Require two distinct images, so that duplicates do not form a junk class.
        return marks[has_enough & (is_alike.sum(axis=1) > 1)]

    def _broad(
        self, taught: np.ndarray, kinds: np.ndarray, evidence: Evidence, beliefs: Beliefs | None
    ) -> _Broad:
        """Run the regression, unless it would be the same as the last one."""
        if beliefs:
            anchors = self._anchors(taught, kinds, evidence)
            believed = beliefs.labels[self.firsts]
            strengths = (beliefs.confidence * beliefs.strength).clip(self.settings.min_belief)
            strengths = strengths[self.firsts]
            gamma = self.settings.gamma_with_beliefs
        else:
            # With nothing else to go by, every answer enters the regression.
            anchors = self._anchors(taught, np.full_like(kinds, Kind.ASKED), evidence)
            believed = np.full(len(taught), -1)
            strengths = np.zeros(len(taught))
            gamma = self.settings.gamma_without_beliefs
        labels = taught[anchors]
        noise = np.array(self.settings.ridges, np.float32)[kinds[anchors]]
        is_junk = labels == evidence.junk
        noise[is_junk] = self.settings.junk_ridge / self._num_marks(evidence)[anchors[is_junk]]
        # A new class that has one lone image so far changes nothing here.
        highest = max(labels.max(initial=0), believed.max(), evidence.junk)
        count = min(evidence.num_labels, max(CHOICES, int(highest) + 1))
        is_absorbed = np.isin(anchors, self.inverse_index[evidence.is_absorbed])
        is_absorbed &= ~np.isin(anchors, self.inverse_index[evidence.is_fresh])
        first_batches = beliefs.first_batches(evidence)[:count] if beliefs else np.zeros(count)
        key = digest(anchors, labels, noise, believed, strengths, is_absorbed, count, first_batches)
        latest = self._latest
        if latest and latest[0] == key:
            return latest[1].widened(evidence.num_labels)

        expected = one_hot(believed, count).toarray()
        expected *= strengths[:, None]
        spread = self._spreader.spread(
            anchors,
            targets=(one_hot(labels, count).toarray() - expected[anchors]) * ~is_absorbed[:, None],
            noise=noise,
            sharpness=gamma,
        )
        if beliefs:
            spread.change[beliefs.batches[self.firsts, None] < first_batches] = TOO_EARLY
        members = believed.copy()
        members[anchors] = labels
        broad = _Broad(
            anchors=anchors,
            left_out=expected[anchors] + spread.left_out,
            scores=np.add(expected, spread.change, out=expected),
            sizes=np.bincount(labels, minlength=count).astype(np.float32),
            centers=normalize(one_hot(members, count).T @ self.points),
            has_beliefs=beliefs is not None,
            covered=spread.covered,
            doubt=np.zeros(0),
            choices=np.zeros(0),
        )
        # A cluster that nobody has looked at is in doubt, however sure its rows are.
        seen = _balanced(broad.scores, broad.sizes)[:, broad.sizes > 0]
        _, lead = best_and_lead(seen.clip(0, 1))
        broad.doubt = (1 - lead) ** self.settings.doubt_power
        broad.choices = _best(self._ranks(broad, slice(None), broad.scores))
        if beliefs:
            is_question = (kinds[anchors] == Kind.ASKED) & ~is_absorbed & ~is_junk
            self._second_opinion(broad, taught, kinds, beliefs, evidence.junk, is_question.sum())
        self._latest = (key, broad)
        return broad.widened(evidence.num_labels)

    def _second_opinion(
        self,
        broad: _Broad,
        taught: np.ndarray,
        kinds: np.ndarray,
        beliefs: Beliefs,
        junk: int,
        num_asked: int,
    ) -> None:
        """Let a discriminant of all labels, under each batch's prior, overrule some guesses.

        It rests on the guesses too, so its say grows with the questions that have been answered.
        Those that the beliefs have absorbed do not count, so an upgrade changes no label.
        """
        is_anchor = np.isin(np.arange(len(taught)), broad.anchors)
        labels = np.where(is_anchor, taught, broad.choices[:, 0])
        points = np.flatnonzero(labels != junk)
        used, classes = np.unique(labels[points], return_inverse=True)
        if len(used) < 2 or num_asked < self.settings.min_questions_per_class * len(used):
            return
        is_answered = (is_anchor & (kinds > Kind.VOUCHED))[points]
        batches = beliefs.batches[self.firsts[points]]
        chances = held_out_chances(
            self.points[points],
            classes,
            confidence=beliefs.confidence[self.firsts[points]],
            is_answered=is_answered,
            is_seen=is_anchor[points],
        )
        chances[broad.scores[np.ix_(points, used)] == TOO_EARLY] = 0
        answers = np.where(is_answered, classes, -1)
        chances = adapted_to_batches(chances, batches, answers=answers)
        min_odds = 1 + (len(used) / num_asked) ** 2
        is_overruled = chances.max(axis=1) > min_odds * chances[np.arange(len(points)), classes]
        is_overruled &= ~is_anchor[points]
        changed = points[is_overruled]
        likelier = used[chances[is_overruled].argmax(axis=1)]
        # The new label leads by little, so its confidence is low.
        tops = _balanced(broad.scores[changed], broad.sizes).max(axis=1).clip(0.05)
        broad.scores[changed, likelier] = 1.05 * tops * broad.sizes[likelier].clip(1) ** BALANCE
        broad.choices[changed] = _best(self._ranks(broad, changed, broad.scores[changed]))

    def _ranks(self, broad: _Broad, points: np.ndarray | slice, scores: np.ndarray) -> np.ndarray:
        """Turn the `scores` [M, L] of some `points` into numbers that order their labels."""
        ranks = _balanced(scores, broad.sizes)
        is_empty = ~broad.centers.any(axis=1)
        if broad.has_beliefs:
            # Far from all answers, the runners-up are the labels whose centres are nearest.
            best = ranks.argmax(axis=1)
            ranks += self.points[points] @ broad.centers.T
            ranks[:, is_empty] = -np.inf
            ranks[np.arange(len(ranks)), best] = 100
        else:
            ranks[:, is_empty] = -np.inf
        return ranks

    # The local half

    def _amendments(
        self, broad: _Broad, taught: np.ndarray, kinds: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the points beside corrections and unticks [M], and what they add, [M, L]."""
        is_correction = (kinds == Kind.MOVED) & (taught >= 0) & (taught != evidence.junk)
        corrected = np.flatnonzero(is_correction & (taught != broad.choices[:, 0]))
        lessons = one_hot(taught[corrected], evidence.num_labels).toarray()
        lessons -= broad.scores[corrected]

        rows, barred = np.reshape(np.array(evidence.excluded, int), (-1, 2)).T
        is_open = evidence.answers[rows] < 0
        unticked = self.inverse_index[rows[is_open]]
        denials = one_hot(barred[is_open], evidence.num_labels).toarray()
        denials *= -broad.scores[unticked].clip(0)

        reached = self.nearest[np.r_[corrected, unticked], : len(self.settings.reach)]
        points, places = np.unique(reached, return_inverse=True)
        places = places.reshape(reached.shape)
        amendments = np.zeros((len(points), evidence.num_labels), np.float32)
        for share, column in zip(self.settings.reach, places.T, strict=False):
            np.add.at(amendments, column, share * np.r_[lessons, denials])
        return points, amendments

    def _by_row(
        self,
        broad: _Broad,
        scores: np.ndarray,
        choices: np.ndarray,
        answered: np.ndarray,
        evidence: Evidence,
    ) -> np.ndarray:
        """Give each row its point's `choices`, with its answer first and no label that it is not.

        Args:
            answered: Each point's answer, or -1, [P]. It holds for the copies that have none.
        """
        choices = choices[self.inverse_index]
        answers = evidence.answers
        wanted = np.where(answers >= 0, answers, answered[self.inverse_index])
        barred_rows, barred = np.reshape(np.array(evidence.excluded, int), (-1, 2)).T
        rows = np.union1d(barred_rows, np.flatnonzero((wanted >= 0) & (choices[:, 0] != wanted)))
        points = self.inverse_index[rows]
        ranks = self._ranks(broad, points, scores[points]).clip(-1e3)
        places = np.arange(len(rows))
        ranks[places[wanted[rows] >= 0], wanted[rows][wanted[rows] >= 0]] = 1e3
        ranks[np.searchsorted(rows, barred_rows), barred] = -np.inf
        ranks[places[answers[rows] >= 0], answers[rows][answers[rows] >= 0]] = np.inf
        choices[rows] = _best(ranks)
        return choices

    def slip_candidates(
        self, evidence: Evidence, beliefs: Beliefs | None
    ) -> tuple[np.ndarray, Candidates]:
        """Return the rows whose answers can be tested for slips, and what each may have meant."""
        taught, kinds = self._by_point(evidence)
        broad = self._broad(taught, kinds, evidence, beliefs)
        is_said = (kinds > Kind.VOUCHED) & (kinds < Kind.GIVEN) & (taught != evidence.junk)
        # A class's only point has nothing to be like, unless the first fit believes in the class.
        witnesses = np.r_[taught[taught >= 0], beliefs.labels if beliefs else []].astype(int)
        sizes = np.bincount(witnesses, minlength=evidence.num_labels)
        points = np.flatnonzero(is_said & (sizes[taught] > 1))
        scores = broad.scores[points]
        _, places, anchor_places = np.intersect1d(points, broad.anchors, return_indices=True)
        scores[places] = broad.left_out[anchor_places]
        scores[:, sizes == 0] = -np.inf
        scores[:, evidence.junk] = -np.inf

        answered = np.flatnonzero(evidence.answers >= 0)
        row_of = np.zeros(len(taught), int)
        row_of[self.inverse_index[answered]] = answered
        rows = row_of[points]
        believed = np.zeros_like(scores)
        if beliefs:
            believed[np.arange(len(rows)), beliefs.labels[rows]] = beliefs.confidence[rows]
        return rows, candidates_of(
            taught[points],
            scores=scores,
            centers=self.points[points] @ broad.centers.T,
            beliefs=believed,
            offers=[evidence.offers.get(row, ()) for row in rows.tolist()],
        )


def _balanced(scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return scores / sizes.clip(1) ** BALANCE


def _best(ranks: np.ndarray) -> np.ndarray:
    """Return the columns of each row's highest `ranks`, in order."""
    left = ranks.clip(-1e30)
    rows = np.arange(len(ranks))
    best = np.empty((len(ranks), min(CHOICES, ranks.shape[1])), int)
    for place in range(best.shape[1]):
        best[:, place] = left.argmax(axis=1)
        left[rows, best[:, place]] = -np.inf
    return best


def _margins(scores: np.ndarray, inverse_index: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Return the lead of each row's first choice over its other ones."""
    chosen = scores[inverse_index[:, None], choices]
    return chosen[:, 0] - chosen[:, 1:].max(axis=1, initial=0)


def _calibration_of(broad: _Broad, taught: np.ndarray) -> Calibration:
    """Fit how often an anchor that is left out is guessed right, by its margin."""
    labels = taught[broad.anchors]
    choices = _best(_balanced(broad.left_out, broad.sizes))
    # Without its label, a class's only point has no class to find.
    tests = np.flatnonzero(broad.sizes[labels] > 1)
    margins = _margins(broad.left_out, tests, choices[tests])
    return Calibration.fit(margins[:, None], (choices[:, 0] == labels)[tests])
