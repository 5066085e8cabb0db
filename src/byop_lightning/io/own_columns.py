"""The columns that travel with a user's images: their own, and each file's folder and time.

Cells are kept as they were typed. A column becomes numbers only on its way out, and only if that
loses nothing, so `007` stays `007` whichever batch it comes in.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Self

from byop_lightning.io.images.decoding import time_of_capture
from byop_lightning.utils.labels import is_missing
from byop_lightning.utils.logs import tracked
from byop_lightning.utils.text import normal_name, printable

FOLDER = "folder"
CAPTURED = "captured"
"""The two columns that come from the files themselves."""
REVISION = "written_from"
"""The last column of a table that we write names the project's state at that time."""
OUR_NAMES = (
    "id",
    "label",
    "source",
    "confidence",
    "cluster",
    "batch",
    "written_as",
    "key",
    REVISION,
)
"""The columns of dataset.csv. One of the user's with such a name gets a prefix."""
PREFIX = "own_"

TEXT = "text"
TIME = "time"
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]+)?")
_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
_NO_NUMBER = {"NA", "NaN", "nan"}


@dataclass(kw_only=True)
class OwnColumns:
    """Columns by their names. An empty string is a cell without a value.

    Attributes:
        size: How many rows there are.
        types: `TEXT` or `TIME`, for the columns whose file has said so.
        grouped_by: The columns that together name each row's burst or patient.
        date_format: The form of their dates, such as `%d/%m/%Y`, if the user has named one.
    """

    size: int
    cells: dict[str, list[str]] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    grouped_by: list[str] = field(default_factory=list)
    date_format: str | None = None

    def take(self, rows: Sequence[Any] | Any) -> Self:
        """Return these rows. A row of None is an empty one."""
        cells = {
            name: ["" if row is None else column[row] for row in rows]
            for name, column in self.cells.items()
        }
        return replace(self, size=len(rows), cells=cells, types=dict(self.types))

    def copy(self) -> Self:
        cells = {name: list(column) for name, column in self.cells.items()}
        return replace(self, cells=cells, types=dict(self.types))

    def extend(self, other: Self) -> None:
        """Put the rows of `other` below ours. `Site` there is our `site`."""
        self.size += other.size
        for column in self.cells.values():
            column += [""] * other.size
        self.fill(range(self.size - other.size, self.size), other)

    def fill(self, rows: Iterable[int], other: Self, replaces: bool = False) -> int:
        """Put the cells of `other` into these `rows`, and count those that had another value.

        Args:
            replaces: Whether such a cell takes the new value. Otherwise it keeps its own.
        """
        rows = list(rows)
        num_different = 0
        our_names = {}
        for their_name, theirs in other.cells.items():
            name = their_name if their_name in self.cells else self.find(their_name)
            if name is None or (name != their_name and name in other.cells):
                name = their_name
                self.cells[name] = [""] * self.size
            if their_name in other.types:
                self.types.setdefault(name, other.types[their_name])
            our_names[their_name] = name
            ours = self.cells[name]
            for row, cell in zip(rows, theirs, strict=True):
                num_different += bool(cell and ours[row] and cell != ours[row])
                ours[row] = (cell or ours[row]) if replaces else (ours[row] or cell)
        self.grouped_by = [our_names[name] for name in other.grouped_by] or self.grouped_by
        self.date_format = other.date_format or self.date_format
        return num_different

    def groups(self) -> list[str]:
        """Return each row's burst or patient by the columns `grouped_by`, or an empty string."""
        columns = [self.cells[name] for name in self.grouped_by]
        return list(map(group_of, zip(*columns, strict=True))) if columns else [""] * self.size

    def find(self, name: str) -> str | None:
        """Return the column that is called `name`, in any letter case."""
        if name in self.cells:
            return name
        return next((each for each in self.cells if each.casefold() == name.casefold()), None)

    def values(self, name: str) -> list[Any]:
        """Return a column as numbers, truth values, times or text, with None for an empty cell."""
        column = self.cells[name]
        meanings = _meanings(set(column) - {""}, self.types.get(name))
        return [meanings.get(cell) for cell in column]


def renamed_beside(taken: Collection[str], own: dict[str, Any]) -> dict[str, Any]:
    """Rename those of the user's columns whose name is `taken`."""
    renamed: dict[str, Any] = {}
    for name, value in own.items():
        free_name = name
        if name in taken:
            while free_name in taken or free_name in own or free_name in renamed:
                free_name = PREFIX + free_name
        renamed[free_name] = value
    return renamed


def group_of(cells: Sequence[str]) -> str:
    """Join a row's cells to the name of its group. pandas writes patient 7 as 7.0 beside a gap."""
    if all(map(is_missing, cells)):
        return ""
    return "/".join(cell[:-2] if _WHOLE_FLOAT.fullmatch(cell) else cell for cell in cells)


def is_number(cell: str) -> bool:
    return bool(_WHOLE_NUMBER.fullmatch(cell) or _NUMBER.fullmatch(cell))


def _meanings(cells: set[str], declared: str | None) -> dict[str, Any]:
    """Map each of a column's distinct `cells` to its value."""
    as_text = {cell: cell for cell in cells}
    if declared == TEXT:
        return as_text
    if declared == TIME:
        try:
            return {cell: datetime.fromisoformat(cell) for cell in cells}
        except ValueError:  # A later batch has brought other text.
            return as_text
    if {cell.casefold() for cell in cells} <= {"true", "false"}:
        return {cell: cell.casefold() == "true" for cell in cells}
    numbers = cells - _NO_NUMBER
    if numbers and all(map(_WHOLE_NUMBER.fullmatch, numbers)):
        return {cell: int(cell) for cell in numbers}
    if numbers and all(map(_NUMBER.fullmatch, numbers)):
        # Plots 1.1 and 1.10 are two plots, but 2 and 2.0 are one depth.
        distinct = {re.sub(r"\.0+$", "", cell) for cell in numbers}
        if len(set(map(float, distinct))) == len(distinct):
            return {cell: float(cell) for cell in numbers}
    return as_text


def add_folders(
    columns: OwnColumns, images: Sequence[Any], *, roots: Sequence[Path | None], hidden: Path
) -> None:
    """Give each file its folder, from the nearest of the `roots` that holds it.

    So `week1/north` and `week2/north` are both `north`, if each week was given by itself.

    Args:
        hidden: A folder of ours, whose names mean nothing to the user.
    """
    nearest_first = sorted(filter(None, roots), key=lambda root: -len(root.parts))

    @cache
    def name_of(folder: Path) -> str:
        if folder.is_relative_to(hidden):
            return ""
        root = next((root for root in nearest_first if folder.is_relative_to(root)), None)
        if root:
            folder = Path(root.name) if folder == root else folder.relative_to(root)
        return printable(normal_name(folder.as_posix()))

    folders = [name_of(image.parent) if isinstance(image, Path) else "" for image in images]
    if any(folders):
        columns.fill(range(columns.size), OwnColumns(size=columns.size, cells={FOLDER: folders}))


def with_times(columns: OwnColumns, images: Sequence[Any]) -> OwnColumns:
    """Return the `columns` with each file's time of capture, read from its header."""
    times = [""] * columns.size
    files = {row: image for row, image in enumerate(images) if isinstance(image, Path)}
    for row, file in tracked(files.items(), "Reading times", len(files), "image"):
        times[row] = time_of_capture(file)
    columns = columns.copy()
    if any(times):
        found = OwnColumns(size=columns.size, cells={CAPTURED: times}, types={CAPTURED: TIME})
        columns.fill(range(columns.size), found)
    return columns
