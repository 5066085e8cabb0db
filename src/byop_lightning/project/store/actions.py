"""A project's actions: the kinds of change that one is made of, and the history that they form.

The database holds each change under its class's name, with its fields. To rename one is a new
format.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

from byop_lightning.io.own_columns import OwnColumns
from byop_lightning.project.store.catalog import Catalog
from byop_lightning.project.store.state import ClassName, Sample, State


class Change:
    """The base of all changes.

    Attributes:
        teaches: Whether the other images are guessed again after such a change.
    """

    KINDS: ClassVar[dict[str, type["Change"]]] = {}
    teaches: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.KINDS[cls.__name__] = cls

    def apply(self, state: State) -> None:
        """Change `state`, whose `action_id` is already that of this change's action."""


@dataclass
class Name(Change):
    """Make a class, or give it another name."""

    class_id: int
    name: str | None
    number: int | None

    def apply(self, state: State) -> None:
        before = state.classes.get(self.class_id)
        if before is None and self.name is not None and self.number is None:
            state.given_names.setdefault(self.name, self.class_id)
        if self.name is not None:
            state.former_names[self.name] = self.class_id
        if before and before.name is None:  # A named cluster is no longer handed to an answer.
            state.taught_by = state.action_id
        state.classes[self.class_id] = ClassName(self.name, self.number)


@dataclass
class Merge(Change):
    class_id: int
    into: int
    teaches = True

    def apply(self, state: State) -> None:
        state.merged[self.class_id] = self.into


@dataclass
class KeepApart(Change):
    first: int
    second: int

    def apply(self, state: State) -> None:
        state.apart.add((self.first, self.second))


@dataclass
class Move(Change):
    """Put images into the parts of a split."""

    classes: dict[str, int]
    teaches = True

    def apply(self, state: State) -> None:
        for key, class_id in self.classes.items():
            state.moved[key] = (class_id, state.action_id)
            state.kept.pop(key, None)
            if key in state.vouched and state.home(state.vouched[key]) != class_id:
                del state.vouched[key]


@dataclass
class Divide(Change):
    """Hold the images that this action moves apart, in the classes `parts`."""

    parts: list[int]

    def apply(self, state: State) -> None:
        state.splits[state.action_id] = self.parts


@dataclass
class Keep(Change):
    """Hold images in the classes in which a person has seen them. They remain guesses."""

    classes: dict[str, int]
    teaches = True

    def apply(self, state: State) -> None:
        state.kept.update(self.classes)
        state.said_in.update(dict.fromkeys(self.classes, state.action_id))


@dataclass
class Vouch(Change):
    """Take the typical images of a cluster as evidence for the name that it is given."""

    classes: dict[str, int]
    teaches = True

    def apply(self, state: State) -> None:
        state.vouched.update(self.classes)
        state.said_in.update(dict.fromkeys(self.classes, state.action_id))


@dataclass
class Answer(Change):
    """Give images their classes. The other fields are about some of their keys, as in `State`."""

    classes: dict[str, int]
    asked: list[str] = field(default_factory=list)
    ticked: list[str] = field(default_factory=list)
    repeated: list[str] = field(default_factory=list)
    offered: dict[str, list[int]] = field(default_factory=dict)
    teaches = True

    def apply(self, state: State) -> None:
        for key, class_id in self.classes.items():
            state.answers[key] = class_id
            state.said_in[key] = state.action_id
            state.ticked.discard(key)
            state.repeated.discard(key)
            state.offered.pop(key, None)
        state.asked.update(self.asked)
        state.ticked.update(self.ticked)
        state.repeated.update(self.repeated)
        state.offered.update(self.offered)


@dataclass
class Reject(Change):
    """Say that images are not in classes, in `pairs` of a key and a class."""

    pairs: list[tuple[str, int]]
    teaches = True

    def apply(self, state: State) -> None:
        for key, class_id in self.pairs:
            state.excluded.add((key, class_id))
            if state.answer_of(key) == class_id:
                del state.answers[key]


@dataclass
class Allow(Change):
    """Take rejections back."""

    pairs: list[tuple[str, int]]
    teaches = True

    def apply(self, state: State) -> None:
        state.excluded.difference_update(map(tuple, self.pairs))


@dataclass
class Skip(Change):
    keys: list[str]

    def apply(self, state: State) -> None:
        state.skipped.update(self.keys)


@dataclass
class Question(Change):
    """Note the image that the page asked about, so that an undo can show it again."""

    number: int


@dataclass
class StartCheck(Change):
    sample: Sample

    def apply(self, state: State) -> None:
        state.checks.append((Sample(*self.sample), frozenset()))


@dataclass
class Check(Change):
    """Count the answers to some images for the latest check that has sampled them."""

    numbers: list[int]

    def apply(self, state: State) -> None:
        place = state.check_with(self.numbers)
        if place is not None:
            sample, checked = state.checks[place]
            state.checks[place] = (sample, checked.union(self.numbers))


@dataclass
class Join(Change):
    """Note up to which time the actions of another copy of the project have been taken in."""

    time: str


@dataclass
class AddImages(Change):
    """Add a batch. The store holds its images, features and first guesses under the action.

    Attributes:
        unseen: Those of its new clusters that no earlier image resembles.
    """

    batch: int
    unseen: list[int] | None = None
    teaches = True

    def apply(self, state: State) -> None:
        state.fitted_by = state.action_id
        state.unseen = self.unseen


@dataclass
class ChooseFeatures(Change):
    """Give all images the model's output `name` as their features, with new first guesses."""

    name: str
    teaches = True

    def apply(self, state: State) -> None:
        state.fitted_by = state.action_id
        state.embedded_by = state.action_id
        state.features = self.name
        state.kept = {}


@dataclass
class EditImages(Change):
    """Correct what the catalogue says about some images. An empty text changes nothing.

    Attributes:
        columns: The fields of an `OwnColumns`, with a row for each of the `numbers`.
        facts: Such a column for any of the catalogue's `ids`, `truth`, `listed_groups` and
            `saved_as`.
    """

    numbers: list[int]
    columns: dict[str, Any]
    facts: dict[str, list[str]]

    def edit(self, catalog: Catalog) -> None:
        rows = catalog.rows_of(self.numbers)
        catalog.columns.fill(rows, OwnColumns(**self.columns), replaces=True)
        catalog.columns.grouped_by = self.columns["grouped_by"]
        for name, values in self.facts.items():
            column = getattr(catalog, name)
            for row, value in zip(rows, values, strict=True):
                column[row] = value or column[row]


@dataclass
class Configure(Change):
    """Change some fields of the project's `Settings`."""

    values: dict[str, Any]

    def apply(self, state: State) -> None:
        state.settings.update(self.values)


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

    def has(self, kinds: Any) -> bool:
        """Whether any of its changes is of these `kinds`."""
        return any(isinstance(change, kinds) for change in self.changes)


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
    def undone(self) -> list[Action]:
        """The actions that redoing would take again, in order."""
        return self.line_to(self.tip)[len(self.done) :]

    @property
    def next_to_redo(self) -> Action | None:
        return next(iter(self.undone), None)

    @property
    def holds_work(self) -> bool:
        """Whether a person has ever said anything, beyond what their own files say."""
        return not all(action.has(AddImages | EditImages) for action in self.actions.values())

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
