"""What a person can do. Each function checks one step, and adds its changes to a `Draft`."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from byop_lightning.project.answers.beliefs import heirs_of
from byop_lightning.project.estimates.breakdown import Breakdown, in_words
from byop_lightning.project.labels import Labels
from byop_lightning.project.store import actions
from byop_lightning.project.store.actions import Answer, changes_in
from byop_lightning.project.store.state import JUNK, Sample
from byop_lightning.project.store.store import Store
from byop_lightning.utils.errors import require
from byop_lightning.utils.labels import CLUSTER_LABEL, free_cluster_numbers, is_missing
from byop_lightning.utils.text import counted, normal_name

Target = int | str
"""A class's id, or a label. A label that no class has makes a new one."""

MAX_NAME_LENGTH = 200
MAX_CHECK_SIZE = 2000
PAGE = 40
"""The number of images on one page."""
NUM_VOUCHED = 4
"""The number of images that a name vouches for. More would outweigh the answers that follow."""


class Draft:
    """An action that is being put together, on top of `labels`. Without changes it is none.

    Attributes:
        new_names: The classes that its targets have made, by their ids.
        offers: The classes that the page offered, if this answers one of its questions.
    """

    def __init__(self, store: Store, labels: Labels) -> None:
        self.store = store
        self.labels = labels
        self.state = labels.state
        self.summary = ""
        self.changes: list[actions.Change] = []
        self.new_names: dict[int, str] = {}
        self.offers: Sequence[int] = ()
        self._found: dict[str, int] = {}

    def new_class(self, name: str | None, is_cluster: bool = True) -> int:
        """Make a class, with an id and a number that no other has had, even in an undone action."""
        made = list(changes_in(self.store.history.actions.values(), actions.Name))
        made += [each for each in self.changes if isinstance(each, actions.Name)]
        class_id = max((each.class_id for each in made), default=JUNK) + 1
        highest = max((each.number for each in made if each.number is not None), default=-1)
        numbers = free_cluster_numbers([each.name for each in made], start=highest + 1)
        self.changes.append(actions.Name(class_id, name, next(numbers) if is_cluster else None))
        return class_id

    def class_of(self, target: Target) -> int:
        if not isinstance(target, str):
            require(
                target in self.state.classes, "That cluster is gone, since its making was undone."
            )
            return self.state.home(target)
        if target not in self._found:
            text = _checked_name(target)
            class_id = self.state.find(text)
            if class_id is None:
                class_id = self._named(text)
            elif self.is_gone(class_id) and not CLUSTER_LABEL.fullmatch(text):
                self.changes.append(
                    actions.Name(class_id, text, self.state.classes[class_id].number)
                )
            self._found[target] = class_id
        return self._found[target]

    def is_gone(self, class_id: int) -> bool:
        """Whether a named class has lost all its images, so that its name is free again."""
        has_name = class_id != JUNK and self.state.classes[class_id].name is not None
        return has_name and class_id not in self.labels.class_ids

    def heir_of(self, target: Target) -> int:
        """Follow a cluster to the class that a question has named it as, so that the name stays."""
        class_id = self.class_of(target)
        if class_id in self.new_names or self.state.classes[class_id].name is not None:
            return class_id
        return int(self._heirs[class_id])

    @cached_property
    def _heirs(self) -> np.ndarray:
        return heirs_of(self.labels)

    def _named(self, text: str) -> int:
        for class_id, name in self.new_names.items():
            if name.casefold() == text.casefold():
                return class_id
        class_id = self.new_class(_new_name(text))
        self.new_names[class_id] = text
        return class_id

    def existing(self, target: Target) -> int:
        class_id = self.class_of(target)
        require(class_id not in self.new_names, f"There is no class or cluster {target!r}.")
        return class_id

    def label_of(self, class_id: int) -> str:
        return self.new_names.get(class_id) or self.labels.names[class_id]

    def by_key(self, by_row: Mapping[int, int]) -> dict[str, int]:
        """Turn rows into keys. Exact copies share a key, and so must have one class."""
        catalog = self.labels.catalog
        first_rows: dict[str, int] = {}
        for row, class_id in by_row.items():
            first = first_rows.setdefault(catalog.keys[row], row)
            require(
                by_row[first] == class_id,
                f"{catalog.ids[first]} and {catalog.ids[row]} are the same image, and cannot have "
                "two labels.",
            )
        return {key: by_row[row] for key, row in first_rows.items()}

    def add_answers(
        self,
        accepted: Mapping[str, int],
        rejected: Sequence[tuple[str, int]] = (),
        *,
        asked: Sequence[str] = (),
        ticked: Sequence[str] = (),
    ) -> None:
        """Say which class each `accepted` key is in. Every route to an answer ends here.

        Args:
            rejected: Pairs of a key and a class that it is not in.
            asked: The keys that stand for others, beside those that were ever suggested.
            ticked: The keys that were only left ticked, among many on a page.
        """
        if rejected:
            self.changes.append(actions.Reject(list(rejected)))
        if not accepted:
            return
        rows = self.labels.catalog.row_of_key
        repeated = {key for key in accepted if self.labels.answer[rows[key]] == accepted[key]}
        is_ticked = set(ticked)
        questions = sorted(accepted.keys() & {*asked, *self.store.asked()})
        first_answers = [key for key in questions if self.labels.answer[rows[key]] < 0]
        answer = actions.Answer(
            classes=dict(accepted),
            asked=questions,
            ticked=sorted(is_ticked - repeated),
            repeated=sorted(repeated),
            offered={key: self._offers(rows[key]) for key in first_answers if key not in is_ticked},
        )
        self.changes.append(answer)

    def _offers(self, row: int) -> list[int]:
        """Return the classes on the page's keys, or else the two that it would have begun with."""
        likeliest = [self.labels.class_ids[row], self.labels.guesses.runner_up[row]]
        offers = self.offers or likeliest
        return [int(each) for each in offers if each in self.state.classes]


