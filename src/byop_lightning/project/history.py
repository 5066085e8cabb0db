"""The actions on a project in their order, with undo and redo."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple, Self

from byop_lightning.project.catalog import JUNK
from byop_lightning.project.state import Change, State, brings_first_guesses
from byop_lightning.project.store import DONE, DROPPED, UNDONE, Action, Store
from byop_lightning.utils.labels import JUNK_LABEL, cluster_label, free_cluster_numbers


class Step(NamedTuple):
    """An action that has not been taken yet."""

    summary: str
    change: Change


class History:
    """The actions so far, and the state that they lead to.

    Attributes:
        store: Where each change goes before it counts. With None, the history is in memory only.
    """

    def __init__(self, actions: Sequence[Action], store: Store | None = None) -> None:
        self.actions = list(actions)
        self.store = store
        self._replay()

    @classmethod
    def of_steps(cls, steps: Sequence[Step]) -> Self:
        history = cls([])
        for step in steps:
            history.do(step)
        return history

    @property
    def done(self) -> list[Action]:
        return [action for action in self.actions if action.status == DONE]

    @property
    def next_to_undo(self) -> Action | None:
        done = self.done
        return done[-1] if len(done) > 1 else None

    @property
    def next_to_redo(self) -> Action | None:
        return next((action for action in self.actions if action.status == UNDONE), None)

    @property
    def latest_batch(self) -> Action:
        """The action that brought in the latest images or features, which may be the start."""
        done = self.done
        return next((x for x in reversed(done) if brings_first_guesses(x.change)), done[0])

    @property
    def holds_work(self) -> bool:
        """Whether a person has ever said anything, here or in a run that this one goes on from."""
        start, *later = self.actions
        is_carried = any(start.change.get(key) for key in ("answers", "excluded", "merged"))
        has_names = any(name and number is not None for _, name, number in start.change["groups"])
        return is_carried or has_names or any("batch" not in action.change for action in later)

    def every_answer(self) -> dict[str, set[int]]:
        """Return the groups that each image was ever put in, by any action, undone ones too."""
        groups: dict[str, set[int]] = {}
        for action in self.actions:
            for key, group in action.change.get("answers", ()):
                groups.setdefault(key, set()).add(self.state.home(group))
        return groups

    def every_name(self) -> dict[str, set[int]]:
        """Return the groups that each label has ever meant, by any action, undone ones too."""
        groups = {JUNK_LABEL: {JUNK}}
        for action in self.actions:
            for group, name, number in action.change.get("groups", ()):
                label = name or cluster_label(number)
                groups.setdefault(label, set()).add(self.state.home(group))
        return groups

    def do(self, step: Step) -> None:
        time = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")
        number = self.actions[-1].id + 1 if self.actions else 1
        action = Action(number, DONE, step.summary, step.change, time)
        if self.store:
            self.store.add(action)
        self.actions = [
            x._replace(status=DROPPED) if x.status == UNDONE else x for x in self.actions
        ]
        self.actions.append(action)
        self.state.apply(step.change)

    def set_status(self, action: Action, status: str) -> None:
        """Undo or redo `action`."""
        changed = action._replace(status=status)
        if self.store:
            self.store.set_status(changed)
        self.actions = [changed if each.id == action.id else each for each in self.actions]
        self._replay()

    def new_group(self, name: str | None, change: Change, is_cluster: bool = True) -> int:
        """Add a group to `change`, with an id and a number that no other has ever had."""
        changes = [*(action.change for action in self.actions), change]
        made = [entry for each in changes for entry in each.get("groups", ())]
        group = max((group for group, _, _ in made), default=0) + 1
        highest = max((number for _, _, number in made if number is not None), default=-1)
        numbers = free_cluster_numbers([name for _, name, _ in made], start=highest + 1)
        change.setdefault("groups", []).append([group, name, next(numbers) if is_cluster else None])
        return group

    def _replay(self) -> None:
        self.state = State()
        for action in self.done:
            self.state.apply(action.change)
