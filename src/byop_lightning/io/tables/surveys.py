"""The small tables that go with a survey's counts: its samples, their effort, and coarser taxa."""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from byop_lightning.io.own_columns import OwnColumns
from byop_lightning.io.tables.columns import LABEL_NAMES, plain
from byop_lightning.io.tables.table import other_columns, read_table
from byop_lightning.io.times import NO_TIME
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.labels import is_missing

_PARENT_NAMES = ("group", "parent", "coarser", "taxon", "family", "genus", "order")


def read_samples(file: Path, fields: Collection[str]) -> OwnColumns:
    """Read a table with a row for each sample, which has columns for the `fields`."""
    names = {plain(part) for field in fields for part in field.split(":")} - {""}
    table = read_table(file, names={*names, "date"}).without_empty_rows()
    require(table.lines, f"{file} has no rows. Give it one for each sample.")
    columns = other_columns(table, taken=[], groups=[])
    if "own_batch" in columns.cells:
        columns.cells["batch"] = columns.cells.pop("own_batch")
    return columns


def efforts_in(cells: Sequence[str], name: str) -> list[float]:
    """Read a column of effort, with a point or a comma before the decimals. A gap is NaN."""

    def number_in(cell: str) -> float:
        if cell.casefold() in NO_TIME:
            return math.nan
        require(
            not re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell),
            f"In the column {name}, the comma of {cell} may mark thousands or decimals. Remove it, "
            "or write a point.",
        )
        try:
            number = float(cell.replace(",", "."))
        except ValueError as error:
            raise InputError(f"In the column {name}, {cell} is no number.") from error
        require(0 <= number < math.inf, f"In the column {name}, {cell} is no amount of effort.")
        return number

    numbers = {cell: number_in(cell) for cell in dict.fromkeys(cells)}
    return [numbers[cell] for cell in cells]


def read_taxa(file: Path) -> dict[str, str]:
    """Read a table of two columns: each label, and the coarser taxon that it is counted under."""
    table = read_table(file, names=_PARENT_NAMES).without_empty_rows()
    places = [place for place in range(len(table.header)) if any(table.frame[place])]
    places = [place for place in places if table.header[place] or not any(table.header)]
    named = [place for place in places if table.names[place] in ("label", *_PARENT_NAMES)]
    places = named if len(named) == 2 else places
    require(
        len(places) == 2,
        f"{file} needs two columns: the labels, and the coarser taxon of each. It has "
        f"{', '.join(table.header[place] for place in places) or len(places)}.",
    )
    if table.names[places[1]] == LABEL_NAMES[0]:
        places.reverse()
    parents: dict[str, str] = {}
    for line, label, parent in zip(table.lines, *map(table.column, places), strict=True):
        if not is_missing(parent):
            require(
                parents.setdefault(label, parent) == parent,
                f"Line {line} of {file} puts {label} under a second taxon. Keep one row.",
            )
    return parents
