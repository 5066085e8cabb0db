"""The one table of labels: what a person said, or else the latest guess that fits all they said.

The page, the tables, the report, the scores, the exports and `predict` are all made from it.

Axes: N images, K choices, G groups by their id.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from byop_lightning.project.catalog import JUNK, Catalog, FirstGuesses
from byop_lightning.project.state import State

MOVED_CONFIDENCE = 0.6
"""The confidence in the part that a split has put an image in."""


class Refit(NamedTuple):
    """The guesses of a refit. Actions may have followed it."""

    action_id: np.ndarray
    """The last action that it knew of."""
    belief: np.ndarray
    """The group that it started from for each image, [N]."""
    choices: np.ndarray
    """Each image's likeliest groups, the best first, [N, K]."""
    confidence: np.ndarray
    """The confidence in the first of those, [N]."""
    questions: np.ndarray
    """The rows that are most worth asking about."""
    slips: np.ndarray = np.zeros((0, 2), int)
    """Pairs of a row whose answer the others contradict and its likelier group, the worst first."""

    @classmethod
    def before_any(cls, first: FirstGuesses) -> Self:
        """Stand in for a refit, while there has been none."""
        return cls(
            action_id=np.array(0),
            belief=first.group,
            choices=np.c_[first.group, first.closest],
            confidence=first.confidence,
            questions=np.zeros(0, int),
        )


@dataclass(kw_only=True)
class Labels:
    """Every image's label at one moment. Later actions leave it alone.

    No group in its arrays is one that has been merged into another.

    Attributes:
        action_id: The last action that counts here.
        answer: The group that a person or a given label says, or -1, [N].
        is_confirmed: Whether that is a person's answer, [N].
        excluded: Pairs of a row and a group that it is not in.
        belief: The group that the first guess or a split chose, [N].
        belief_confidence: The probability that the belief is right, [N].
        choices: The likeliest groups, the best first, or -1 for one that is ruled out, [N, K].
        confidence: The confidence in each image's label, [N].
    """

    catalog: Catalog
    first: FirstGuesses
    state: State
    action_id: int
    answer: np.ndarray
    is_confirmed: np.ndarray
    excluded: np.ndarray
    belief: np.ndarray
    belief_confidence: np.ndarray
    choices: np.ndarray
    confidence: np.ndarray

    @cached_property
    def group(self) -> np.ndarray:
        """Each image's group, [N]."""
        return _first_allowed(self.choices, self.choices >= 0, otherwise=JUNK)

    @cached_property
    def closest(self) -> np.ndarray:
        """Like `group`, but for junk the likeliest other group, [N]."""
        homes = self.state.homes(self.state.num_groups)[self.first.closest]
        fallback = np.where(homes > JUNK, homes, self.first.closest)
        return _first_allowed(self.choices, self.choices > JUNK, otherwise=fallback)

    @cached_property
    def sources(self) -> np.ndarray:
        """Whether each label is `given`, `confirmed` or `guessed`, [N]."""
        return np.select([self.is_confirmed, self.answer < 0], ["confirmed", "guessed"], "given")

    @cached_property
    def names(self) -> dict[int, str]:
        """What each group is called."""
        return self.state.labels()

    @property
    def latest_batch(self) -> int:
        return int(self.catalog.batch.max())

    def is_among(self, keys: Collection[str]) -> np.ndarray:
        """Mark the rows that have one of these `keys`, [N]."""
        if not keys:
            return np.zeros(len(self.catalog), bool)
        return np.array([key in keys for key in self.catalog.keys])

    def sizes(self, rows: np.ndarray) -> np.ndarray:
        """Count the images of each group among `rows`, [G]."""
        return np.bincount(self.group[rows], minlength=self.state.num_groups)

    def changed_since(self, earlier: "Labels") -> np.ndarray:
        """Return the rows whose guess has changed by itself, and not by a merge or a split."""
        homes = self.state.homes(max(self.state.num_groups, earlier.state.num_groups))
        is_untouched = (self.answer < 0) & (self.belief == homes[earlier.belief])
        rows, barred = self.excluded.T
        is_untouched[rows[homes[earlier.group[rows]] == barred]] = False
        return np.flatnonzero(is_untouched & (self.group != homes[earlier.group]))

    @property
    def suspects(self) -> list[tuple[int, int]]:
        """The rows whose given label looks wrong and is not settled, with their likelier groups."""
        pairs = [(row, self.state.home(group)) for row, group in self.first.suspects.tolist()]
        return [
            (row, likelier)
            for row, likelier in pairs
            if self.sources[row] == "given" and self.group[row] != likelier
        ]

    @cached_property
    def clusters(self) -> list[int]:
        """The clusters that hold images of the pool, in the order of their numbers."""
        filled = np.flatnonzero(self.sizes(self.catalog.pool)).tolist()
        clusters = [group for group in filled if self.state.is_cluster(group)]
        return sorted(clusters, key=lambda group: self.state.groups[group].number or 0)

    @cached_property
    def new_clusters(self) -> list[int]:
        """The clusters that the latest batch has brought: no earlier image was in them then."""
        is_earlier = self.catalog.batch < self.latest_batch
        earlier = {self.state.home(x) for x in np.unique(self.first.group[is_earlier]).tolist()}
        sizes = self.sizes(np.flatnonzero(~is_earlier & (self.catalog.given < 0)))
        return [group for group in self.clusters if sizes[group] and group not in earlier]


