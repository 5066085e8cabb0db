"""Lining a table up with the rows of a feature file: by name, by number or by order."""

import logging
from collections import defaultdict
from pathlib import Path, PurePath

from byop_lightning.io.columns import TableSettings
from byop_lightning.io.feature_files import Columns, check_distinct, ids_in, read_columns
from byop_lightning.utils.errors import require
from byop_lightning.utils.text import normal_name

log = logging.getLogger(__name__)


def lined_up(file: Path, own: Columns, size: int, settings: TableSettings) -> Columns:
    """Read a table, and put its cells in the order of the `size` rows that `own` describes."""
    table = read_columns(file, settings)
    rows = _rows_of(table, file, own, size)
    columns = {kind: list(own.get(kind, [""] * size)) for kind in table if kind != "row"}
    if "label" in table:
        columns["label"] = [""] * size
    for kind, cells in columns.items():
        for place, row in rows.items():
            cells[row] = table[kind][place]
    return columns


def _rows_of(table: Columns, file: Path, own: Columns, size: int) -> dict[int, int]:
    """Map each place in `table` to the row of features that it describes."""
    entries = list(zip(*table.values(), strict=True))
    filled = [place for place, cells in enumerate(entries) if any(cells)]
    numbers = [str(row) for row in range(size)]
    if "row" in table:
        return _matched(table["row"], filled, numbers, file)
    keys = ids_in(table)
    if keys is None:
        # An empty line is then an unlabelled row, but editors add some at the end.
        length = max(min(size, len(entries)), max(filled, default=-1) + 1)
        return _in_order(list(range(length)), size, file)
    for kind in ("id", "path"):
        if kind in table and kind in own:
            return _matched(table[kind], filled, own[kind], file)
    named = [keys[place] for place in filled]
    own_ids = ids_in(own)
    if own_ids and named != numbers and _stems(named) & _stems(own_ids):
        return _matched(keys, filled, own_ids, file)
    if set(named) <= set(numbers) and len(named) < size:
        require(not own_ids, f"The ids in {file} may be row numbers. If so, call that column row.")
        return _matched(keys, filled, numbers, file)
    require(
        set(named) != set(numbers) or named == numbers,
        f"The ids in {file} may be row numbers, but are not in order. Add a column row that says "
        "which row of the features each line describes, counting from 0.",
    )
    return _in_order(filled, size, file)


def _stems(names: list[str]) -> set[str]:
    return {PurePath(name).stem for name in names}


def _in_order(places: list[int], size: int, file: Path) -> dict[int, int]:
    require(
        len(places) == size,
        f"{file} has {len(places)} rows, and the features have {size}. Give a row for each, in "
        "their order, or add a column row that says which is meant, counting from 0.",
    )
    log.info("The rows of %s are taken to be in the order of the features.", file)
    return dict(zip(places, range(size), strict=True))


def _matched(keys: list[str], places: list[int], known: list[str], file: Path) -> dict[int, int]:
    """Find each key among the `known` names: whole, or else by a file name that only one has."""
    check_distinct([name for name in known if name], "the features")
    whole = {normal_name(name): [row] for row, name in enumerate(known) if name}
    by_file_name = defaultdict(list)
    for name, (row,) in whole.items():
        for short in {PurePath(name).name, PurePath(name).stem}:
            by_file_name[short].append(row)
    place_of: dict[int, int] = {}
    for place in places:
        key = normal_name(keys[place])
        found = whole.get(key) or by_file_name.get(PurePath(key).name, [])
        if len(found) > 1:
            found = [row for row in found if _ends_alike(key, known[row])]
        require(
            len(found) == 1,
            f"{file} names {key!r}, which fits {len(found)} rows of the features. Their names "
            f"run from {known[0]!r} to {known[-1]!r}.",
        )
        require(found[0] not in place_of, f"{file} has two rows for {key!r}. Keep one of them.")
        place_of[found[0]] = place
    return {place: row for row, place in place_of.items()}


def _ends_alike(first: str, second: str) -> bool:
    """Whether the two paths lie in the same folders, as far as both name any."""
    folders = (reversed(PurePath(each).parts[:-1]) for each in (first, second))
    return all(a == b for a, b in zip(*folders, strict=False))
