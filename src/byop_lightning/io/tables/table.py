"""Reading any table: finding its header among titles and empty rows, and reading its labels."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from byop_lightning.io.containers import is_parquet, read_numpy
from byop_lightning.io.images.formats import has_image_suffix
from byop_lightning.io.own_columns import (
    ISO_TIME,
    OUR_NAMES,
    PREFIX,
    TEXT,
    TIME,
    OwnColumns,
    group_of,
)
from byop_lightning.io.tables import cells as cell_readers
from byop_lightning.io.tables.cells import RATED_ROWS, WORKBOOK_SUFFIXES, Cells, unclosed_quote
from byop_lightning.io.tables.columns import (
    BLANKS,
    COUNTER_NAMES,
    KNOWN_NAMES,
    TICKS,
    plain,
    titles,
)
from byop_lightning.utils.blocks import check_count
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.labels import is_missing
from byop_lightning.utils.text import as_typed, normal_name, printable

log = logging.getLogger(__name__)

# Markdown's fences and rules, and the row of types in EcoTaxa's tables.
_DECORATION = re.compile(r"(```|~~~)\w*|[-: |]*---[-: |]*|(\[[tf]\])+")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *WORKBOOK_SUFFIXES)
ECOTAXA_STATUS = "object_annotation_status"
_SOURCES = {"given", "confirmed", "guessed", ""}


@dataclass(kw_only=True)
class Table:
    """The rows of a table, below its header.

    Attributes:
        header: The columns' names as typed. They are empty if the file has no header.
        frame: The cells as text. Columns go by their place, and rows by their line in the file.
        delimiter: What lies between the cells of a text file.
        text_columns: The names of the columns that a file with types holds as text.
    """

    file: Path
    header: list[str]
    frame: pd.DataFrame
    delimiter: str | None = None
    text_columns: Collection[str] = ()

    @classmethod
    def of_columns(
        cls, file: Path, columns: Mapping[str, Sequence[str]], text_columns: Collection[str] = ()
    ) -> Self:
        """Make a table of `columns` by their names. Its first row counts as line 2."""
        require(len({*map(len, columns.values())}) < 2, f"The arrays of {file} differ in length.")
        frame = pd.DataFrame(dict(enumerate(columns.values())), dtype=object)
        return cls(
            file=file,
            header=list(columns),
            frame=frame.set_axis(frame.index + 2),
            text_columns=text_columns,
        )

    @property
    def names(self) -> list[str]:
        """The header in one spelling: `File Name` is `file_name`."""
        return [plain(name) for name in self.header]

    @property
    def lines(self) -> list[int]:
        return self.frame.index.tolist()

    def without_empty_rows(self) -> Self:
        return replace(self, frame=self.frame[self.frame.ne("").any(axis=1)])

    def find(self, name: str, other_names: Collection[str] = ()) -> int | None:
        """Return the place of the column `name` or, without one, of one of the `other_names`."""
        wanted = [name] if name in self.names else other_names
        places = [place for place, each in enumerate(self.names) if each in wanted]
        require(
            len(places) < 2,
            f"{self.file} has the columns {titles(self.header, places, ' and ')}. Name just one "
            f"of them {name}.",
        )
        return places[0] if places else None

    def column(self, place: int) -> list[str]:
        """Return a column of names, such as paths or labels."""
        cells = self.frame[place].tolist()
        for line, cell in zip(self.lines, cells, strict=True):
            if self.delimiter and self.delimiter in cell.partition("\n")[2]:
                raise unclosed_quote(self.file, line)
        # pandas writes a column of whole numbers with gaps as floats.
        if all(re.fullmatch(r"(-?\d+\.0)?", cell) for cell in cells):
            return [cell.removesuffix(".0") for cell in cells]
        is_ours = "written_as" in self.names or "known_class" in self.names
        return [as_typed(cell) for cell in cells] if is_ours else cells

    def groups(self, places: Sequence[int]) -> list[str]:
        """Join the cells of some columns to each row's group. Without any it has none."""
        columns = [map(normal_name, self.column(place)) for place in places]
        rows = zip(*columns, strict=True) if places else [()] * len(self.lines)
        return list(map(group_of, rows))

    def labels(self, places: Sequence[int]) -> list[str]:
        """Return each row's label, or an empty string. Several `places` are a class each."""
        if len(places) == 1:
            labels = [normal_name(cell) for cell in self.column(places[0])]
        else:
            labels = [self._ticked(line, places) for line in self.lines]
        for word, count in Counter(filter(is_missing, labels)).items():
            if word:
                log.info(
                    "%d rows of %s have %s, which means no label.", count, self.file.name, word
                )
        labels = ["" if is_missing(label) else label for label in labels]
        return self._only_validated(self._without_guesses(labels))

    def _only_validated(self, labels: list[str]) -> list[str]:
        """In a table of EcoTaxa's, drop the labels that are predicted or dubious."""
        place = self.find(ECOTAXA_STATUS)
        if place is None:
            return labels
        statuses = self.frame[place].str.casefold()
        kept = np.where(statuses.isin(["validated", "v"]), np.array(labels, object), "").tolist()
        num_dropped = kept.count("") - labels.count("")
        if num_dropped:
            message = "%d labels of %s are not validated, and do not count."
            log.info(message, num_dropped, self.file.name)
        return kept

    def _ticked(self, line: int, places: Sequence[int]) -> str:
        """Read the label of a row that has a column for each class, with a 1 in its own."""
        row = self.frame.loc[line].tolist() if places else []
        ticked = [place for place in places if row[place].casefold() not in BLANKS]
        if len(ticked) > 1 or any(row[place].casefold() not in TICKS for place in ticked):
            raise InputError(
                f"Line {line} of {self.file} fills {titles(self.header, ticked, ' and ')}. An "
                "image has one class: keep a single 1 in the row, or name one column as "
                "data.label_column."
            )
        # Roboflow gives the images without a class a column of their own.
        names = [self.header[place] for place in ticked]
        return normal_name("".join(name for name in names if plain(name) != "unlabeled"))

    def _without_guesses(self, labels: list[str]) -> list[str]:
        """In a table that a run wrote, keep only the labels that a person has given."""
        if "source" not in self.names:
            return labels
        sources = [cell.casefold() for cell in self.frame[self.names.index("source")]]
        written = self.find("written_as")
        if written is None and not set(sources) <= _SOURCES:
            return labels
        originals = labels if written is None else map(normal_name, self.column(written))
        is_guess = [
            source == "guessed" and label == original
            for label, source, original in zip(labels, sources, originals, strict=True)
        ]
        if any(is_guess):
            log.info(
                "%d labels of %s are guesses, and do not count.", sum(is_guess), self.file.name
            )
        return ["" if guessed else label for label, guessed in zip(labels, is_guess, strict=True)]


