"""Dividing a project's images by the user's own columns, and by the weeks or months of those."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any

import numpy as np

from byop_lightning.io.own_columns import CAPTURED, FOLDER, ISO_TIME, TEXT, OwnColumns
from byop_lightning.project.store.catalog import Catalog
from byop_lightning.utils.errors import InputError, require

BATCH = "batch"
PERIODS: dict[str, Callable[[datetime], str]] = {
    "hour": lambda time: f"{time.hour:02d}",
    "day": lambda time: time.date().isoformat(),
    "week": lambda time: _monday_of(time.date()).isoformat(),
    "month": lambda time: f"{time.year}-{time.month:02d}",
    "year": lambda time: str(time.year),
}
"""What names each period. A week goes by its Monday, and an hour is that of any day."""
_LEVEL = re.compile(rf"{FOLDER}:([1-9])")
_TYPED_TIME = re.compile(r"(\d{1,4})([-./:])(\d\d?)\2(\d{1,4})(?:[ T,]+(.*))?")


class Breakdown:
    """Gives the values by which a `catalog`'s images can be counted and filtered.

    A field is a column, `batch`, a period of a column of times such as `date:week`, or one level of
    the folders such as `folder:1`.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.columns = catalog.columns.copy()
        self.columns.cells[BATCH] = list(map(str, catalog.batch.tolist()))
        self._times: dict[str, dict[str, datetime]] = {}

    @cached_property
    def time_columns(self) -> list[str]:
        """The columns whose every value looks like a date."""
        return [
            name
            for name, cells in self.columns.cells.items()
            if any(cells) and all(_looks_like_time(cell) for cell in set(cells) - {""})
        ]

    def column_for(self, field: str) -> OwnColumns:
        """Return one column, under the name `field`."""
        name = self.columns.find(field)
        if name:
            cells = self.columns.cells[name]
            kind = self.columns.types.get(name)
        else:
            level = _LEVEL.fullmatch(field)
            cells = self._level(int(level[1])) if level else self._periods(field)
            kind = TEXT
        return OwnColumns(
            size=len(cells), cells={field: cells}, types={field: kind} if kind else {}
        )

    def cells(self, field: str) -> list[str]:
        return self.column_for(field).cells[field]

    def numbered(self, field: str) -> tuple[list[str], np.ndarray]:
        """Return a field's distinct cells in order, the empty one last, and each image's, [N]."""
        cells = self.cells(field)
        distinct = sorted(set(cells), key=_in_natural_order)
        places = {cell: place for place, cell in enumerate(distinct)}
        return distinct, np.array([places[cell] for cell in cells], int)

    def matching(self, wanted: Mapping[str, str]) -> np.ndarray:
        """Mark the images that have each field's `wanted` cell, [N]."""
        is_match = np.ones(self.columns.size, bool)
        for field, value in wanted.items():
            is_match &= [cell == value for cell in self.cells(field)]
        return is_match

    def _level(self, number: int) -> list[str]:
        names = (cell.lstrip("/").split("/") for cell in self.cells(FOLDER))
        return ["".join(parts[number - 1 : number]) for parts in names]

    def _periods(self, field: str) -> list[str]:
        typed_name, _, period = field.rpartition(":")
        name = self.columns.find(typed_name) if typed_name else None
        if period.casefold() not in PERIODS or (typed_name and not name):
            raise InputError(
                f"There is no column {field}. Choose from {', '.join(self.columns.cells)}. A "
                f"column of times also has {', '.join(PERIODS)}, as in captured:week."
            )
        name = name or self._only_time_column(period)
        cells = self.columns.cells[name]
        if name not in self._times:
            self._times[name] = _read_times(name, set(cells) - {""})
        name_of = PERIODS[period.casefold()]
        names = {cell: name_of(time) for cell, time in self._times[name].items()}
        return [names.get(cell, "") for cell in cells]

    def _only_time_column(self, period: str) -> str:
        """Return the column that a bare `period` means. The user's own comes before the files'."""
        names = [name for name in self.time_columns if name != CAPTURED] or self.time_columns
        require(
            names,
            f"There is no {period}, as no column holds only dates, and no image says when it was "
            "taken. Add a table with a column of dates such as 2026-03-31, or count by batch.",
        )
        require(
            len(names) == 1,
            f"{' and '.join(names)} all hold dates. Say which is meant, as in {names[0]}:{period}.",
        )
        return names[0]


def fields_in(by: str | Sequence[str], catalog: Catalog) -> list[str]:
    """Turn `site,week` into a list. A column's own name may hold a comma."""
    if isinstance(by, str):
        by = [by] if catalog.columns.find(by) else by.strip("[]").split(",")
    return list(dict.fromkeys(str(field).strip() for field in by))


def _monday_of(day: date) -> date:
    return day - timedelta(days=day.weekday())


def _in_natural_order(cell: str) -> tuple[Any, ...]:
    """Sort numbers by their size, and `site 9` before `site 10`."""
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", cell):
        return (0, float(cell), cell)
    padded = re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), cell.casefold())
    return (1 if cell else 2, padded, cell)


def _looks_like_time(cell: str) -> bool:
    match = _TYPED_TIME.fullmatch(cell)
    is_typed_date = bool(match and (4 in (len(match[1]), len(match[4])) or match[2] == "/"))
    return is_typed_date or bool(ISO_TIME.fullmatch(cell))


def _read_times(name: str, cells: set[str]) -> dict[str, datetime]:
    """Read the distinct `cells` of the column `name`, unless 03/04 could be either month."""
    from dateutil import parser

    def read(cell: str, is_day_first: bool) -> datetime:
        match = _TYPED_TIME.fullmatch(cell)
        if not (match and _looks_like_time(cell)):
            raise ValueError(cell)
        first, mark, second, third, clock = match.groups()
        if len(first) == 4:
            year, month, day = first, second, third
        elif is_day_first or mark == ".":
            day, month, year = first, second, third
        else:
            month, day, year = first, second, third
        midnight = datetime(int(year) + 2000 * (len(year) < 4), int(month), int(day))
        return parser.parse(clock, default=midnight, ignoretz=True) if clock else midnight

    readings = []
    for is_day_first in (True, False):
        with suppress(ValueError, OverflowError):
            readings.append({cell: read(cell, is_day_first) for cell in cells})
    cure = "Write its dates as 2026-03-31, and add the table again."
    odd = min(
        (cell for cell in cells if not _looks_like_time(cell)), default=min(cells, default="")
    )
    require(readings, f"The column {name} does not hold dates of one form, such as {odd}. {cure}")
    unclear = [cell for cell in cells if readings[0][cell] != readings[-1][cell]]
    require(
        not unclear,
        f"In the column {name}, {min(unclear, default='')} may have the day or the month first. "
        f"{cure}",
    )
    return readings[0]
