"""The columns of a user's table that hold neither its images nor their labels."""

from collections.abc import Collection, Sequence

from byop_lightning.io.own_columns import ISO_TIME, OUR_NAMES, PREFIX, TEXT, TIME, OwnColumns
from byop_lightning.io.tables.columns import COUNTER_NAMES, plain
from byop_lightning.io.tables.table import Table
from byop_lightning.utils.text import as_typed, normal_name, printable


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
