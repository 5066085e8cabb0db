"""Dividing a project's images by the user's own columns, and by the weeks or months of those."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np

from byop_lightning.io.own_columns import CAPTURED, FOLDER, TEXT, OwnColumns
from byop_lightning.project.store.catalog import Catalog
from byop_lightning.utils.errors import InputError, require

BATCH = "batch"
PERIODS = {"hour": "%H", "day": "%Y-%m-%d", "week": "%Y-%m-%d", "month": "%Y-%m", "year": "%Y"}
"""What names each period. A week goes by its Monday, and an hour is that of any day."""
ECOTAXA_DATE = "object_date"
"""When an object was sampled. EcoTaxa's other dates are those of its processing."""
_LEVEL = re.compile(rf"{FOLDER}:([1-9])")


class Breakdown:
    """Gives the values by which the rows of some `columns` can be counted and filtered.

    A field is a column, `batch`, a period of a column of times such as `date:week`, or one level of
    the folders such as `folder:1`.
    """

    def __init__(self, columns: OwnColumns) -> None:
        self.columns = columns
        self._periods: dict[str, list[str]] = {}

    @classmethod
    def of(cls, catalog: Catalog) -> Self:
        columns = catalog.columns.copy()
        columns.cells[BATCH] = list(map(str, catalog.batch.tolist()))
        return cls(columns)

    @cached_property
    def time_columns(self) -> list[str]:
        """The columns that are meant to hold dates."""
        from byop_lightning.io.times import holds_dates

        return [name for name in self.columns.cells if holds_dates(self.columns, name)]

    def is_temporal(self, field: str) -> bool:
        """Whether a field's values follow each other in time."""
        period = field.rpartition(":")[2].casefold()
        return period in (BATCH, *PERIODS) or self.columns.find(field) in self.time_columns

    def column_for(self, field: str) -> OwnColumns:
        """Return one column, under the name `field`."""
        name = self.columns.find(field)
        if name:
            cells = self.columns.cells[name]
            kind = self.columns.types.get(name)
        else:
            level = _LEVEL.fullmatch(field)
            cells = self._level(int(level[1])) if level else self._period_cells(field)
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

    def cell_for(self, field: str, value: Any) -> str:
        """Return the cell of a field that a typed `value` means. Any day stands for its period."""
        cells = self.numbered(field)[0]
        texts = [str(value).strip()]
        if not self.columns.find(field) and not _LEVEL.fullmatch(field):
            typed = OwnColumns(size=1, cells={field: texts}, date_format=self.columns.date_format)
            with suppress(InputError):
                texts = [*texts, *periods_of(typed, field, self.period_in(field)[1])]
        found = [cell for cell in cells if cell in texts]
        found += [cell for cell in cells if comparable(cell) in map(comparable, texts)]
        require(found, f"No image has {field}={value}. There is {', '.join(cells[:20])}.")
        return found[0]

    def _level(self, number: int) -> list[str]:
        names = (cell.lstrip("/").split("/") for cell in self.cells(FOLDER))
        return ["".join(parts[number - 1 : number]) for parts in names]

    def _period_cells(self, field: str) -> list[str]:
        if field not in self._periods:
            self._periods[field] = periods_of(self.columns, *self.period_in(field))
        return self._periods[field]

    def period_in(self, field: str) -> tuple[str, str]:
        """Return the column and the period that a field such as `date:week` or `week` means."""
        typed_name, _, period = field.rpartition(":")
        name = self.columns.find(typed_name) if typed_name else None
        if period.casefold() not in PERIODS or (typed_name and not name):
            raise InputError(
                f"There is no column {field}. Choose from {', '.join(self.columns.cells)}. A "
                f"column of times also has {', '.join(PERIODS)}, as in captured:week."
            )
        return name or self._only_time_column(period), period.casefold()

    def _only_time_column(self, period: str) -> str:
        """Return the column that a bare `period` means. The user's own comes before the files'."""
        names = [name for name in self.time_columns if name != CAPTURED] or self.time_columns
        names = [name for name in names if name.casefold() == ECOTAXA_DATE] or names
        require(
            names,
            f"There is no {period}, as no column holds dates, and no image says when it was "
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


def in_words(cells: Mapping[str, str]) -> str:
    return ",".join(f"{field}={cell}" for field, cell in cells.items())


def comparable(cell: str) -> str:
    """Spell a cell so that `North` equals `north`, and a spreadsheet's 7 equals `007` and `7.0`."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", cell).casefold().removesuffix(" 00:00:00")


def periods_of(columns: OwnColumns, name: str, period: str) -> list[str]:
    """Name the `period` of each cell of the column `name`, or leave it empty."""
    import pandas as pd

    from byop_lightning.io.times import clocks_of, read_times

    if period == "hour":
        times = pd.Timestamp(0) + clocks_of(columns, name)
        require(times.count(), f"{name} has no time of day. For the camera's, use captured:hour.")
    else:
        times = read_times(columns, name).days.reindex(columns.cells[name])
    if period == "week":
        times -= pd.to_timedelta(times.dt.weekday, unit="D")
    places, distinct = pd.factorize(times.dt.floor("h"))
    return np.array([*distinct.strftime(PERIODS[period]), ""], object)[places].tolist()


def _in_natural_order(cell: str) -> tuple[Any, ...]:
    """Sort numbers by their size, and `site 9` before `site 10`."""
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", cell):
        return (0, float(cell), cell)
    padded = re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), cell.casefold())
    return (1 if cell else 2, padded, cell)