def answer(
    draft: Draft,
    accepted: Mapping[int, Target],
    rejected: Mapping[int, Target],
    *,
    are_questions: bool = False,
    are_ticks: bool = False,
) -> None:
    """Say which class each `accepted` row is in, and which each `rejected` row is not in."""
    require(accepted or rejected, "Choose some images first.")
    answers = draft.by_key({row: draft.heir_of(target) for row, target in accepted.items()})
    rejections = draft.by_key({row: draft.existing(target) for row, target in rejected.items()})
    draft.add_answers(
        answers,
        list(rejections.items()),
        asked=list(answers) if are_questions else [],
        ticked=list(answers) if are_ticks else [],
    )

    def described(count: int, classes: set[int], prefix: str) -> str:
        what = (
            draft.label_of(*classes) if len(classes) == 1 else counted(len(classes), "class", "es")
        )
        return f"{counted(count, 'image')} as {prefix}{what}"

    parts = [(accepted, answers, ""), (rejected, rejections, "not ")]
    words = [
        described(len(rows), set(said.values()), prefix) for rows, said, prefix in parts if rows
    ]
    draft.summary = f"Mark {', and '.join(words)}"


def keep(draft: Draft, seen: Mapping[int, int]) -> None:
    """Hold the rows that a person has `seen` and left alone in the classes that they were in."""
    labels = draft.labels
    answered = {key for each in draft.changes if isinstance(each, Answer) for key in each.classes}
    classes = {
        labels.catalog.keys[row]: draft.class_of(class_id)
        for row, class_id in seen.items()
        if labels.answer[row] < 0 and class_id != JUNK and labels.catalog.keys[row] not in answered
    }
    if classes:
        draft.changes.append(actions.Keep(classes))


def skip(draft: Draft, rows: Sequence[int]) -> None:
    """Set some questions aside for good."""
    require(rows, "Choose some images first.")
    draft.changes.append(actions.Skip([draft.labels.catalog.keys[row] for row in rows]))
    draft.summary = f"Skip {counted(len(rows), 'question')}"


def name(draft: Draft, class_id: int, text: str, shown: Sequence[int] = ()) -> None:
    """Name a class. If another goes by that name, the two are merged.

    Args:
        shown: The class's rows that the person saw, from the most typical.
    """
    class_id = draft.class_of(class_id)
    text = _checked_name(text)
    require(class_id != JUNK, "The junk cannot be named. Move its images to a class.")
    other = draft.state.find(text)
    if other is not None and other != class_id:
        if not draft.is_gone(other):
            merge(draft, class_id, into=other, shown=shown)
            return
        draft.changes.append(actions.Merge(other, class_id))
    before = draft.state.classes[class_id]
    draft.changes.append(actions.Name(class_id, _new_name(text), before.number))
    if before.name is None:
        _vouch(draft, shown, class_id)
        draft.summary = f"Name {draft.label_of(class_id)} as {text}"
    else:
        draft.summary = f"Rename {draft.label_of(class_id)} to {text}"