def read_table(
    file: Path,
    *,
    encoding: str = "utf-8",
    names: Collection[str] = (),
    is_image: Callable[[str], bool] = lambda cell: False,
) -> Table:
    """Read a text, Excel, Parquet or NumPy table. Empty rows below the header are kept.

    Args:
        names: More names by which to know the header, in their `plain` spelling.
        is_image: Whether a cell names an image. A row with such a cell is no header.
    """
    require(file.is_file() or is_parquet(file), f"{file} is not a file. Check the path.")
    suffix = file.suffix.lower()
    known = KNOWN_NAMES | set(names)
    if is_parquet(file):
        table = Table.of_columns(file, *cell_readers.read_parquet(file))
    elif suffix in (".npy", ".npz"):
        table = table_of_arrays(file, read_numpy(file, lone_name="label"))
    elif suffix in WORKBOOK_SUFFIXES:
        cells = cell_readers.read_workbook(file, lambda rows: _rate(rows, known))
        table = _below_header(file, cells, known, is_image)
    else:
        cells = cell_readers.read_text(file, encoding, lambda rows: _rate(rows, known))
        table = _below_header(file, cells, known, is_image)
    check_count(len(table.frame), f"rows in {file}")
    return table


def table_of_arrays(file: Path, arrays: Mapping[str, np.ndarray]) -> Table:
    """Make a table of those `arrays` that have one axis."""
    columns = {
        name: cell_readers.texts_of(name, array)
        for name, array in arrays.items()
        if array.ndim == 1
    }
    text_columns = {name for name, array in arrays.items() if array.dtype.kind in "US"}
    return Table.of_columns(file, columns, text_columns)


def _count_known(row: list[str], known: set[str]) -> int:
    return len(known.intersection(map(plain, row)))


def _rate(rows: list[list[str]], known: set[str]) -> tuple[int, ...]:
    """Count the signs that `rows` are split rightly: known headers, file names, equal widths."""
    split = [row for row in rows if len(row) > 1]
    first = next(filter(any, rows), [])
    if len(first) == 1 and _count_known(first, known):
        split = [row for row in split if _count_known(row, known) > 1]  # The table has one column.
    return (
        any(has_image_suffix(cell) for row in split for cell in row),
        max((_count_known(row, known) for row in split), default=0),
        sum(any(map(has_image_suffix, row)) for row in split),
        max(Counter(map(len, split)).values(), default=0),
    )


