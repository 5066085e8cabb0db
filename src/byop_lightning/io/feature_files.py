"""Reading embeddings, and the columns that describe their rows, from files."""

import logging
import re
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.clustering.inputs import check_rows
from byop_lightning.io.columns import TableSettings, plain
from byop_lightning.io.sheets import column_of, read_sheet
from byop_lightning.utils.blocks import MOST_BYTES_IN_MEMORY, by_blocks, check_count
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.text import normal_name

log = logging.getLogger(__name__)
FEATURE_SUFFIXES = (".npy", ".npz", ".parquet")
_FEATURE_NAMES = ("features", "feature", "embeddings", "embedding", "x")
_COLUMN_NAMES = {
    "row": ("row",),
    "id": ("id", "ids"),
    "path": ("path", "paths", "file", "files", "filename", "file_name", "filepath", "image"),
    "label": ("label", "labels", "y", "class", "classes"),
}
_ALL_NAMES = {name for names in _COLUMN_NAMES.values() for name in names}
Columns = dict[str, list[str]]
"""Text by kind of column: `row`, `id`, `path` or `label`. An empty cell is an empty string."""


@dataclass
class FeatureFile:
    features: np.ndarray
    """Float32, [N, D]."""
    columns: Columns


def read_features(file: Path) -> FeatureFile:
    """Read a `.npy`, `.npz` or Parquet file. Nothing in it is ever unpickled."""
    arrays = _read_arrays(file)
    # Data sets ship their true classes under these names, and training must not see those.
    described = _columns_in(file, {k: v for k, v in arrays.items() if not k.startswith("class")})
    names = _names_of_features(file, arrays)
    parts = [arrays[name].reshape(len(arrays[name]), -1) for name in names]
    features = parts[0]
    check_count(len(features), f"rows in {file}")
    if len(parts) > 1 or features.dtype != np.float32 or features.flags.f_contiguous:
        with np.errstate(over="ignore"):  # The row is named below.
            features = by_blocks(
                lambda rows: np.hstack([each[rows] for each in parts]),
                len(features),
                np.float32,
                True,
            )
    unused = [name for name in arrays if name not in {*names, *described.values()}]
    if unused:
        log.info("Passed over these parts of %s: %s.", file, ", ".join(unused))
    columns = {kind: _as_text(kind, arrays[name]) for kind, name in described.items()}
    for kind, cells in columns.items():
        require(
            len(cells) == len(features),
            f"{file} has {len(features)} rows of features, but {len(cells)} of {described[kind]}.",
        )
    check_rows(features, str(file), ids_in(columns))
    return FeatureFile(features, columns)


def read_columns(file: Path, settings: TableSettings) -> Columns:
    """Read the ids, paths and labels in a table, or in a NumPy file."""
    wanted = "one of the columns id, path and label, or the one that data.label_column names"
    columns: Columns = {}
    if file.suffix.lower() in FEATURE_SUFFIXES:
        arrays = _read_arrays(file, lone_array="label")
        header = [name for name, each in arrays.items() if each.ndim == 1]
        for kind, place in _places(file, header, settings).items():
            columns[kind] = _as_text(kind, arrays[header[place]])
        require(columns, f"{file} needs {wanted}. It holds {', '.join(arrays)}.")
        require(len({*map(len, columns.values())}) == 1, f"The arrays of {file} differ in length.")
        return columns
    names = _ALL_NAMES | settings.names
    header, rows, grid = read_sheet(
        file, lambda header: bool(names & set(map(plain, header))), wanted, settings.encoding
    )
    for kind, place in _places(file, header, settings).items():
        for line, cells in rows.items():
            grid.check_closed(line, cells[place])
        columns[kind] = _as_text(kind, [cells[place] for cells in rows.values()])
    return columns


def _places(file: Path, header: list[str], settings: TableSettings) -> dict[str, int]:
    """Return the place in `header` of each kind of column that there is."""
    chosen = {kind: settings.columns(f"{kind}_column", file, header) for kind in ("path", "label")}
    require(max(map(len, chosen.values())) < 2, "With data=features, a setting names one column.")
    spelled = list(map(plain, header))
    places = {
        kind: chosen[kind][0] if chosen.get(kind) else column_of(file, spelled, kind, names)
        for kind, names in _COLUMN_NAMES.items()
    }
    return {kind: place for kind, place in places.items() if place is not None}


