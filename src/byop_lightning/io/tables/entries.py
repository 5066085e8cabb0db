"""A table that lists image files and their labels, however another tool has laid it out."""

import logging
from pathlib import Path
from typing import NamedTuple

from byop_lightning.io.containers import is_parquet, unpack_images
from byop_lightning.io.own_columns import OwnColumns
from byop_lightning.io.tables.columns import (
    LABEL_NAMES,
    TableSettings,
    folder_column,
    label_columns,
    naming_columns,
    path_column,
    plain,
    titles,
)
from byop_lightning.io.tables.locating import Finder
from byop_lightning.io.tables.table import Table, other_columns, read_table
from byop_lightning.utils.errors import InputError, require

log = logging.getLogger(__name__)

SAMPLE_ROWS = 400
"""The number of rows from which the column of file names is recognised."""


class Entry(NamedTuple):
    """One row of a table of images."""

    path: Path
    """The image's file, which need not exist."""
    label: str
    """An empty string stands for no label."""
    line: int
    group: str
    packed_name: str | None = None
    """The image's name in the table, if the table holds the image itself."""


class Entries(NamedTuple):
    """The rows of a table of images, and its other columns in their order."""

    rows: list[Entry]
    columns: OwnColumns


def read_entries(
    file: Path, finder: Finder, settings: TableSettings, cache_dir: str | Path | None = None
) -> Entries:
    """Read each row's image and label. Images within the table are unpacked into the cache."""
    table = read_table(
        file,
        encoding=settings.encoding,
        names=settings.names,
        is_image=lambda cell: bool(finder.match(cell).files),
    )
    may_hold_images = is_parquet(file) and not _names_files(table, finder)
    packed = unpack_images(file, cache_dir) if may_hold_images else None
    group_columns = settings.columns("group_column", file, table.header)
    if packed:
        named = [place for place, name in enumerate(table.header) if name == packed.column]
        label_places = _label_columns(table, named, settings)
        labels = table.labels(label_places)
        groups = table.groups(group_columns)
        entries = list(map(Entry, packed.files, labels, table.lines, groups, packed.names))
        return Entries(
            entries, other_columns(table, taken=named + label_places, groups=group_columns)
        )

    table = table.without_empty_rows()
    require(table.lines, f"{file} lists no images. Give it a row for each.")
    paths = settings.columns("path_column", file, table.header) or _path_columns(
        table, finder, settings
    )
    label_places = _label_columns(table, paths, settings)
    labels = table.labels(label_places)
    cells = {}
    rows = zip(table.lines, labels, zip(*map(table.column, paths), strict=True), strict=True)
    for line, label, parts in rows:
        if parts[-1]:
            cells[line] = "/".join(filter(None, parts))
        elif label:
            raise InputError(f"Line {line} of {file} has the label {label}, but no path. Add one.")
    label_at = dict(zip(table.lines, labels, strict=True))
    group_at = dict(zip(table.lines, table.groups(group_columns), strict=True))
    paths_at = finder.locate(cells, file)
    entries = [Entry(path, label_at[line], line, group_at[line]) for line, path in paths_at.items()]
    columns = other_columns(table, taken=[paths[-1], *label_places], groups=group_columns)
    position_at = {line: position for position, line in enumerate(table.lines)}
    return Entries(entries, columns.take([position_at[line] for line in paths_at]))


def _sample_of(table: Table) -> list[list[str]]:
    return table.frame.iloc[:: 1 + len(table.frame) // SAMPLE_ROWS].to_numpy().tolist()


def _names_files(table: Table, finder: Finder) -> bool:
    """Whether a column names a file in most rows. Files take precedence over embedded images."""
    sample = _sample_of(table)
    for cells in zip(*sample, strict=True):
        matches = [finder.match(cell).files for cell in cells]
        if 2 * len({files[0] for files in matches if len(files) == 1}) > len(sample):
            return True
    return False


def _path_columns(table: Table, finder: Finder, settings: TableSettings) -> list[int]:
    """Find the column of files, and before it any column of their folders."""
    sample = _sample_of(table)
    files = path_column(table.file, table.header, naming_columns(sample, finder), sample)
    has_labels = any(name in LABEL_NAMES for name in table.names) or settings.label_column
    others = [
        place
        for place, name in enumerate(table.names)
        if place != files and name not in LABEL_NAMES
    ]
    # Without a column of labels, one that names the images' folders may well hold their classes.
    folders = folder_column(sample, files, others, finder) if has_labels else None
    return [files] if folders is None else [folders, files]


def _label_columns(table: Table, paths: list[int], settings: TableSettings) -> list[int]:
    header = table.header
    places = settings.columns("label_column", table.file, header)
    taken = paths + settings.columns("group_column", table.file, header)
    not_labels = set(map(plain, settings.not_labels))
    taken += [place for place, name in enumerate(table.names) if name in not_labels]
    if not (places or settings.has_no_labels):
        rows = table.frame.to_numpy().tolist()
        places = label_columns(table.file, header, taken, rows, settings)
    if [table.names[place] for place in paths + places] != ["path", "label"]:
        log.info(
            "Columns of %s: %s for the images, and %s for the labels.",
            table.file.name,
            titles(header, paths),
            titles(header, places) or "none",
        )
    return places
