"""Reading a table whose columns are known by their names."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from byop_lightning.io.grids import Grid, Rows, read_grid
from byop_lightning.utils.errors import InputError, require


class Sheet(NamedTuple):
    header: list[str]
    """In lower case."""
    rows: Rows
    """Each has a cell for every column, and empty rows are among them."""
    grid: Grid


def read_sheet(
    file: Path, is_header: Callable[[list[str]], bool], wanted: str, encoding: str = "utf-8"
) -> Sheet:
    """Read a table from its header on. `wanted` tells the user what a header needs."""

    def lowered(row: list[str]) -> list[str]:
        return [cell.casefold() for cell in row]

    def earliest(rows: list[list[str]]) -> tuple[int, ...]:
        return next(((-at,) for at, row in enumerate(rows) if is_header(lowered(row))), ())

    grid = read_grid(file, encoding, earliest)
    start = next((line for line, row in grid.rows.items() if is_header(lowered(row))), None)
    if start is None:
        first = ", ".join(next(filter(any, grid.rows.values()), []))[:200]
        raise InputError(f"{file} needs a header with {wanted}. Its first row is: {first}")
    header = lowered(grid.rows[start])
    rows = {}
    width = max(place for place, cell in enumerate(header) if cell) + 1
    for line, row in grid.rows.items():
        cells = (row + [""] * len(header))[: len(header)]
        if line > start and lowered(cells) != header:
            grid.check_width(line, width)
            rows[line] = cells
    return Sheet(header, rows, grid)


def column_of(file: Path, header: list[str], kind: str, names: Sequence[str]) -> int | None:
    """Find the column called `kind` or, without one, the column with one of the other `names`."""
    names = [kind] if kind in header else names
    places = [place for place, cell in enumerate(header) if cell in names]
    found = " and ".join(header[place] for place in places)
    require(len(places) < 2, f"{file} has the columns {found}. Name just one of them {kind}.")
    return places[0] if places else None
