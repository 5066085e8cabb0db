"""The cells of a text file, a workbook or a Parquet file, as text in a data frame."""

import io
import json
import logging
import math
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from byop_lightning.io.containers import open_parquet
from byop_lightning.io.images.formats import has_image_suffix
from byop_lightning.io.tables.columns import LABEL_NAMES, plain
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.labels import label_values

log = logging.getLogger(__name__)

Rating = Callable[[list[list[str]]], tuple[int, ...]]
"""Says how much some first rows look like the wanted table. Higher is better."""

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
DELIMITERS = ",;\t| "
RATED_ROWS = 200


class Cells(NamedTuple):
    """A file's cells, with any titles and empty rows still among them."""

    frame: pd.DataFrame
    """The text. Its index is the line in the file, from 1."""
    widths: pd.Series
    """How many cells each line has. The frame fills shorter lines with empty ones."""
    delimiter: str | None = None

    def rows(self, count: int) -> dict[int, list[str]]:
        """Return the first `count` rows by their line, each as long as it is in the file."""
        rows = self.frame.head(count).to_numpy().tolist()
        pairs = zip(self.widths.head(count).items(), rows, strict=True)
        return {line: row[:width] for (line, width), row in pairs}


def read_text(file: Path, encoding: str, rate: Rating) -> Cells:
    """Read a text file with the delimiter that `rate` likes best."""
    cure = 'Save it as "CSV UTF-8", or name its encoding: data.encoding=cp1252 or utf-16, say.'
    try:
        text = file.read_text(encoding=encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"{file} is not {encoding.upper()} text. {cure}") from error
    except LookupError as error:
        raise InputError(f"data.encoding={encoding} is no encoding. Try cp1252.") from error
    require("\0" not in text, f"{file} holds zero bytes, as UTF-16 or a damaged file does. {cure}")
    start = "\n".join(text.split("\n", RATED_ROWS)[:RATED_ROWS])

    def rating(delimiter: str) -> tuple[int, ...]:
        try:
            cells = _split(start, delimiter)
        except pd.errors.ParserError:  # A quote is open at the end of these lines.
            cells = _split(start.replace('"', ""), delimiter)
        return rate(list(cells.rows(RATED_ROWS).values()))

    delimiter = max(DELIMITERS, key=rating)
    try:
        cells = _split(text, delimiter)
    except pd.errors.ParserError as error:
        row = re.search(r"inside string starting at row (\d+)", str(error))
        if row:
            raise unclosed_quote(file, int(row[1]) + 1) from error
        raise InputError(f"Cannot read {file}: {error}. Check its quotes.") from error
    spans_lines = np.diff(cells.frame.index, append=text.rstrip().count("\n") + 2) > 1
    for line, *row in cells.frame[spans_lines].itertuples():
        if _holds_other_rows(row, delimiter):
            raise unclosed_quote(file, line)
    return cells


def unclosed_quote(file: Path, line: int) -> InputError:
    return InputError(f"Line {line} of {file} opens a quote that it does not close. Close it.")


