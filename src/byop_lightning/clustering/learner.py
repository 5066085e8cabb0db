"""Spreading a person's answers to the rows around them, quickly enough to do after each one.

Axes: N rows, P points (the rows without their copies), D features, A anchors (the answered points
that are learnt from), L labels, K choices.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.graph import (
    SMOOTHING_NEIGHBORS,
    diffuse,
    graph_of,
    neighbor_mean,
    one_hot,
)
from byop_lightning.clustering.questions import SHARPNESS, Coverage
from byop_lightning.clustering.ridge import (
    MOST_ANCHORS,
    KernelRidge,
    chance_right,
    kernel,
    stratified_sample,
)

NEIGHBORS = 30
CHOICES = 5
RIDGE = 0.15
BALANCE = 0.3
DOUBT_POWER = 5
WIDE = 1
NARROW = 2
"""The kernel's sharpness. Answers alone must reach every point, but only amend beliefs nearby."""
LEAST_BELIEF = 0.1
TYPICAL = 0.8
HANDED_ON = 0.25
"""A row speaks for its cluster with this share of the usual confidence. The belief in the class
that it names is this share of that in the cluster."""
MOST_CACHED = 2**26
BLOCK = 8192
"""Entries of the kernel that are kept between lessons, and points that are scored at once."""


class Beliefs(NamedTuple):
    """What was thought before any answer."""

    labels: np.ndarray
    confidence: np.ndarray

    def named_by(self, answers: np.ndarray, is_nameless: np.ndarray) -> "Beliefs":
        """Hand each nameless cluster to the class of its surest row that has an answer.

        A stray does not speak for its cluster.

        Args:
            answers: Each row's label, or -1, [N].
            is_nameless: [L].
        """
        labels = self.labels
        count = len(is_nameless)
        sizes = np.bincount(labels, minlength=count)
        usual = np.bincount(labels, self.confidence, count) / sizes.clip(1)
        speaks = (answers >= 0) & is_nameless[labels] & (self.confidence >= TYPICAL * usual[labels])
        rows = np.flatnonzero(speaks)[np.argsort(self.confidence[speaks], kind="stable")]
        heirs = np.arange(count)
        heirs[labels[rows]] = answers[rows]
        is_handed = heirs[labels] != labels
        return Beliefs(heirs[labels], self.confidence * np.where(is_handed, HANDED_ON, 1))


class Guesses(NamedTuple):
    choices: np.ndarray
    """Each row's likeliest labels, the best first, [N, K]. An answer comes first."""
    confidence: np.ndarray
    """The confidence in each row's first choice, [N]."""
    doubt: np.ndarray
    """How much an answer would help there, [P]."""
    covered: np.ndarray
    """How alike the nearest answer is, [P]."""


