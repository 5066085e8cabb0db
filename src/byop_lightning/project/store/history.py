"""The actions on a project. They form a tree, and undo and redo move its `head`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from byop_lightning.project.store.changes import AddImages, Change, EditImages
from byop_lightning.project.store.state import State

Kind = TypeVar("Kind", bound=Change)


class Action(NamedTuple):
    """One step of a project's history. The first is its start, and cannot be undone."""

    id: int
    parent: int | None
    revision: str
    """A hash of this action and all before it, by which a table says when it was written."""
    summary: str
    time: str
    changes: Sequence[Change]

    def apply(self, state: State) -> None:
        state.action_id = self.id
        for change in self.changes:
            change.apply(state)
            if change.teaches:
                state.taught_by = self.id


class History:
    """The actions at one moment.

    Args:
        actions: All that were ever taken, by their ids.
        head: The last action that counts.
        tip: The last action that redoing can reach.
    """

    def __init__(self, actions: dict[int, Action], head: int, tip: int) -> None:
        self.actions = actions
        self.head = actions[head]
        self.tip = actions[tip]

    def line_to(self, action: Action) -> list[Action]:
        """List the actions from the start up to `action`."""
        line = [action]
        while line[-1].parent is not None:
            line.append(self.actions[line[-1].parent])
        return line[::-1]

    @cached_property
    def done(self) -> list[Action]:
        return self.line_to(self.head)

    @property
    def next_to_undo(self) -> Action | None:
        return None if self.head.parent is None else self.head

    @cached_property
    def next_to_redo(self) -> Action | None:
        return next(iter(self.line_to(self.tip)[len(self.done) :]), None)

    @property
    def holds_work(self) -> bool:
        """Whether a person has ever said anything, beyond what their own files say."""
        return any(
            not any(isinstance(change, AddImages | EditImages) for change in action.changes)
            for action in self.actions.values()
        )

    def state_at(self, action: Action) -> State:
        state = State()
        for each in self.line_to(action):
            each.apply(state)
        return state

    def at_revision(self, revision: str) -> Action | None:
        return next((each for each in self.actions.values() if each.revision == revision), None)


def changes_in(actions: Iterable[Action], kind: type[Kind]) -> Iterator[Kind]:
    """Yield the changes of one `kind` in their order."""
    return (change for action in actions for change in action.changes if isinstance(change, kind))
