"""Reading a corrected copy of the table back as answers."""

import logging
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
from byop_lightning.utils.text import as_typed, normal_name

log = logging.getLogger(__name__)


class _Row(NamedTuple):
    line: int
    key: str
    label: str
    written_as: str | None
    """The label when the table was written. It is None in a table of the user's own."""
    is_confirmed: bool


def read_corrections(history: History, labels: Labels, file: Path, encoding: str) -> Step | None:
    """Turn the corrections in `file` into one action, or None if it holds none."""
    state = history.state
    change: Change = {"excluded": []}
    targets = Targets(history, change)
    answers: dict[str, int] = {}
    first_lines: dict[str, int] = {}
    for row in _rows(labels.catalog, file, encoding):
        if row.label == row.written_as:
            if not row.is_confirmed or row.key in state.answers:
                continue
            group = state.find(row.label, or_merged=True)
            if group is None:
                raise InputError(
                    f"Line {row.line} of {file} confirms {row.label}, which is no class now."
                )
        elif is_missing(row.label):
            rejected = state.find(row.written_as, or_merged=True) if row.written_as else None
            if rejected is not None:
                change["excluded"].append([row.key, rejected])
            continue
        else:
            try:
                group = targets.group_of(row.label)
            except InputError as error:
                raise InputError(f"Line {row.line} of {file}: {error}") from error
        first = first_lines.setdefault(row.key, row.line)
        if answers.setdefault(row.key, group) != group:
            raise InputError(f"Lines {first} and {row.line} of {file} give one image two labels.")

    change["answers"] = [[key, group] for key, group in answers.items()]
    count = len(answers) + len(change["excluded"])
    log.info("Read %d answers from %s.", count, file)
    if targets.new_names:
        log.info("New classes: %s", ", ".join(targets.new_names.values()))
    return Step(f"Read {count:,} answers from {file.name}", change) if count else None


def _rows(catalog: Catalog, file: Path, encoding: str) -> Iterator[_Row]:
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
        yield _Row(
            line=line,
            key=by_key.get(typed_key) or key_of(name, line),
            label=label,
            written_as=written_as if "written_as" in table.names else None,
            is_confirmed=source.casefold() == "confirmed",
        )


def _parts(path: str) -> list[str]:
    return path.replace("\\", "/").removeprefix("./").split("/")