def merge(draft: Draft, class_id: int, into: int, shown: Sequence[int] = ()) -> None:
    """Put all of a class into another, whose name and number it takes.

    Args:
        shown: The rows of the first class that the person saw, from the most typical.
    """
    class_id = draft.class_of(class_id)
    into = draft.class_of(into)
    state = draft.state
    require(class_id not in (into, JUNK), "These cannot be merged: they are one already, or junk.")
    own = state.classes[class_id]
    other = state.classes[into]
    if own.name and not other.name:
        draft.changes.append(actions.Name(into, own.name, other.number))
    draft.changes.append(actions.Merge(class_id, into))
    if other.name and not own.name:
        _vouch(draft, shown, into)
    # A rejection was about one side as it was. It must not push an image out of the other.
    both = (class_id, into)
    rows = np.flatnonzero(np.isin(draft.labels.class_ids, both))
    inside = {draft.labels.catalog.keys[row] for row in rows}
    rejections = [pair for pair in sorted(state.excluded) if state.home(pair[1]) in both]
    draft.changes.append(actions.Allow([pair for pair in rejections if pair[0] in inside]))
    draft.summary = f"Merge {draft.label_of(class_id)} into {draft.label_of(into)}"


def _vouch(draft: Draft, shown: Sequence[int], class_id: int) -> None:
    """Let a name vouch for some of the more typical half of the rows that were `shown`."""
    typical = shown[: math.ceil(len(shown) / 2)]
    chosen = typical[:: math.ceil(len(typical) / NUM_VOUCHED) or 1]
    draft.changes.append(actions.Vouch(draft.by_key(dict.fromkeys(chosen, class_id))))


def keep_apart(draft: Draft, first: int, second: int) -> None:
    """Say that two classes differ, so that they are not proposed for a merge again."""
    pair = sorted([draft.class_of(first), draft.class_of(second)])
    draft.changes.append(actions.KeepApart(*pair))
    draft.summary = f"Keep {' and '.join(map(draft.label_of, pair))} apart"


def split(draft: Draft, class_id: int, parts: Sequence[Sequence[int]]) -> None:
    """Leave the first of `parts` in a class, and make a cluster of each other one."""
    class_id = draft.class_of(class_id)
    homes = [class_id, *(draft.new_class(None) for _ in parts[1:])]
    keys = draft.labels.catalog.keys
    moved = {keys[row]: home for home, rows in zip(homes, parts, strict=True) for row in rows}
    draft.changes += [actions.Move(moved), actions.Divide(homes)]
    draft.summary = f"Split {draft.label_of(class_id)} in {len(parts)}"


def start_check(draft: Draft, size: int, where: Mapping[str, Any] | None = None) -> None:
    """Draw a random sample of the pool, and note how it is labelled before any of it is seen.

    Args:
        where: The cell that an image must have in each of some fields.
    """
    require(
        0 < size <= MAX_CHECK_SIZE, f"A check takes 1 to {MAX_CHECK_SIZE:,} images, not {size}."
    )
    labels = draft.labels
    numbers = labels.catalog.numbers
    pool = labels.catalog.pool
    cells = None
    if where:
        breakdown = Breakdown.of(labels.catalog)
        cells = {
            str(field): breakdown.cell_for(str(field), value) for field, value in where.items()
        }
        pool = pool[breakdown.matching(cells)[pool]]
        require(len(pool), f"No unlabelled image has {in_words(cells)}.")
    rows = np.random.default_rng().permutation(pool)[:size]
    sample = Sample(
        numbers=numbers[rows].tolist(),
        guesses=labels.class_ids[rows].tolist(),
        sizes=np.bincount(labels.class_ids[pool]).tolist(),
        guessed=numbers[rows[labels.answer[rows] < 0]].tolist(),
        num_guessed=int((labels.answer[pool] < 0).sum()),
        where=cells,
        population=numbers[pool].tolist() if cells else None,
    )
    draft.changes.append(actions.StartCheck(sample))
    draft.summary = f"Start a check of {counted(len(rows), 'image')}"
    if cells:
        draft.summary += f" with {in_words(cells)}"


def check(draft: Draft, truths: Mapping[int, Target]) -> None:
    """Give the true class of some rows of a check's sample."""
    numbers = draft.labels.catalog.numbers[list(truths)].tolist()
    require(draft.state.check_with(numbers) is not None, "These images are not all of one check.")
    answer(draft, accepted=truths, rejected={}, are_questions=True)
    draft.changes.append(actions.Check(numbers))
    draft.summary = f"Check{draft.summary.removeprefix('Mark')}"


def _checked_name(text: str) -> str:
    text = normal_name(text).strip()
    require(0 < len(text) <= MAX_NAME_LENGTH, f"A name needs 1 to {MAX_NAME_LENGTH} characters.")
    is_plain = all(unicodedata.category(character) not in ("Cc", "Cs") for character in text)
    require(is_plain, f"A name cannot hold line breaks or control characters, as {text!r} does.")
    return text


def _new_name(text: str) -> str:
    require(
        not CLUSTER_LABEL.fullmatch(text), f"A name cannot be a cluster's number, as {text} is."
    )
    require(not is_missing(text), f"A name cannot be {text}, which in a table means no label.")
    return text