def _below_header(
    file: Path, cells: Cells, known: set[str], is_image: Callable[[str], bool]
) -> Table:
    joined = ["".join(row) for row in cells.frame.to_numpy()]
    is_content = [_DECORATION.fullmatch(text) is None for text in joined]
    cells = Cells(cells.frame.loc[is_content], cells.widths.loc[is_content], cells.delimiter)
    first_rows = {line: row for line, row in cells.rows(RATED_ROWS).items() if any(row)}
    start = _header_line(first_rows, known, is_image)
    header = first_rows.get(start, [])
    body = cells.frame[cells.frame.index > start]

    if header:
        # A header comes again where two files were joined.
        lowered = [cell.casefold() for cell in cells.frame.loc[start]]
        body = body[body.map(str.casefold).ne(lowered).any(axis=1)]
    is_filled = body.ne("").any(axis=1)
    widths = Counter(cells.widths[body.index[is_filled]].tolist())
    if not header:
        usual = max(widths, key=lambda width: (widths[width] * (width > 1), -width), default=0)
        header = [""] * usual
    elif cells.delimiter:
        # R leaves out the header's cell for its column of row numbers.
        if set(widths) == {len(header) + 1} and all(map(str.isdigit, body.loc[is_filled, 0])):
            header = ["", *header]
        header = header[: max(place for place, cell in enumerate(header) if cell) + 1]

    spills = body.iloc[:, len(header) :].ne("").any(axis=1)
    if spills.any():
        raise InputError(
            f"Line {spills.idxmax()} of {file} has more cells than the table has columns. Quote a "
            f"name that holds {cells.delimiter!r}."
        )
    frame = body.iloc[:, : len(header)]
    return Table(file=file, header=header, frame=frame, delimiter=cells.delimiter)


def _header_line(
    rows: dict[int, list[str]], known: set[str], is_image: Callable[[str], bool]
) -> int:
    """Find the header among the rows above the first image. 0 says that there is none."""
    ratings = {}
    for line, row in rows.items():
        num_known = _count_known(row, known)
        num_filled = sum(map(bool, row))
        if num_known > 1:
            return line
        if (num_filled > 1 and any(map(has_image_suffix, row))) or any(map(is_image, row)):
            break
        ratings[line] = (num_known, num_filled)
    return max(ratings, key=ratings.__getitem__, default=0)


def other_columns(table: Table, taken: Collection[int | None], groups: Sequence[int]) -> OwnColumns:
    """Return the columns of `table` but those that are `taken`, and any that counts its rows.

    Args:
        groups: The columns that name each row's burst or patient.
    """
    columns = OwnColumns(size=len(table.frame))
    titles = {}
    is_ours = "written_as" in table.names
    for place, name in enumerate(table.names):
        if place in taken or (is_ours and name in OUR_NAMES):
            continue
        cells = [printable(normal_name(cell)) for cell in table.frame[place].tolist()]
        if name in COUNTER_NAMES and _counts_rows(cells):
            continue
        title = printable(normal_name(table.header[place])) or f"column_{place + 1}"
        if is_ours:
            title = as_typed(title)
            cells = list(map(as_typed, cells))
        title = _free_name(title, columns)
        if table.header[place] in table.text_columns:
            columns.types[title] = TEXT
        elif not table.delimiter and _holds_times(cells):
            columns.types[title] = TIME
            # A spreadsheet has no dates, only midnights.
            if all(cell.endswith(" 00:00:00") for cell in cells if cell):
                cells = [cell.removesuffix(" 00:00:00") for cell in cells]
        columns.cells[title] = cells
        titles[place] = title
    if titles.keys() >= set(groups):
        columns.grouped_by = [titles[place] for place in groups]
    return columns


def _counts_rows(cells: list[str]) -> bool:
    filled = list(filter(None, cells))
    return all(map(str.isdigit, filled)) and len(set(filled)) == len(filled)


def _holds_times(cells: list[str]) -> bool:
    return any(cells) and all(ISO_TIME.fullmatch(cell) for cell in cells if cell)


def _free_name(title: str, columns: OwnColumns) -> str:
    """Name a column so that neither one of ours nor an earlier one hides it."""
    stem = PREFIX + title if plain(title) in OUR_NAMES else title
    name = stem
    number = 1
    while name in columns.cells:
        number += 1
        name = f"{stem}_{number}"
    return name
