"""Reading a table of paths and labels, as spreadsheets save one."""

import csv
import io
import os
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from byop_lightning.utils.errors import InputError, require

_HEADERS = {
    "path": ("path", "file", "filename", "filepath", "image", "stem", "id"),
    "label": ("label", "class"),
}


class Entry(NamedTuple):
    path: str
    """As typed, with forward slashes."""
    label: str
    line: int


class Sheet(NamedTuple):
    """A table as text."""

    header: list[str]
    """In lower case."""
    rows: dict[int, list[str]]
    """By line. Each has a cell for every column, and empty rows are among them."""


def read_table(file: Path) -> list[Entry]:
    """Read the rows under the first line that names a path column and a label column."""
    sheet = read_sheet(
        file,
        lambda header: all(set(names) & set(header) for names in _HEADERS.values()),
        "the columns path and label",
    )
    columns = [column_of(file, sheet.header, kind, names) for kind, names in _HEADERS.items()]
    entries = []
    for line, cells in sheet.rows.items():
        path, label = (cells[column] for column in columns if column is not None)
        where = f"Line {line} of {file}"
        require("\n" not in path + label, f"{where} opens a quote that it does not close.")
        require(path or not label, f"{where} has the label {label}, but no path.")
        if path:
            entries.append(Entry(path.replace("\\", "/"), normal_name(label), line))
    return entries


def read_sheet(file: Path, is_header: Callable[[list[str]], bool], wanted: str) -> Sheet:
    """Read a CSV file from its header on. `wanted` tells the user what a header needs."""
    require(file.is_file(), f"{file} is not a file. Check the path.")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{file} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    lines = io.StringIO(text).readlines()
    for start, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
            header = [cell.strip().casefold() for cell in next(cells, [])]
            if is_header(header):
                return Sheet(header, _read_rows(file, lines, start + 1, delimiter, header))
    raise InputError(f"{file} needs a header with {wanted}.")


def column_of(file: Path, header: list[str], kind: str, names: Sequence[str]) -> int | None:
    """Find the column called `kind` or, without one, the column with one of the other `names`."""
    names = [kind] if kind in header else names
    places = [place for place, cell in enumerate(header) if cell in names]
    found = " and ".join(header[place] for place in places)
    require(len(places) < 2, f"{file} has the columns {found}. Name just one of them {kind}.")
    return places[0] if places else None


def _read_rows(
    file: Path, lines: list[str], start: int, delimiter: str, header: list[str]
) -> dict[int, list[str]]:
    width = max(place for place, cell in enumerate(header) if cell) + 1
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows, line = {}, start + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
            require(
                not any(cells[width:]),
                f"Line {line} of {file} has more cells than the header. Quote a name that holds "
                f"{delimiter!r}.",
            )
            if [cell.casefold() for cell in cells[: len(header)]] != header:
                rows[line] = cells[: len(header)]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Cannot read line {line} of {file}: {error}.") from error
    return rows


def normal_name(name: str) -> str:
    """Give one spelling to names that look alike, with split accents or no-break spaces."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


def locate(entry: Entry, file: Path) -> Path:
    """The absolute path of an entry of the table `file`."""
    forms = [entry.path, *(unicodedata.normalize(form, entry.path) for form in ("NFC", "NFD"))]
    paths = (Path(os.path.normpath(file.parent / os.path.expanduser(form))) for form in forms)  # noqa: PTH111
    first = next(paths)
    return first if os.path.lexists(first) else next(filter(os.path.lexists, paths), first)
