"""A review: the history of a person's actions on a collection, with undo and redo."""

import copy

from byop_lightning.project.collection import Collection
from byop_lightning.project.labels import Guessed, Labels, labels_of
from byop_lightning.project.state import Change, Group, State
from byop_lightning.project.store import DONE, DROPPED, UNDONE, Action, Store
from byop_lightning.utils.errors import require


class Review:
    """The actions so far, and the labels that they lead to. It is for one thread at a time.

    Args:
        store: Where new actions go. None for a review that is only read.
    """

    _labels: Labels | None

    def __init__(self, images: Collection, actions: list[Action], store: Store | None) -> None:
        self.images = images
        self.actions = actions
        self.store = store
        self.guessed = Guessed.by_run(images)
        self._replay()

    @classmethod
    def starting(cls, images: Collection, start: Change) -> "Review":
        return cls(images, [Action(1, DONE, "Start", start)], None)

    @classmethod
    def stored_in(cls, store: Store) -> "Review":
        review = cls(store.collection(), store.actions(), store)
        arrays = store.load("guessed")
        if arrays:
            review.guessed = Guessed(**arrays)
        return review

    @property
    def labels(self) -> Labels:
        if self._labels is None:
            frozen = State(**{name: copy.copy(each) for name, each in vars(self.state).items()})
            is_stale = self.is_untouched and self.needs_refit
            guessed = Guessed.by_run(self.images) if is_stale else self.guessed
            self._labels = labels_of(self.images, frozen, guessed, self.done[-1].id)
        return self._labels

    @property
    def done(self) -> list[Action]:
        return [each for each in self.actions if each.status == DONE]

    @property
    def undone(self) -> list[Action]:
        return [each for each in self.actions if each.status == UNDONE]

    @property
    def is_untouched(self) -> bool:
        """Whether nobody has said anything, so that the labels are the run's own."""
        return len(self.done) == 1 and not (self.state.answers or self.state.excluded)

    @property
    def needs_refit(self) -> bool:
        return int(self.guessed.serial) != self.done[-1].id

    def take(self, guessed: Guessed) -> None:
        """Use the outcome of a refit."""
        self.guessed = guessed
        self._labels = None

    def do(self, summary: str, change: Change) -> None:
        assert self.store
        action = self.store.add(summary, change)
        self.actions = [
            a._replace(status=DROPPED) if a.status == UNDONE else a for a in self.actions
        ]
        self.actions.append(action)
        self.state.apply(change)
        self._labels = None

    def undo(self, action_id: int) -> None:
        """Take back the last action, if it is the one that the person has in mind."""
        self._set(self.done[1:][-1:], action_id, UNDONE)

    def redo(self, action_id: int) -> None:
        self._set(self.undone[:1], action_id, DONE)

    def new_group(self, name: str | None, change: Change) -> int:
        """Add a cluster to `change`, with an id and a number that no other has ever had."""
        changes = [*(each.change for each in self.actions), change]
        made = [entry for each in changes for entry in each.get("groups", ())]
        number = max((entry[2] for entry in made if entry[2] is not None), default=-1) + 1
        group = max((entry[0] for entry in made), default=0) + 1
        change.setdefault("groups", []).append([group, *Group(name, number)])
        return group

    def _set(self, due: list[Action], action_id: int, status: str) -> None:
        assert self.store
        require(
            [each.id for each in due] == [action_id],
            "Another tab has acted since. Look at what it did, and then try again.",
        )
        self.store.set_status(due[0], status)
        self.actions[self.actions.index(due[0])] = due[0]._replace(status=status)
        self._replay()

    def _replay(self) -> None:
        self.state = State()
        self._labels = None
        for action in self.done:
            self.state.apply(action.change)
