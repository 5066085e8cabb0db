"""Joining a table to the rows of a feature file: by a column that both have, or by position."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from byop_lightning.io.images.formats import has_image_suffix
from byop_lightning.io.own_columns import OwnColumns
from byop_lightning.io.tables.columns import COUNTER_NAMES, LABEL_NAMES, TableSettings, titles
from byop_lightning.io.tables.table import Table, other_columns, read_table
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.text import normal_name

log = logging.getLogger(__name__)

_ID_NAMES = ("id", "ids")
_PATH_NAMES = ("path", "paths", "file", "files", "filename", "file_name", "filepath", "image")
_OWN_LABEL_NAMES = ("label", "labels", "y")
"""Data sets ship their true classes under the other names, and training must not see those."""
DESCRIBING_NAMES = {"row", *_ID_NAMES, *_PATH_NAMES, *_OWN_LABEL_NAMES, *LABEL_NAMES}


@dataclass(kw_only=True)
class Described:
    """What a table says about each row of features. A column that it lacks is None."""

    others: OwnColumns
    ids: list[str] | None = None
    paths: list[str] | None = None
    labels: list[str] | None = None
    groups: list[str] | None = None


def describe_own(table: Table, settings: TableSettings) -> Described:
    """Read the ids, paths, labels and groups that a feature file holds beside its features."""
    ids = table.find("id", _ID_NAMES)
    paths = _path_place(table)
    labels = table.find("label", _OWN_LABEL_NAMES)
    if ids is None and paths is None:
        naming = [place for place, cells in _distinct_columns(table).items() if _is_text(cells)]
        ids = next((place for place in naming if table.names[place] not in LABEL_NAMES), None)
    groups = (
        settings.columns("group_column", table.file, table.header) if settings.group_column else []
    )
    return _described(table, ids=ids, paths=paths, labels=labels, groups=groups)


def join_table(file: Path, own: Table, size: int, settings: TableSettings) -> Described:
    """Read a table, and put its cells in the order of the `size` rows that `own` describes."""
    known = DESCRIBING_NAMES | settings.names | (set(own.names) - {""})
    table = read_table(file, encoding=settings.encoding, names=known)
    chosen_paths = settings.columns("path_column", file, table.header)
    chosen_labels = settings.columns("label_column", file, table.header)
    require(
        chosen_paths or chosen_labels or known.intersection(table.names),
        f"{file} needs a header with one of the columns id, path and label, or the one that "
        f"data.label_column names. It has: {', '.join(table.header)[:200] or 'none'}",
    )
    require(
        max(len(chosen_paths), len(chosen_labels)) < 2,
        "With data=features, a setting names one column.",
    )
    require(table.without_empty_rows().lines, f"{file} has no rows. Give it one for each label.")
    ids = table.find("id", _ID_NAMES)
    paths = chosen_paths[0] if chosen_paths else _path_place(table)
    labels = chosen_labels[0] if chosen_labels else None
    if not (chosen_labels or settings.has_no_labels):
        labels = _label_place(table)

    others = [place for place in range(len(table.header)) if place != labels]
    rows = _rows_by_number(table, size)
    rows = rows or _rows_by_name(table, chosen_paths or others, own, naming={ids, paths})
    rows = rows or _rows_by_position(table, paths if ids is None else ids, own, size)

    def in_order(cells: list[str] | None) -> list[str] | None:
        if cells is None:
            return None
        ordered = [""] * size
        for position, row in rows.items():
            ordered[row] = cells[position]
        return ordered

    groups = settings.columns("group_column", file, table.header)
    found = _described(table, ids=ids, paths=paths, labels=labels, groups=groups)
    position_of = {row: position for position, row in rows.items()}
    return Described(
        others=found.others.take([position_of.get(row) for row in range(size)]),
        ids=in_order(found.ids),
        paths=in_order(found.paths),
        labels=in_order(found.labels),
        groups=in_order(found.groups),
    )


def check_distinct(ids: list[str], file: Path | str) -> None:
    for name, count in Counter(ids).items():
        require(count == 1, f"{count} rows of {file} are called {name!r}. Give each its own id.")


def _described(
    table: Table, *, ids: int | None, paths: int | None, labels: int | None, groups: list[int]
) -> Described:
    return Described(
        others=other_columns(table, taken=[ids, paths, labels, *_row_places(table)], groups=groups),
        ids=None if ids is None else table.column(ids),
        paths=None if paths is None else _names_in(table, paths),
        labels=None if labels is None else table.labels([labels]),
        groups=table.groups(groups) if groups else None,
    )


def _row_places(table: Table) -> list[int]:
    return [place for place, name in enumerate(table.names) if name == "row"]


def _names_in(table: Table, place: int) -> list[str]:
    return [cell.replace("\\", "/") for cell in table.column(place)]


def _path_place(table: Table) -> int | None:
    """Find the column of paths by its name, or else by the suffixes of its first values."""
    place = table.find("path", _PATH_NAMES)
    if place is not None and any(table.frame[place]):
        return place
    for place, name in enumerate(table.names):
        if name not in _ID_NAMES and any(map(has_image_suffix, table.frame[place].head(100))):
            return place
    return None


def _label_place(table: Table) -> int | None:
    place = table.find("label", ["labels", "class", "classes"])
    place = table.find("label", LABEL_NAMES) if place is None else place
    return table.find("y") if place is None else place


def _is_text(cells: list[str]) -> bool:
    return any(
        character.isalpha() and character != "e" for cell in cells[:100] for character in cell
    )


def _distinct_columns(table: Table) -> dict[int, list[str]]:
    """Return the columns that could name the rows, since no value comes twice."""
    columns = {}
    for place, name in enumerate(table.names):
        cells = _names_in(table, place)
        is_counter = name in COUNTER_NAMES and not _is_text(cells)
        if all(cells) and len(set(cells)) == len(cells) and not is_counter:
            columns[place] = cells
    return columns


def _filled(table: Table) -> list[int]:
    """Return the positions of the rows that are not empty."""
    return [row for row, is_filled in enumerate(table.frame.ne("").any(axis=1)) if is_filled]


def _rows_by_number(table: Table, size: int) -> dict[int, int]:
    """Map each position in `table` to the row of features that its column `row` gives."""
    place = table.find("row")
    if place is None:
        return {}
    return _RowNames([str(row) for row in range(size)]).match(table, table.column(place))


def _rows_by_name(
    table: Table, places: list[int], own: Table, naming: set[int | None]
) -> dict[int, int]:
    """Map each position in `table` to a row of features, by the columns that name the same rows.

    Args:
        places: The columns of `table` that may serve.
        naming: Its columns of ids and of paths.
    """
    own_naming = {own.find("id", _ID_NAMES), _path_place(own)} - {None}
    distinct = _distinct_columns(own)
    filled = _filled(table)
    candidates = []
    for own_place in range(len(own.header)):
        if own_place not in distinct and own_place not in own_naming:
            continue
        names = _RowNames(_names_in(own, own_place))
        for place in places:
            keys = _names_in(table, place)
            is_shared = table.names[place] == own.names[own_place]
            # Numbers under two different names can agree by chance.
            if is_shared or _is_text(keys) or (place in naming and _is_text(names.names)):
                is_counted = keys == [str(row) for row in range(len(keys))]
                hits = len({keys[row] for row in filled if names.find(keys[row])})
                if (hits and (is_shared or not is_counted)) or (is_shared and place in naming):
                    candidates.append((hits, place, names, keys))

    most = max((hits for hits, *_ in candidates), default=0)
    if most < len(filled):
        together = _rows_by_all_shared(table, places, own)
        if together or not candidates:
            return together
    best = [candidate for candidate in candidates if candidate[0] == most]
    joins = {place: names.match(table, keys) for _, place, names, keys in best}
    first, *others = joins.values()
    require(
        all(join == first for join in others),
        f"The columns {titles(table.header, list(joins), ' and ')} of {table.file} name different "
        "rows of the features. Remove one, or add the right one as data.path_column.",
    )
    log.info("%s is joined by %s.", table.file.name, titles(table.header, list(joins)))
    return first


def _rows_by_all_shared(table: Table, places: list[int], own: Table) -> dict[int, int]:
    """Join by several shared columns that name a row only together, such as camera and frame."""
    shared = [place for place in places if table.names[place] in set(own.names) - {*COUNTER_NAMES}]
    if len(shared) < 2:
        return {}
    own_columns = [_names_in(own, own.names.index(table.names[place])) for place in shared]
    names = ["|".join(cells) for cells in zip(*own_columns, strict=True)]
    if len(set(names)) < len(names):
        return {}
    columns = [_names_in(table, place) for place in shared]
    keys = ["|".join(cells) for cells in zip(*columns, strict=True)]
    if not set(keys) & set(names):
        return {}
    log.info("%s is joined by %s.", table.file.name, titles(table.header, shared))
    return _RowNames(names).match(table, keys)


def _rows_by_position(table: Table, naming: int | None, own: Table, size: int) -> dict[int, int]:
    """Take the rows of `table` to be in the order of the features, unless that is in doubt."""
    file = table.file
    positions = _filled(table)
    numbers = [str(row) for row in range(size)]
    if naming is None:
        # An empty line is then an unlabelled row, but editors add some at the end.
        positions = list(range(max(min(size, len(table.lines)), positions[-1] + 1)))
    else:
        keys = table.column(naming)
        named = [keys[position] for position in positions]
        own_place = own.find("id", _ID_NAMES)
        own_place = _path_place(own) if own_place is None else own_place
        own_names = numbers if own_place is None else own.column(own_place)
        if named != numbers and set(named) <= set(numbers):
            require(
                own_names == numbers and len(named) < size,
                f"The ids in {file} may be row numbers. Add a column row that says which row of "
                "the features each line describes, counting from 0.",
            )
            return _RowNames(numbers).match(table, keys)
        require(
            numbers in (named, own_names),
            f"{file} names its rows, such as {named[0]!r}, and so do the features, such as "
            f"{own_names[0]!r}, but no name is in both. Give them a column that they share, or "
            "add a column row that counts the features from 0.",
        )
    require(
        len(positions) == size,
        f"{file} has {len(positions)} rows, and the features have {size}. Give a row for each, in "
        "their order, or add a column row that says which is meant, counting from 0.",
    )
    log.info("The rows of %s are taken to be in the order of the features.", file)
    return dict(zip(positions, range(size), strict=True))


@dataclass
class _RowNames:
    """Finds rows of features by their `names`: whole, or by a file name that only one has."""

    names: list[str]

    @cached_property
    def _by_whole_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, name in enumerate(self.names):
            if name:
                rows[normal_name(name)].append(row)
        return rows

    @cached_property
    def _by_file_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, name in enumerate(self.names):
            path = PurePath(normal_name(name))
            if _is_text([name]):
                for short in {path.name, path.stem}:
                    rows[short].append(row)
        return rows

    def find(self, key: str) -> list[int]:
        key = normal_name(key)
        rows = self._by_whole_name.get(key) or self._by_file_name.get(PurePath(key).name, [])
        if len(rows) > 1:
            rows = [row for row in rows if _ends_alike(key, self.names[row])]
        return rows

    def match(self, table: Table, keys: list[str]) -> dict[int, int]:
        """Map the position of each filled row of `table` to the row that its key names."""
        position_of: dict[int, int] = {}
        for position in _filled(table):
            key = keys[position]
            rows = self.find(key)
            if len(rows) != 1:
                raise InputError(
                    f"{table.file} names {key!r}, which fits {len(rows)} rows of the features. "
                    f"Their names run from {self.names[0]!r} to {self.names[-1]!r}."
                )
            if position_of.setdefault(rows[0], position) != position:
                raise InputError(f"{table.file} has two rows for {key!r}. Keep one of them.")
        return {position: row for row, position in position_of.items()}


def _ends_alike(first: str, second: str) -> bool:
    """Whether the two paths lie in the same folders, as far as both name any."""
    folders = (reversed(PurePath(each).parts[:-1]) for each in (first, second))
    return all(a == b for a, b in zip(*folders, strict=False))