def labels_of(
    catalog: Catalog, first: FirstGuesses, state: State, refit: Refit, action_id: int
) -> Labels:
    """Lay a person's answers over the guesses of a `refit`, which may not know of all of them."""
    homes = state.homes(max(state.num_groups, refit.choices.max() + 1, refit.belief.max() + 1))

    def column(group_by_key: dict[str, int]) -> np.ndarray:
        return homes[[group_by_key.get(key, -1) for key in catalog.keys]]

    said = column(state.answers)
    moved = column(state.moved)
    belief = np.where(moved >= 0, moved, homes[first.group])
    belief_confidence = np.where(moved >= 0, MOVED_CONFIDENCE, first.confidence)

    excluded = _excluded_rows(catalog, state)
    excluded_rows, excluded_groups = excluded.T
    answer = homes[catalog.given]
    answer[excluded_rows[answer[excluded_rows] == excluded_groups]] = -1
    answer = np.where(said >= 0, said, answer)

    # A split, or the undoing of a merge, outdates the guesses for its rows.
    is_outdated = homes[refit.belief] != belief
    choices = np.c_[np.where(is_outdated[:, None], -1, homes[refit.choices]), belief]
    pair_codes = np.arange(len(catalog))[:, None] * len(homes) + choices
    is_barred = np.isin(pair_codes, excluded_rows * len(homes) + excluded_groups)
    choices[is_barred & (choices >= 0)] = -1
    confidence = np.select(
        [answer >= 0, is_outdated, choices[:, 0] < 0], [1, belief_confidence, 0], refit.confidence
    )
    return Labels(
        catalog=catalog,
        first=first,
        state=state,
        action_id=action_id,
        answer=answer,
        is_confirmed=said >= 0,
        excluded=excluded,
        belief=belief,
        belief_confidence=belief_confidence,
        choices=np.c_[answer, choices],
        confidence=confidence,
    )


def _excluded_rows(catalog: Catalog, state: State) -> np.ndarray:
    barred: dict[str, list[int]] = {}
    for key, group in sorted(state.excluded):
        barred.setdefault(key, []).append(state.home(group))
    pairs = [(row, group) for row, key in enumerate(catalog.keys) for group in barred.get(key, ())]
    return np.array(pairs, int).reshape(-1, 2)


def _first_allowed(
    choices: np.ndarray, is_allowed: np.ndarray, otherwise: int | np.ndarray
) -> np.ndarray:
    first = choices[np.arange(len(choices)), is_allowed.argmax(axis=1)]
    return np.where(is_allowed.any(axis=1), first, otherwise)
