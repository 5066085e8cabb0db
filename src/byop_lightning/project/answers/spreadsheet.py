"""Reading a corrected copy of the table back as answers."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from byop_lightning.io.own_columns import REVISION
from byop_lightning.io.tables.table import read_table
from byop_lightning.project.answers.steps import Draft
from byop_lightning.project.store.actions import Answer, Check, Name, changes_in
from byop_lightning.project.store.catalog import Catalog
from byop_lightning.project.store.state import State
from byop_lightning.project.store.store import Store
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.labels import JUNK_LABEL, cluster_label, is_missing
from byop_lightning.utils.text import as_typed, counted, normal_name

log = logging.getLogger(__name__)


_SOURCES = ("", "given", "confirmed", "guessed")
_KEY = re.compile(r"k[0-9a-f]{32,}")
_DATE = re.compile(r"\d\d?-[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d|\d+[./]\d+[./]\d+")


class Row(NamedTuple):
    line: int
    key: str
    label: str
    written_as: str | None
    """The label when the table was written. It is None in a table of the user's own."""
    shows_guess: bool
    source: str
    confidence: float | None
    then: State | None
    """The project when the row was written, if the row says which of our states that was."""


def read_answers(draft: Draft, file: Path, encoding: str) -> None:
    """Add what the editor of `file` has changed to the `draft`."""
    rows = list(read_rows(draft.store, draft.labels.catalog, file, encoding))
    reading = _Reading(draft, written_labels={row.written_as for row in rows})
    for row in rows:
        try:
            reading.take(row)
        except InputError as error:
            raise InputError(f"Line {row.line} of {file}: {error}") from error

    answers = {key: class_id for key, (class_id, _) in reading.answers.items()}
    checked = _checked_numbers(draft, rows, reading)
    draft.add_answers(answers, reading.rejections, asked=list(answers) if checked else [])
    if checked:
        draft.changes.append(Check(checked))
        log.info("%s count for the check.", counted(len(checked), "answer"))
    count = len(answers) + len(reading.rejections)
    draft.summary = f"Read {count:,} answers from {file.name}"
    log.info("Read %d answers from %s.", count, file)
    if draft.new_names:
        log.info("New classes: %s", ", ".join(draft.new_names.values()))
    if reading.clashes:
        log.warning(
            "Left out %s whose image was given another answer after the table was written: %s. "
            "To overrule those answers, edit a new export.",
            counted(len(reading.clashes), "line"),
            ", ".join(map(str, reading.clashes)),
        )


def _checked_numbers(draft: Draft, rows: list[Row], reading: "_Reading") -> list[int]:
    """Return the images that a table newly answers, if it is a check's sample with no guesses."""
    if any(row.written_as or row.shows_guess for row in rows):
        return []
    catalog = draft.labels.catalog
    listed = {row.key for row in rows}
    typed = {x.key for x in rows if not is_missing(x.label) and x.line not in reading.clashes}
    for sample, checked in draft.state.checks[::-1]:
        keys = [catalog.keys[row] for row in catalog.rows_of(sample.numbers)]
        if listed <= set(keys):
            pairs = zip(sample.numbers, keys, strict=True)
            return [number for number, key in pairs if key in typed and number not in checked]
    return []


