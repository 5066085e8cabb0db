"""The cells of a CSV, spreadsheet or Parquet file, as text."""

import csv
import io
import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from byop_lightning.io.images.formats import has_image_suffix
from byop_lightning.utils.errors import InputError, require

log = logging.getLogger(__name__)
Rows = dict[int, list[str]]
"""Cells by their line, counted from 1."""
Rating = Callable[[list[list[str]]], tuple[int, ...]]
"""Says how much some first rows look like the wanted table. Higher is better."""
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_DELIMITERS = ",;\t|"
_RATED_ROWS = 200
# Markdown's fences and rules, and the row of types in EcoTaxa's tables.
_DECORATION = re.compile(r"(```|~~~)\w*|[-: |]*---[-: |]*|(\[[tf]\])+")


class Grid(NamedTuple):
    file: Path
    rows: Rows
    """They may differ in length, and empty ones are among them."""
    delimiter: str | None = None

    def check_closed(self, line: int, cell: str) -> None:
        """Refuse a name that holds whole rows, as one does after a stray quote."""
        if self.delimiter and self.delimiter in cell.partition("\n")[2]:
            raise _unclosed(self.file, line)

    def check_width(self, line: int, width: int) -> None:
        """Refuse a row that has spilled over, so that its cells lie in the wrong columns."""
        if self.delimiter and any(self.rows[line][width:]):
            raise InputError(
                f"Line {line} of {self.file} has more cells than the table has columns. Quote a "
                f"name that holds {self.delimiter!r}."
            )


def read_grid(file: Path, encoding: str, rate: Rating, may_split_at_spaces: bool = False) -> Grid:
    """Read a table with the delimiter, or from the worksheet, that `rate` likes best."""
    require(file.is_file(), f"{file} is not a file. Check the path.")
    if file.suffix.lower() in WORKBOOK_SUFFIXES:
        grid = Grid(file, _read_workbook(file, rate))
    elif file.suffix.lower() == ".parquet":
        grid = Grid(file, _read_parquet(file))
    else:
        grid = _read_text(file, encoding, rate, _DELIMITERS + " " * may_split_at_spaces)
    rows = {n: row for n, row in grid.rows.items() if not _DECORATION.fullmatch("".join(row))}
    return grid._replace(rows=rows)


def _read_text(file: Path, encoding: str, rate: Rating, delimiters: str) -> Grid:
    cure = 'Save it as "CSV UTF-8", or name its encoding: data.encoding=cp1252 or utf-16, say.'
    try:
        text = file.read_text(encoding=encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"{file} is not {encoding.upper()} text. {cure}") from error
    except LookupError as error:
        raise InputError(f"data.encoding={encoding} is no encoding. Try cp1252.") from error
    require("\0" not in text, f"{file} holds zero bytes, as UTF-16 or a damaged file does. {cure}")
    lines = io.StringIO(text).readlines()

    def rating(delimiter: str) -> tuple[int, ...]:
        rows: list[list[str]] = []
        with suppress(InputError):  # It is raised again, if this delimiter wins.
            for _, row in islice(_split(file, lines, delimiter), _RATED_ROWS):
                rows.append(row)
        return rate(rows)

    delimiter = max(delimiters, key=rating)
    return Grid(file, dict(_split(file, lines, delimiter)), delimiter)


def _split(file: Path, lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == " ":
        yield from enumerate(map(_split_at_space, lines), start=1)
        return
    # Only an open quote runs on into the added line.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if line > len(lines):
                return
            if reader.line_num > line and (reader.line_num > len(lines) or _eats(row, delimiter)):
                raise _unclosed(file, line)
            yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Cannot read line {line} of {file}: {error}. Check its quotes."
        ) from error


def _eats(row: list[str], delimiter: str) -> bool:
    """Whether a cell of several lines holds the rows of other images."""
    later = (line for cell in row for line in cell.split("\n")[1:] if delimiter in line)
    return any(has_image_suffix(part.strip()) for line in later for part in line.split(delimiter))


def _unclosed(file: Path, line: int) -> InputError:
    return InputError(f"Line {line} of {file} opens a quote that it does not close. Close it.")


def _split_at_space(line: str) -> list[str]:
    """Split a line such as `my photo.jpg grey heron`, where only the suffix shows the border."""
    words = line.strip().split(" ")
    for end, word in enumerate(words, start=1):
        if has_image_suffix(word):
            label = " ".join(words[end:]).strip()
            return [" ".join(words[:end])] + [label] * bool(label)
    return line.split() if len(line.split()) == 2 else [line.strip()]


def _read_workbook(file: Path, rate: Rating) -> Rows:
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = {}
    try:
        with CalamineWorkbook.from_path(file) as book:
            for sheet in map(book.get_sheet_by_name, book.sheet_names):
                rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
                for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
                    for row in rows[top + 1 : bottom + 1]:  # One label beside several images.
                        row[left : left + 1] = rows[top][left : left + 1]
                if rows:
                    sheets[sheet.name] = rows
    except CalamineError as error:
        raise InputError(f"{file} is damaged, or is no spreadsheet. Save it again.") from error
    require(sheets, f"{file} is empty. Give it a row for each image.")
    best = max(sheets, key=lambda name: rate(sheets[name][:_RATED_ROWS]))
    others = ", ".join(name for name in sheets if name != best)
    if others:
        log.warning("Read the sheet %s of %s, and passed over %s.", best, file, others)
    return dict(enumerate(sheets[best], start=1))


def _read_parquet(file: Path) -> Rows:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(file) as source:
            # Columns of features or of pixels are large, and name nothing.
            names = [
                column.path
                for column in source.schema
                if column.max_repetition_level == 0 and not column.path.endswith("bytes")
            ]
            table = source.read(names).flatten()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{file} is damaged, or is no Parquet file. Save it again.") from error
    cells = zip(*(map(_text, column.to_pylist()) for column in table.columns), strict=True)
    return dict(enumerate([table.column_names, *map(list, cells)], start=1))


def _text(value: Any) -> str:
    """Write a typed cell as a person sees it. Spreadsheets and pandas keep 7 as 7.0."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
