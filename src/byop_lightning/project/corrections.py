"""Reading a corrected copy of the table back as answers."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from byop_lightning.io.tables.table import read_table
from byop_lightning.project.actions import Targets
from byop_lightning.project.catalog import Catalog
from byop_lightning.project.history import History, Step
from byop_lightning.project.labels import Labels
from byop_lightning.project.state import Change
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.labels import is_missing
from byop_lightning.utils.text import as_typed, counted, normal_name

log = logging.getLogger(__name__)


_SOURCES = ("", "given", "confirmed", "guessed")
_DATE = re.compile(r"\d\d?-[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d|\d+[./]\d+[./]\d+")


class Row(NamedTuple):
    line: int
    key: str
    label: str
    written_as: str | None
    """The label when the table was written. It is None in a table of the user's own."""
    source: str


def read_corrections(history: History, labels: Labels, file: Path, encoding: str) -> Step | None:
    """Turn what the editor of `file` has changed into one action, or None if that is nothing."""
    rows = list(read_rows(labels.catalog, file, encoding))
    reading = _Reading(history, labels, rows)
    for row in rows:
        try:
            reading.take(row)
        except InputError as error:
            raise InputError(f"Line {row.line} of {file}: {error}") from error

    change = reading.change
    change["answers"] = [[key, group] for key, (group, _) in reading.answers.items()]
    count = len(change["answers"]) + len(change["excluded"])
    log.info("Read %d answers from %s.", count, file)
    if reading.targets.new_names:
        log.info("New classes: %s", ", ".join(reading.targets.new_names.values()))
    if reading.clashes:
        log.warning(
            "Left out %s whose image was given another answer after the table was written: %s. "
            "To overrule those answers, edit a new export.",
            counted(len(reading.clashes), "line"),
            ", ".join(map(str, reading.clashes)),
        )
    return Step(f"Read {count:,} answers from {file.name}", change) if count else None


class _Reading:
    """Sorts the rows of a table into answers, rejections and clashes with later answers."""

    def __init__(self, history: History, labels: Labels, rows: list[Row]) -> None:
        self.state = history.state
        self.change: Change = {"excluded": []}
        self.targets = Targets(history, self.change)
        self.answers: dict[str, tuple[int, int]] = {}
        self.clashes: list[int] = []
        self._earlier = history.every_answer()
        self._ever_named = history.every_name()
        self._written = {row.written_as for row in rows}
        self._rejections = {(key, self.state.home(x)) for key, x in self.state.excluded}
        self._group_of = dict(zip(labels.catalog.keys, labels.group.tolist(), strict=True))

    def take(self, row: Row) -> None:
        require(
            row.source in _SOURCES, f"Its source is {row.source}. To confirm it, type confirmed."
        )
        is_untouched = row.label == row.written_as
        if is_untouched and (row.source != "confirmed" or self._was_answered(row)):
            return
        if row.written_as is None and is_missing(row.label):
            return
        written = self._written_group(row)
        now = self.state.answers.get(row.key)
        now = None if now is None else self.state.home(now)
        is_answered_since = now is not None and (row.source == "guessed" or now != written)
        if is_missing(row.label):
            require(written is not None, f"It clears {row.written_as}, which is no class here.")
            if is_answered_since and now == written:
                self.clashes.append(row.line)
            elif (row.key, written) not in self._rejections:
                self.change["excluded"].append([row.key, written])
            return

        group = written if is_untouched and written is not None else self._typed_group(row.label)
        if group == now:
            return
        is_rejected_since = is_untouched and (row.key, group) in self._rejections
        if row.written_as is not None and (is_answered_since or is_rejected_since):
            self.clashes.append(row.line)
            return
        first_group, first_line = self.answers.setdefault(row.key, (group, row.line))
        require(first_group == group, f"With line {first_line}, it gives one image two labels.")

    def _was_answered(self, row: Row) -> bool:
        """Whether it was we who wrote `confirmed`, whatever has become of that answer since."""
        earlier = self._earlier.get(row.key, set())
        named = self._ever_named.get(row.label)
        return bool(earlier & named) if named else bool(earlier) and bool(self._garbled(row.label))

    def _written_group(self, row: Row) -> int | None:
        """Return the group that `written_as` meant. It may have been renamed since."""
        if not row.written_as:
            return None
        label = self._garbled(row.written_as) or row.written_as
        candidates = self._ever_named.get(label, set())
        own = {self._group_of[row.key], *self._earlier.get(row.key, ())}
        fitting = candidates & own & self.state.groups.keys()
        return min(fitting) if fitting else self.state.find_ever(label)

    def _typed_group(self, label: str) -> int:
        garbled = self._garbled(label)
        require(
            garbled is None,
            f"Its label is {label}, which looks like the class {garbled} as a spreadsheet changes "
            "it. Import the table as UTF-8 with the labels as text, and type it again.",
        )
        # An old table still calls a class by the name that it had then.
        if label in self._written and self.state.find(label) is None:
            group = self.state.find_ever(label)
            if group is not None:
                return group
            require(
                not _DATE.fullmatch(label),
                f"Its label is {label}, which looks like a name that a spreadsheet has made a date "
                "of. Import the table with the labels as text, and type it again.",
            )
        return self.targets.group_of(label)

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


def read_rows(catalog: Catalog, file: Path, encoding: str) -> Iterator[Row]:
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

    by_key = {f"k{key}": key for key in catalog.keys}
    by_id = {normal_name(name): key for name, key in zip(catalog.ids, catalog.keys, strict=True)}
    by_file_name = defaultdict[str, list[str]](list)
    for image in by_id:
        by_file_name[_parts(image)[-1]].append(image)

    def key_of(name: str, line: int) -> str:
        """Find an image by its id, or by an end of its path that no other image shares."""
        if name in by_id:
            return by_id[name]
        end = _parts(name)
        images = [each for each in by_file_name[end[-1]] if _parts(each)[-len(end) :] == end]
        start = f"Line {line} of {file} names {name or 'no image'}"
        require(images, f"{start}, which is not of this run.")
        require(
            len({by_id[image] for image in images}) == 1,
            f"{start}, which could be {' or '.join(images[:2])}. Give more of its path.",
        )
        return by_id[images[0]]

    columns = map(column, ["id", "key", "label", "written_as", "source"])
    for line, name, typed_key, label, written_as, source in zip(table.lines, *columns, strict=True):
        yield Row(
            line=line,
            key=by_key.get(typed_key) or key_of(name, line),
            label=label,
            written_as=written_as if "written_as" in table.names else None,
            source=source.casefold() if "written_as" in table.names else "",
        )


def _parts(path: str) -> list[str]:
    return path.replace("\\", "/").removeprefix("./").split("/")
