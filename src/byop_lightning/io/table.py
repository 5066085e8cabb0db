"""Reading a table of images and their labels, however another tool has laid it out."""

import logging
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from byop_lightning.io.columns import (
    BLANKS,
    KNOWN_NAMES,
    TICKS,
    TableSettings,
    label_columns,
    naming_columns,
    path_column,
    plain,
    titles,
)
from byop_lightning.io.grids import Grid, Rows, read_grid
from byop_lightning.io.images.formats import has_image_suffix
from byop_lightning.io.locating import Finder
from byop_lightning.utils.blocks import check_count
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.text import as_typed, normal_name

log = logging.getLogger(__name__)
_SAMPLE = 400
_MOST_TITLE_ROWS = 200


class Entry(NamedTuple):
    path: Path
    """It need not exist."""
    label: str
    line: int


def read_table(file: Path, finder: Finder, settings: TableSettings) -> list[Entry]:
    """Read each row's image and label. An empty label is an empty string."""
    names = KNOWN_NAMES | settings.names
    grid = read_grid(file, settings.encoding, lambda rows: _rate(rows, names), True)
    header, rows = _under_header(grid, names, finder)
    require(rows, f"{file} lists no images. Give it a row for each.")
    check_count(len(rows), f"rows in {file}")
    body = list(rows.values())
    paths = settings.columns("path_column", file, header)
    if not paths:
        sample = _sample(body)
        paths = [path_column(file, header, naming_columns(sample, finder), sample)]
    labels = settings.columns("label_column", file, header)
    labels = labels or label_columns(file, header, paths, body)
    if [plain(header[at]) for at in paths + labels] != ["path", "label"]:
        read = titles(header, paths), titles(header, labels) or "none"
        log.info("Columns of %s: %s for the images, and %s for the labels.", file.name, *read)

    cells = {}
    named = {}
    is_our_own = "written_as" in header
    for line, row in rows.items():
        for at in paths + labels:
            grid.check_closed(line, row[at])
        label = row[labels[0]] if len(labels) == 1 else _ticked(file, line, header, row, labels)
        label = normal_name(as_typed(label) if is_our_own else label)
        if row[paths[-1]]:
            cells[line] = "/".join(row[at] for at in paths if row[at])
            named[line] = label
        elif label:
            raise InputError(f"Line {line} of {file} has the label {label}, but no path. Add one.")
    return [Entry(path, named[line], line) for line, path in finder.locate(cells, file).items()]


def _sample(rows: list[list[str]]) -> list[list[str]]:
    return rows[:: 1 + len(rows) // _SAMPLE]


def _rate(rows: list[list[str]], names: set[str]) -> tuple[int, ...]:
    """Count the signs that `rows` are split rightly: known headers, file names, equal widths."""
    split = [row for row in rows if len(row) > 1]
    return (
        any(has_image_suffix(cell) for row in split for cell in row),
        max((len(names.intersection(map(plain, row))) for row in split), default=0),
        sum(any(map(has_image_suffix, row)) for row in split),
        max(Counter(map(len, split)).values(), default=0),
    )


def _under_header(grid: Grid, names: set[str], finder: Finder) -> tuple[list[str], Rows]:
    """Return the header, whose cells are empty if there is none, and the filled rows below it."""
    rows = {line: row for line, row in grid.rows.items() if any(row)}
    start = _header_line(rows, names, finder)
    header = rows.get(start, [])
    lowered = [cell.casefold() for cell in header]
    # A header comes again where two files were joined.
    body = {n: row for n, row in rows.items() if n > start and [*map(str.casefold, row)] != lowered}
    widths = Counter(map(len, body.values()))
    if not header:
        header = [""] * max(widths, key=lambda each: (widths[each] * (each > 1), -each), default=0)
    elif grid.delimiter:
        # R leaves out the header's cell for its column of row numbers.
        if set(widths) == {len(header) + 1} and all(row[0].isdigit() for row in body.values()):
            header = ["", *header]
        header = header[: max(at for at, cell in enumerate(header) if cell) + 1]
    for line in body:
        grid.check_width(line, len(header))
    return header, {line: _fitted(row, len(header)) for line, row in body.items()}


def _header_line(rows: Rows, names: set[str], finder: Finder) -> int:
    """Find the header among the rows above the first image. 0 says that there is none."""
    ratings = {}
    for line, row in islice(rows.items(), _MOST_TITLE_ROWS):
        known = len(names.intersection(map(plain, row)))
        if known < 2 and any(map(has_image_suffix, row)) and sum(map(bool, row)) > 1:
            break
        if known < 2 and any(finder.match(cell).files for cell in row):
            break
        ratings[line] = known, sum(map(bool, row))
        if known > 1:
            return line
    return max(ratings, key=ratings.__getitem__, default=0)


def _fitted(row: list[str], width: int) -> list[str]:
    return row if len(row) == width else (row + [""] * width)[:width]


def _ticked(file: Path, line: int, header: list[str], row: list[str], classes: list[int]) -> str:
    """Read the label of a row that has a column for each class, with a 1 in its own."""
    ticked = [at for at in classes if row[at].casefold() not in BLANKS]
    if len(ticked) > 1 or any(row[at].casefold() not in TICKS for at in ticked):
        raise InputError(
            f"Line {line} of {file} fills {titles(header, ticked, ' and ')}. An image has one "
            "class: keep a single 1 in the row, or name one column as data.label_column."
        )
    # Roboflow gives the images without a class a column of their own.
    return "".join(header[at] for at in ticked if plain(header[at]) != "unlabeled")