def _split(text: str, delimiter: str) -> Cells:
    if delimiter == " " or not text.strip():
        return _cells_of([_split_at_space(line) for line in text.splitlines()], delimiter)
    # pandas must be told the width, and does not say how long each line was.
    quoted = rf'(?:^|(?<=[{delimiter}])) *"(?:[^"]|"")*+"'
    records = re.sub(quoted, "_", text, flags=re.MULTILINE).removesuffix("\n").split("\n")
    widths = [record.count(delimiter) + 1 for record in records]
    frame = pd.read_csv(
        io.StringIO(text),
        sep=delimiter,
        header=None,
        names=range(max(widths)),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    heights = np.array([1 + "".join(row).count("\n") for row in frame.to_numpy()], int)
    frame.index = pd.Index(1 + heights.cumsum() - heights)
    return Cells(frame.map(str.strip), pd.Series(widths[: len(frame)], frame.index), delimiter)


def _holds_other_rows(row: list[str], delimiter: str) -> bool:
    """Whether a cell of several lines holds the rows of other images, as after a stray quote."""
    later_lines = (line for cell in row for line in cell.split("\n")[1:] if delimiter in line)
    parts = (part.strip() for line in later_lines for part in line.split(delimiter))
    return any(map(has_image_suffix, parts))


def read_workbook(file: Path, rate: Rating) -> Cells:
    """Read the worksheet that `rate` likes best."""
    from python_calamine import CalamineError

    sheets = {}
    try:
        with pd.ExcelFile(file, engine="calamine") as book:
            for name in book.sheet_names:
                frame = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
                rows = frame.map(_text).to_numpy().tolist()
                merged = book.book.get_sheet_by_name(name).merged_cell_ranges or []
                for (top, left), (bottom, _) in merged:
                    for row in rows[top + 1 : bottom + 1]:  # One label beside several images.
                        row[left : left + 1] = rows[top][left : left + 1]
                if rows:
                    sheets[name] = rows
    except CalamineError as error:
        raise InputError(f"{file} is damaged, or is no spreadsheet. Save it again.") from error
    require(sheets, f"{file} is empty. Give it a row for each image.")
    best = max(sheets, key=lambda name: rate(sheets[name][:RATED_ROWS]))
    others = ", ".join(name for name in sheets if name != best)
    if others:
        log.warning("Read the sheet %s of %s, and passed over %s.", best, file, others)
    return _cells_of(sheets[best])


def read_parquet(
    file: Path, left_out: Collection[str] = ()
) -> tuple[dict[str, list[str]], set[str]]:
    """Read the columns of single values but those `left_out`, and name the ones that hold text.

    Hugging Face's images are given by their path, and its classes by their names.
    """
    import pyarrow

    with open_parquet(file) as source:
        # Columns of features or of pixels are large, and name nothing.
        names = [
            column.path
            for column in source.schema
            if column.max_repetition_level == 0
            and column.path not in left_out
            and not (column.path.endswith("bytes") and column.physical_type == "BYTE_ARRAY")
        ]
        table = source.read(names).flatten()
        class_names = _class_names(source.schema_arrow.metadata or {})

    columns = {}
    text_columns = set()
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_unsigned = pyarrow.types.is_unsigned_integer(column.type) and not column.null_count
        if is_unsigned or pyarrow.types.is_floating(column.type):
            cells = texts_of(name, column.to_numpy())
        else:
            cells = [_text(value) for value in column.to_pylist()]
        known = class_names.get(name, {})
        columns[name.removesuffix(".path")] = [known.get(cell, cell) for cell in cells]
        if any(isinstance(value, str) for value in column.drop_null()[:1].to_pylist()):
            text_columns.add(name)
    return columns, text_columns


def texts_of(name: str, values: np.ndarray) -> list[str]:
    """Write a NumPy column as text. A column of labels keeps its -1 in an unsigned type."""
    is_labels = plain(name) in LABEL_NAMES
    if values.dtype.kind == "M":  # In nanoseconds, a time would become a number.
        values = values.astype("datetime64[us]")
    if values.dtype in (np.float16, np.float32):  # By way of their digits, 0.1 stays 0.1.
        values = values.astype(str).astype(float)
    return [_text(value) for value in (label_values(values) if is_labels else values.tolist())]


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[str, str]]:
    """For each of Hugging Face's `ClassLabel` columns, map its numbers to its names."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError):
        return {}
    return {
        column: {str(number): str(name) for number, name in enumerate(feature["names"])}
        for column, feature in features.items()
        if isinstance(feature, dict) and "names" in feature
    }


def _cells_of(rows: list[list[str]], delimiter: str | None = None) -> Cells:
    lines = pd.RangeIndex(1, len(rows) + 1)
    width = max(map(len, rows), default=0)
    padded = [row + [""] * (width - len(row)) for row in rows]
    widths = pd.Series(map(len, rows), lines, dtype=int)
    return Cells(pd.DataFrame(padded, lines, dtype=object), widths, delimiter)


def _split_at_space(line: str) -> list[str]:
    """Split a line such as `my photo.jpg grey heron`, where only the suffix shows the border."""
    words = line.strip().split(" ")
    for end, word in enumerate(words, start=1):
        if has_image_suffix(word):
            label = " ".join(words[end:]).strip()
            return [" ".join(words[:end])] + [label] * bool(label)
    return line.split() if len(line.split()) == 2 else [line.strip()]


def _text(value: Any) -> str:
    """Write a typed cell as a person sees it. Spreadsheets and pandas keep 7 as 7.0."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
