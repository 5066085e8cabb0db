"""Each image's label: what a person said, or else the latest guess that fits all that they said.

Axes: N images, K choices.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from byop_lightning.project.collection import JUNK, Collection
from byop_lightning.project.state import State

MOVED_CONFIDENCE = 0.6


class Guessed(NamedTuple):
    """The outcome of a refit. Actions may have followed it."""

    serial: np.ndarray
    """The id of the last action that it knew."""
    belief: np.ndarray
    """What it started from, [N]."""
    choices: np.ndarray
    """[N, K]."""
    confidence: np.ndarray
    questions: np.ndarray

    @classmethod
    def by_run(cls, images: Collection) -> "Guessed":
        choices = np.c_[images.belief, images.closest]
        return cls(np.array(0), images.belief, choices, images.confidence, np.zeros(0, int))


@dataclass
class Labels:
    """A snapshot, which later actions leave alone. Every group in it is one that is not merged.

    Attributes:
        answer: The group that a person or a given label says, or -1, [N].
        is_confirmed: Whether that is from the review, [N].
        is_asked: Whether it is from a suggested question, [N].
        excluded: Pairs of a row and a group that it is not in.
        belief: The group that the run or a split chose, [N].
        strength: The confidence in that, [N].
        choices: The likeliest groups, best first, or -1 for one that is ruled out, [N, K].
    """

    serial: int
    state: State
    answer: np.ndarray
    is_confirmed: np.ndarray
    is_asked: np.ndarray
    excluded: np.ndarray
    belief: np.ndarray
    strength: np.ndarray
    choices: np.ndarray
    confidence: np.ndarray

    @cached_property
    def group(self) -> np.ndarray:
        return _first(self.choices, self.choices >= 0, JUNK)

    @cached_property
    def closest(self) -> np.ndarray:
        """Like `group`, but for junk the likeliest other one. It is `JUNK` if there is none."""
        others = self.group[self.group != JUNK]
        return _first(self.choices, self.choices > JUNK, others[0] if len(others) else JUNK)

    @cached_property
    def sources(self) -> np.ndarray:
        is_guessed = self.answer < 0
        return np.select([self.is_confirmed, is_guessed], ["confirmed", "guessed"], "given")

    @property
    def count(self) -> int:
        """One more than the highest id."""
        return max(self.state.groups) + 1


def labels_of(images: Collection, state: State, guessed: Guessed, serial: int) -> Labels:
    homes = state.homes(max(*state.groups, guessed.choices.max(), guessed.belief.max()) + 1)

    def column(entries: dict[str, int]) -> np.ndarray:
        return homes[[entries.get(key, -1) for key in images.keys]]

    said = column(state.answers)
    moved = column(state.moved)
    belief = np.where(moved >= 0, moved, homes[images.belief])
    strength = np.where(moved >= 0, MOVED_CONFIDENCE, images.confidence)
    excluded = _excluded_rows(images, state)
    answer = homes[images.given]
    answer[excluded[answer[excluded[:, 0]] == excluded[:, 1], 0]] = -1
    answer = np.where(said >= 0, said, answer)

    # A split, or the undoing of a merge, outdates the guesses for its rows.
    is_outdated = homes[guessed.belief] != belief
    guesses = np.where(is_outdated[:, None], -1, homes[guessed.choices])
    choices = np.c_[guesses, belief]
    barred = excluded[:, 0] * len(homes) + excluded[:, 1]
    choices[
        np.isin(np.arange(len(images))[:, None] * len(homes) + choices, barred) & (choices >= 0)
    ] = -1
    confidence = np.select(
        [answer >= 0, is_outdated, choices[:, 0] < 0], [1, strength, 0], guessed.confidence
    )
    is_asked = np.array([key in state.asked for key in images.keys])
    return Labels(
        serial,
        state,
        answer,
        said >= 0,
        is_asked,
        excluded,
        belief,
        strength,
        np.c_[answer, choices],
        confidence,
    )


def _excluded_rows(images: Collection, state: State) -> np.ndarray:
    barred: dict[str, list[int]] = {}
    for key, group in state.excluded:
        barred.setdefault(key, []).append(state.home(group))
    pairs = [(row, each) for row, key in enumerate(images.keys) for each in barred.get(key, ())]
    return np.array(pairs, int).reshape(-1, 2)


def _first(choices: np.ndarray, is_allowed: np.ndarray, otherwise: int) -> np.ndarray:
    first = choices[range(len(choices)), is_allowed.argmax(axis=1)]
    return np.where(is_allowed.any(axis=1), first, otherwise)
