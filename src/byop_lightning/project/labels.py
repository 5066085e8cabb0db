"""The one table of labels: what a person said, or else the stored guess that fits all they said.

The page, the tables, the report, the scores, the exports and `predict` are all made from it.

Axes: N images, C classes by their id.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from byop_lightning.project.store.actions import Action
from byop_lightning.project.store.catalog import Catalog
from byop_lightning.project.store.guesses import LEARNER_VERSION, Guesses
from byop_lightning.project.store.state import JUNK, State
from byop_lightning.project.store.store import Store

MOVED_CONFIDENCE = 0.6
"""The confidence in the part that a split has put an image in."""


@dataclass(kw_only=True)
class Labels:
    """Every image's label after one action. Later actions leave it alone.

    No class in its arrays is one that has been merged into another.

    Attributes:
        guessed_at: The last action up to this one that has guesses.
        believed_at: The last action whose guesses all became beliefs: the first, a choice of
            features, or one of another learner. What had been said by then is absorbed in them.
        read_guesses: Gives the guesses of an action, by its id.
    """

    action: Action
    catalog: Catalog
    state: State
    guessed_at: int
    believed_at: int
    read_guesses: Callable[[int], Guesses]

    @classmethod
    def at(cls, store: Store, action: Action) -> Self:
        line = store.history.line_to(action)
        state = store.history.state_at(action)
        guessed = [each.id for each in line if each.id in store.guessed]
        foreign = [each for each in guessed if store.guessed[each].learner != LEARNER_VERSION]
        return cls(
            action=action,
            catalog=store.catalog(line),
            state=state,
            guessed_at=guessed[-1],
            believed_at=max([state.embedded_by, *foreign]),
            read_guesses=store.guesses,
        )

    def after(self, action: Action) -> Self:
        """Return the labels after an `action` that follows ours, before any new guesses."""
        state = self.state.copy()
        action.apply(state)
        return replace(self, action=action, state=state)

    def with_guesses(self, guesses: Guesses) -> Self:
        """Return these labels with the `guesses` that their last lesson has led to."""
        lesson = self.state.taught_by
        read_earlier = self.read_guesses
        return replace(
            self,
            guessed_at=lesson,
            believed_at=max(self.believed_at, self.state.embedded_by),
            read_guesses=lambda each: guesses if each == lesson else read_earlier(each),
        )

    @property
    def is_current(self) -> bool:
        """Whether the guesses know all that has been said."""
        return self.guessed_at >= self.state.taught_by

    @cached_property
    def guesses(self) -> Guesses:
        return self.read_guesses(self.guessed_at)

    @cached_property
    def first(self) -> Guesses:
        """The guesses that the latest images or features came with."""
        return self.read_guesses(self.state.fitted_by)

    @property
    def beliefs(self) -> tuple[np.ndarray, np.ndarray]:
        """The class that the learner starts from for each image, and the confidence in it, [N]."""
        if self.guessed_at == self.believed_at:
            return self.guesses.best, self.guesses.confidence
        return self.guesses.believed, self.guesses.belief

    @cached_property
    def is_confirmed(self) -> np.ndarray:
        """Whether a person has answered for each image, [N]."""
        return self.catalog.is_among(self.state.answers)

    @cached_property
    def excluded(self) -> np.ndarray:
        """Pairs of a row and a class that it is not in."""
        barred: dict[str, list[int]] = {}
        for key, class_id in sorted(self.state.excluded):
            barred.setdefault(key, []).append(self.state.home(class_id))
        rows = np.flatnonzero(self.catalog.is_among(barred)).tolist()
        pairs = [(row, class_id) for row in rows for class_id in barred[self.catalog.keys[row]]]
        return np.array(pairs, int).reshape(-1, 2)

    def without_excluded(self, class_ids: np.ndarray) -> np.ndarray:
        """Follow each row's class [N] through its merges, and put -1 where it is ruled out."""
        homes = self.state.homes(class_ids)
        rows, barred = self.excluded.T
        homes[rows[homes[rows] == barred]] = -1
        return homes

    @cached_property
    def answer(self) -> np.ndarray:
        """The class that a person or a given label says, or -1, [N]."""
        said = self.state.homes(self.catalog.column_of(self.state.answers))
        return np.where(said >= 0, said, self.without_excluded(self.catalog.given))

    def moved_since(self, action_id: int) -> np.ndarray:
        """Return the class that a split after an action has put each image in, or -1, [N]."""
        moves = self.state.moved.items()
        return self.catalog.column_of({key: to for key, (to, when) in moves if when > action_id})

    @cached_property
    def kept(self) -> np.ndarray:
        """The class in which a person has seen each image and left it, or -1, [N]."""
        return self.without_excluded(self.catalog.column_of(self.state.kept))

    @cached_property
    def _choices(self) -> np.ndarray:
        """Each image's answer, best guess and runner-up, or -1 where ruled out, [3, N]."""
        moved = self.moved_since(self.guessed_at)
        guesses = [np.where(moved >= 0, moved, self.guesses.best), self.guesses.runner_up]
        return np.array([self.answer, *map(self.without_excluded, guesses)])

    @cached_property
    def class_ids(self) -> np.ndarray:
        """Each image's class, [N]."""
        return np.select(list(self._choices >= 0), list(self._choices), JUNK)

    @cached_property
    def closest(self) -> np.ndarray:
        """Like `class_ids`, but for junk the likeliest other class, [N]."""
        choices = [*self._choices, self.state.homes(self.first.runner_up)]
        return np.select([each > JUNK for each in choices], choices, self.first.runner_up)

    @cached_property
    def confidence(self) -> np.ndarray:
        """The probability that each image's class is right, [N]."""
        cases = [self.answer >= 0, self.moved_since(self.guessed_at) >= 0, self._choices[1] < 0]
        return np.select(cases, [1, MOVED_CONFIDENCE, 0], self.guesses.confidence)

    @cached_property
    def sources(self) -> np.ndarray:
        """Whether each label is `given`, `confirmed` or `guessed`, [N]."""
        return np.select([self.is_confirmed, self.answer < 0], ["confirmed", "guessed"], "given")

    @cached_property
    def names(self) -> dict[int, str]:
        """What each class is called."""
        return self.state.labels()

    @property
    def latest_batch(self) -> int:
        return int(self.catalog.batch.max())

    def sizes(self, rows: np.ndarray) -> np.ndarray:
        """Count the images of each class among `rows`, [C]."""
        return np.bincount(self.class_ids[rows], minlength=self.state.num_classes)

    def changed_since(self, earlier: "Labels") -> np.ndarray:
        """Return the rows whose guess has changed by itself, and not by a merge or a split."""
        before = self.without_excluded(earlier.class_ids)
        is_untouched = (self.answer < 0) & (self.moved_since(earlier.action.id) < 0) & (before >= 0)
        return np.flatnonzero(is_untouched & (self.class_ids != before))

    @property
    def suspects(self) -> list[tuple[int, int]]:
        """The rows whose given label looks wrong and is not settled, with the likelier classes."""
        return self._open_doubts(self.guesses.suspects, (self.answer >= 0) & ~self.is_confirmed)

    @property
    def doubts(self) -> list[tuple[int, int]]:
        """The answers that look wrong and were given only once, followed by the `suspects`."""
        is_open = self.is_confirmed & ~self.catalog.is_among(self.state.repeated)
        return self._open_doubts(self.guesses.slips, is_open) + self.suspects

    def _open_doubts(self, pairs: np.ndarray, is_open: np.ndarray) -> list[tuple[int, int]]:
        rows = pairs[:, 0]
        likelier = self.state.homes(pairs[:, 1])
        is_kept = is_open[rows] & (likelier >= 0) & (likelier != self.class_ids[rows])
        return list(zip(rows[is_kept].tolist(), likelier[is_kept].tolist(), strict=True))

    @cached_property
    def clusters(self) -> list[int]:
        """The clusters that hold images of the pool, in the order of their numbers."""
        filled = np.flatnonzero(self.sizes(self.catalog.pool)).tolist()
        clusters = [each for each in filled if self.state.is_cluster(each)]
        return sorted(clusters, key=lambda each: self.state.classes[each].number or 0)

    @cached_property
    def latest_clusters(self) -> list[int]:
        """The clusters that the latest batch has brought: no earlier image was in them then."""
        is_earlier = self.catalog.batch < self.latest_batch
        earlier = set(self.state.homes(np.unique(self.first.best[is_earlier])).tolist())
        sizes = self.sizes(np.flatnonzero(~is_earlier & (self.catalog.given < 0)))
        brought = set(self.state.homes(np.unique(self.first.best)).tolist()) - earlier
        is_first = self.latest_batch == 1
        return [each for each in self.clusters if sizes[each] and (is_first or each in brought)]

    @cached_property
    def unseen_clusters(self) -> list[int]:
        """Those of the `latest_clusters` that no earlier image resembles. Only they are new."""
        return [each for each in self.latest_clusters if each in (self.state.unseen or ())]
