"""Reading a table of paths and labels, as spreadsheets save one."""

import csv
import io
import os
import unicodedata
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


def read_table(file: Path) -> list[Entry]:
    """The rows under the first line that names a path column and a label column."""
    require(file.is_file(), f"{file} is not a file. Check the path.")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{file} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    lines = io.StringIO(text).readlines()
    for start, line in enumerate(lines):
        for delimiter in ",;\t|":
            header = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            header = [cell.strip().casefold() for cell in header]
            if all(set(names) & set(header) for names in _HEADERS.values()):
                return _read_rows(file, lines, start + 1, delimiter, header)
    raise InputError(f"{file} needs a header with the columns path and label.")


def _column(file: Path, header: list[str], kind: str) -> int:
    # Other names count only where the proper one is absent.
    names = [kind] if kind in header else _HEADERS[kind]
    places = [place for place, cell in enumerate(header) if cell in names]
    found = " and ".join(header[place] for place in places)
    require(len(places) == 1, f"{file} has the columns {found}. Name just one of them {kind}.")
    return places[0]


def _read_rows(
    file: Path, lines: list[str], start: int, delimiter: str, header: list[str]
) -> list[Entry]:
    path_column, label_column = _column(file, header, "path"), _column(file, header, "label")
    width = max(place for place, cell in enumerate(header) if cell) + 1
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    entries, line = [], start + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * width
            path, label, where = cells[path_column], cells[label_column], f"Line {line} of {file}"
            require(
                not any(cells[width:]),
                f"{where} has more cells than the header. Quote a name that holds {delimiter!r}.",
            )
            require("\n" not in path + label, f"{where} opens a quote that it does not close.")
            require(path or not label, f"{where} has the label {label}, but no path.")
            if path and [cell.casefold() for cell in cells[: len(header)]] != header:
                entries.append(Entry(path.replace("\\", "/"), normal_name(label), line))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Cannot read line {line} of {file}: {error}.") from error
    return entries


def normal_name(name: str) -> str:
    """Some systems store an accented letter as two characters, or a space as a no-break one."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


def locate(entry: Entry, file: Path) -> Path:
    """The absolute path of an entry of the table `file`."""
    forms = [entry.path, *(unicodedata.normalize(form, entry.path) for form in ("NFC", "NFD"))]
    paths = (Path(os.path.normpath(file.parent / os.path.expanduser(form))) for form in forms)  # noqa: PTH111
    first = next(paths)
    return first if os.path.lexists(first) else next(filter(os.path.lexists, paths), first)