def ids_in(columns: Columns) -> list[str] | None:
    return columns.get("id", columns.get("path"))


def check_distinct(ids: list[str], file: Path | str) -> None:
    for name, count in Counter(ids).items():
        require(count == 1, f"{count} rows of {file} are called {name!r}. Give each its own id.")


def _read_arrays(file: Path, lone_array: str = "features") -> dict[str, np.ndarray]:
    """Return the arrays or columns by their names, in lower case."""
    suffix = file.suffix.lower()
    require(file.is_file(), f"{file} is not a file. Check the path.")
    require(
        suffix in FEATURE_SUFFIXES,
        f"{file} must be a .npy, .npz or .parquet file. Save the embeddings with numpy.save.",
    )
    try:
        if suffix == ".parquet":
            arrays = _read_parquet(file)
        elif suffix == ".npy" and file.stat().st_size > MOST_BYTES_IN_MEMORY:
            arrays = {lone_array: np.lib.format.open_memmap(file, mode="c")}
        else:
            with file.open("rb") as stream:
                loaded = np.load(stream, allow_pickle=False)
                arrays = {lone_array: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except InputError:
        raise
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        require(
            "Object arrays" not in str(error),
            f"{file} holds Python objects, which are not safe to load. Save numbers as floats, and "
            "text with .astype(str).",
        )
        raise InputError(f"{file} is damaged, or is no {suffix} file. Save it again.") from error
    return {name.strip().casefold(): np.asarray(array) for name, array in arrays.items()}


def _read_parquet(file: Path) -> dict[str, np.ndarray]:
    from pyarrow import parquet, types

    table = parquet.read_table(file)
    arrays = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        arrays[name] = column.to_numpy()
        is_list = hasattr(column.type, "value_type")
        if is_list and types.is_floating(column.type.value_type) and len(column):
            lengths = [0 if each is None else len(each) for each in arrays[name]]
            usual = Counter(lengths).most_common(1)[0][0]
            for row, length in enumerate(lengths):
                require(
                    length == usual,
                    f"Row {row} of {file} has {length} numbers in {name}, where most have {usual}. "
                    "Remove that row, or embed its image again.",
                )
            arrays[name] = np.stack(arrays[name])
    return arrays


def _names_of_features(file: Path, arrays: dict[str, np.ndarray]) -> list[str]:
    """Find the one matrix of features or, in Parquet, the columns of floats."""
    matrices = [
        name for name, each in arrays.items() if each.ndim == 2 and each.dtype.kind in "fiu"
    ]
    names = [name for name in matrices if name in _FEATURE_NAMES] or matrices
    require(len(names) < 2, f"{file} holds {' and '.join(names)}. Name just one of them features.")
    if not names and file.suffix.lower() == ".parquet":
        floats = [name for name, each in arrays.items() if each.dtype.kind == "f"]
        names = [name for name in floats if name not in _ALL_NAMES]
        log.info("The features are the %d columns of floats in %s.", len(names), file)
    shapes = ", ".join(f"{name} {list(each.shape)}" for name, each in arrays.items())
    require(
        names and arrays[names[0]].size,
        f"{file} needs a matrix of numbers with a row for each image, and holds: {shapes}.",
    )
    return names


def _columns_in(file: Path, arrays: dict[str, np.ndarray]) -> dict[str, str]:
    """Return the name of the array for each kind of column that there is."""
    header = [name for name, each in arrays.items() if each.ndim == 1]
    return {kind: header[at] for kind, at in _places(file, header, TableSettings()).items()}


def _as_text(kind: str, values: Any) -> list[str]:
    cells = []
    for value in values:
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        is_missing = value is None or (isinstance(value, float | np.floating) and np.isnan(value))
        cells.append("" if is_missing else text.strip())
    # pandas writes a column of whole numbers with gaps as floats.
    if all(re.fullmatch(r"(-?\d+\.0)?", cell) for cell in cells):
        cells = [cell.removesuffix(".0") for cell in cells]
    if kind == "label":
        return ["" if cell == "-1" else normal_name(cell) for cell in cells]
    return [cell.replace("\\", "/") for cell in cells] if kind == "path" else cells