class _Reading:
    """Sorts the rows of a table into answers, rejections and clashes with later answers."""

    def __init__(self, draft: Draft, written_labels: set[str | None]) -> None:
        self.draft = draft
        self.written_labels = written_labels
        self.state = draft.state
        self.answers: dict[str, tuple[int, int]] = {}
        self.rejections: list[tuple[str, int]] = []
        self.clashes: list[int] = []
        self._rejected = self.state.rejections()
        actions = draft.store.history.actions.values()
        self._ever_answered = {key for each in changes_in(actions, Answer) for key in each.classes}
        self._ever_named: dict[str, set[int]] = {JUNK_LABEL: set()}
        for each in changes_in(actions, Name):
            label = each.name or cluster_label(each.number or 0)
            self._ever_named.setdefault(label, set()).add(each.class_id)

    def take(self, row: Row) -> None:
        require(
            row.source in _SOURCES, f"Its source is {row.source}. To confirm it, type confirmed."
        )
        is_untouched = row.label == row.written_as
        if is_untouched and (row.source != "confirmed" or self._was_confirmed(row)):
            return
        if not row.written_as and is_missing(row.label):
            return
        written = self._written_class(row)
        now = self.state.answer_of(row.key)
        is_answered_since = now is not None and (row.source == "guessed" or now != written)
        if is_missing(row.label):
            if written is None:
                raise InputError(f"It clears {row.written_as}, which is no class here.")
            if is_answered_since and now == written:
                self.clashes.append(row.line)
            elif (row.key, written) not in self._rejected:
                self.rejections.append((row.key, written))
            return

        class_id = written if is_untouched and written is not None else self._typed_class(row)
        if class_id == now:
            return
        is_rejected_since = is_untouched and (row.key, class_id) in self._rejected
        # A check's blind answer is meant to test an earlier one.
        is_blind = not (row.written_as or row.shows_guess)
        if not is_blind and (is_answered_since or is_rejected_since):
            self.clashes.append(row.line)
            return
        first_class, first_line = self.answers.setdefault(row.key, (class_id, row.line))
        require(first_class == class_id, f"With line {first_line}, it gives one image two labels.")

    def _was_confirmed(self, row: Row) -> bool:
        """Whether it was we who wrote `confirmed`, whatever has become of that answer since."""
        if row.then:
            return row.key in row.then.answers
        # We write an answer with a confidence of 1.
        return row.confidence in (1, None) and row.key in self._ever_answered

    def _written_class(self, row: Row) -> int | None:
        """Return the class that `written_as` meant, even if the class has been renamed since."""
        if not row.written_as:
            return None
        label = self._garbled(row.written_as) or row.written_as
        class_id = row.then.find(label) if row.then else None
        if class_id is not None and class_id in self.state.classes:
            return self.state.home(class_id)
        # Of several classes that have had the name, the image's own is the likeliest.
        labels = self.draft.labels
        own = int(labels.class_ids[labels.catalog.row_of_key[row.key]])
        has_had_name = own in map(self.state.home, self._ever_named.get(label, ()))
        return own if has_had_name else self.state.find_ever(label)

    def _typed_class(self, row: Row) -> int:
        label = row.label
        garbled = self._garbled(label)
        require(
            garbled is None,
            f"Its label is {label}, which looks like the class {garbled} as a spreadsheet changes "
            "it. Import the table as UTF-8 with the labels as text, and type it again.",
        )
        # An old table still calls a class by the name that it had then.
        if label in self.state.former_names and label in self.written_labels:
            class_id = (row.then or self.state).find_ever(label)
            if class_id is not None and class_id in self.state.classes:
                return self.state.home(class_id)
        is_garbled = label in self.written_labels and label not in self._ever_named
        require(
            not (is_garbled and _DATE.fullmatch(label)),
            f"Its label is {label}, which looks like a name that a spreadsheet has made a date "
            "of. Import the table with the labels as text, and type it again.",
        )
        return self.draft.class_of(label)

    def _garbled(self, label: str) -> str | None:
        """Return the name that a spreadsheet would have turned into `label`, if that is none."""
        if label in self._ever_named:
            return None
        for name in self._ever_named:
            is_same_number = _number_in(name) is not None and _number_in(name) == _number_in(label)
            if is_same_number or normal_name(name.encode().decode("cp1252", "replace")) == label:
                return name
        return None


def _number_in(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else None


def read_rows(store: Store, catalog: Catalog, file: Path, encoding: str) -> Iterator[Row]:
    """Read a copy of dataset.csv, or a table with just the columns id and label."""
    table = read_table(file, encoding=encoding, names=["written_as", "key"]).without_empty_rows()
    require(
        "label" in table.names and {"id", "key"} & set(table.names),
        f"{file} needs a header with the columns id and label. It has: "
        f"{', '.join(filter(None, table.header))[:200] or 'none'}",
    )
    require(
        "written_as" in table.names or not {"source", "key"} & set(table.names),
        f"{file} has lost its column written_as, which tells your changes from our guesses. "
        "Restore it or, if every label is yours, keep only the columns id and label.",
    )
    require(table.lines, f"{file} has no rows. Give it one for each answer.")

    def column(name: str) -> list[str]:
        place = table.find(name)
        cells = [""] * len(table.lines) if place is None else table.column(place)
        return [normal_name(as_typed(cell)).strip() for cell in cells]

    @cache
    def written_in(revision: str) -> tuple[State | None, Catalog]:
        action = store.history.at_revision(revision)
        if action is None:
            return None, catalog
        return store.history.state_at(action), store.catalog(store.history.line_to(action))

    @cache
    def keys_by_file_name(revision: str) -> dict[str, dict[str, str]]:
        images = written_in(revision)[1]
        keys = defaultdict[str, dict[str, str]](dict)
        for image, key in zip(map(normal_name, images.ids), images.keys, strict=True):
            keys[_parts(image)[-1]][image] = key
        return keys

    def key_of(name: str, revision: str, start: str) -> str:
        """Find an image by its id, or by an end of its path that no other image shares."""
        end = _parts(name)
        keys = keys_by_file_name(revision)[end[-1]]
        images = [name] if name in keys else [x for x in keys if _parts(x)[-len(end) :] == end]
        require(images, f"{start}, which is not of this run.")
        require(
            len({keys[image] for image in images}) == 1,
            f"{start}, which could be {' or '.join(images[:2])}. Give more of its path.",
        )
        return keys[images[0]]

    is_ours = "written_as" in table.names
    names = ["id", "key", "label", "written_as", "source", "confidence", REVISION]
    for line, *cells in zip(table.lines, *map(column, names), strict=True):
        name, typed_key, label, written_as, source, confidence, revision = cells
        start = f"Line {line} of {file} names {name or 'no image'}"
        # After an undo, the next batch may give the same id to another image.
        key = typed_key[1:] if _KEY.fullmatch(typed_key) else key_of(name, revision, start)
        require(
            key in catalog.row_of_key,
            f"{start}, which is not of this run, or is of a batch whose adding was undone.",
        )
        yield Row(
            line=line,
            key=key,
            label=label,
            written_as=written_as if is_ours else None,
            shows_guess="guess" in table.names,
            source=source.casefold() if is_ours else "",
            confidence=_number_in(confidence.replace(",", ".")),
            then=written_in(revision)[0],
        )


def _parts(path: str) -> list[str]:
    return path.replace("\\", "/").removeprefix("./").split("/")