class Learner:
    """Kernel ridge regression on points that were smoothed along their graph.

    Args:
        points: Whitened unit vectors, [P, D].
        nearest: Each point's `NEIGHBORS`.
        inverse_index: Each row's point, [N].
    """

    def __init__(self, points: np.ndarray, nearest: np.ndarray, inverse_index: np.ndarray) -> None:
        self.graph = graph_of(nearest[:, :SMOOTHING_NEIGHBORS])
        self.inverse_index = inverse_index
        self.points = normalize(points + neighbor_mean(self.graph, points) / 2)
        self.firsts = np.unique(inverse_index, return_index=True)[1]
        self.coverage = Coverage(self.points, nearest)
        self._sharpness = WIDE
        self._cache: dict[int, np.ndarray] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cache": {}}

    def guess(
        self,
        answers: np.ndarray,
        count: int,
        beliefs: Beliefs | None = None,
        excluded: Sequence[tuple[int, int]] = (),
    ) -> Guesses:
        """Give each row one of `count` labels.

        Args:
            answers: Each row's label, or -1, [N].
            beliefs: These stand, but for where answers nearby contradict them. Without any, the
                answers alone decide.
            excluded: Pairs of a row and a label that it does not have.
        """
        is_answered = answers >= 0
        taught = np.full(len(self.points), -1)
        taught[self.inverse_index[is_answered]] = answers[is_answered]
        anchors = stratified_sample(taught, MOST_ANCHORS)
        sharpness = NARROW if beliefs else WIDE
        if self._sharpness != sharpness:
            self._sharpness = sharpness
            self._cache = {}
        expected = np.zeros((len(taught), count), np.float32)
        if beliefs:
            strengths = beliefs.confidence[self.firsts].clip(LEAST_BELIEF)
            expected[range(len(taught)), beliefs.labels[self.firsts]] = strengths
        targets = one_hot(taught[anchors], count).toarray() - expected[anchors]
        ridge = KernelRidge(self._gram(anchors), targets, ridge=RIDGE)
        change, covered = self._spread(anchors, ridge.weights)
        scores = expected + diffuse(self.graph, change, steps=1)

        sizes = np.bincount(taught[anchors], minlength=count).astype(np.float32)
        ranks = scores / sizes.clip(1) ** BALANCE
        # A cluster that nobody has looked at is in doubt, however sure its rows are.
        doubt = (1 - _lead(ranks[:, sizes > 0].clip(0, 1))) ** DOUBT_POWER * (taught < 0)
        members = one_hot(taught, count)
        if beliefs:
            # Far from all answers, the runners-up are the labels whose centres are nearest.
            members = one_hot(np.where(taught < 0, beliefs.labels[self.firsts], taught), count)
            ranks[range(len(ranks)), ranks.argmax(axis=1)] += 10
            ranks += self.points @ normalize(members.T @ self.points).T
        ranks[:, members.sum(axis=0) == 0] = -np.inf
        ranks[taught >= 0, taught[taught >= 0]] = np.inf
        choices = self._choices(ranks, answers, excluded)

        margins = _margins(scores, self.inverse_index, choices)
        if beliefs:
            confidence = margins.clip(0, 1)
        else:
            tests = _left_out(ridge.left_out_scores(), taught[anchors], sizes)
            confidence = chance_right(margins, *tests)
        return Guesses(choices, np.where(is_answered, 1, confidence), doubt, covered)

    def suggest(
        self, guesses: Guesses, count: int, *, is_answered: np.ndarray, is_wanted: np.ndarray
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

    def _kernel(self, anchors: np.ndarray, points: np.ndarray) -> np.ndarray:
        return kernel(self.points[anchors], points, self._sharpness)

    def _gram(self, anchors: np.ndarray) -> np.ndarray:
        """Return the kernel among the `anchors`, and renew the cache for them."""
        if len(anchors) * len(self.points) > MOST_CACHED or not len(anchors):
            self._cache = {}
            gram = self._kernel(anchors, self.points[anchors])
        else:
            new = np.setdiff1d(anchors, list(self._cache)).astype(int)
            known = self._cache | dict(zip(new, self._kernel(new, self.points), strict=True))
            self._cache = {anchor: known[anchor] for anchor in anchors.tolist()}
            gram = np.array([row[anchors] for row in self._cache.values()])
        return gram

    def _spread(self, anchors: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the regression's scores [P, L], and how alike each point's nearest anchor is."""
        scores = []
        covered = []
        for start in range(0, len(self.points), BLOCK):
            part = slice(start, start + BLOCK)
            rows = [row[part] for row in self._cache.values()]
            block = np.array(rows) if rows else self._kernel(anchors, self.points[part])
            scores.append(block.T @ weights)
            covered.append(block.max(axis=0, initial=0) ** (SHARPNESS / self._sharpness))
        return np.concatenate(scores), np.concatenate(covered)

    def _choices(
        self, ranks: np.ndarray, answers: np.ndarray, excluded: Sequence[tuple[int, int]]
    ) -> np.ndarray:
        """Order each row's labels by its point's `ranks` [P, L], and by its own answers."""
        choices = _best(ranks)[self.inverse_index]
        barred_rows, barred = np.reshape(np.array(excluded, int), (-1, 2)).T
        rows = np.union1d(barred_rows, np.flatnonzero((answers >= 0) & (choices[:, 0] != answers)))
        own = ranks[self.inverse_index[rows]].clip(-1e3, 1e3)
        is_answered = answers[rows] >= 0
        own[np.searchsorted(rows, barred_rows), barred] = -np.inf
        own[is_answered, answers[rows[is_answered]]] = np.inf
        choices[rows] = _best(own)
        return choices


def _best(ranks: np.ndarray) -> np.ndarray:
    """Return the columns of each row's highest `ranks`, in order."""
    left = ranks.clip(-1e30)
    rows = np.arange(len(ranks))
    best = np.empty((len(ranks), min(CHOICES, ranks.shape[1])), int)
    for place in range(best.shape[1]):
        best[:, place] = left.argmax(axis=1)
        left[rows, best[:, place]] = -np.inf
    return best


def _lead(ranks: np.ndarray) -> np.ndarray:
    """Return the gap between each row's two highest `ranks`. Missing ones count as 0."""
    top = np.partition(np.pad(ranks, ((0, 0), (2, 0))), -2, axis=1)
    return top[:, -1] - top[:, -2]


def _margins(scores: np.ndarray, inverse_index: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Return the lead of each row's first choice over its other ones."""
    chosen = scores[inverse_index[:, None], choices]
    return chosen[:, 0] - chosen[:, 1:].max(axis=1, initial=0)


def _left_out(
    scores: np.ndarray, labels: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each anchor's margin by its left-out `scores` [A, L], and whether it is right."""
    choices = _best(scores / sizes.clip(1) ** BALANCE)
    # Without its label, a class's only point has no class to find.
    tests = np.flatnonzero(sizes[labels] > 1)
    return _margins(scores, tests, choices[tests]), (choices[:, 0] == labels)[tests]
