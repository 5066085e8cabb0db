"""Reading embeddings from a file, with the columns that describe their rows.

Axes: N rows, D features.
"""

import logging
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.io.containers import is_parquet, open_parquet, read_numpy
from byop_lightning.io.tables.cells import read_parquet
from byop_lightning.io.tables.columns import plain
from byop_lightning.io.tables.joining import DESCRIBING_NAMES
from byop_lightning.io.tables.table import Table, table_of_arrays
from byop_lightning.utils.blocks import as_matrix, by_blocks, check_count
from byop_lightning.utils.errors import InputError, require

log = logging.getLogger(__name__)

FEATURE_SUFFIXES = (".npy", ".npz", ".parquet")
_FEATURE_NAMES = ("features", "feature", "embeddings", "embedding", "x")
_OTHER_VECTOR_NAMES = re.compile(r"(^|_)(emb\w*|vec|vectors?|feats?|features?)($|_)")
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_VECTOR_TEXT = re.compile(rf"(\w+\()?[\[({{\s]*{_NUMBER}([,;\s]+{_NUMBER}){{2}}")
"""The start of a vector as JSON, Python, NumPy or PostgreSQL prints it."""


@dataclass
class FeatureFile:
    """Embeddings, and whatever else their file says about each row."""

    features: np.ndarray
    """The embeddings in float32, [N, D]."""
    table: Table
    """The other columns. It has no rows if there are none."""


def read_features(file: Path) -> FeatureFile:
    """Read a `.npy`, `.npz` or Parquet file."""
    require(file.is_file() or is_parquet(file), f"{file} is not a file. Check the path.")
    require(
        file.suffix.lower() in FEATURE_SUFFIXES or is_parquet(file),
        f"{file} must be a .npy, .npz or .parquet file. Save the embeddings with numpy.save.",
    )
    read = _from_parquet if is_parquet(file) else _from_numpy
    parts, table = read(file)
    features = parts[0]
    require(features.size, f"{file} has no rows of features. Give it one for each image.")
    check_count(len(features), f"rows in {file}")
    if len(parts) > 1 or features.dtype != np.float32 or features.flags.f_contiguous:
        with np.errstate(over="ignore"):  # The check of the rows names such a one.
            features = by_blocks(
                lambda block: np.hstack([part[block] for part in parts]),
                count=len(features),
                dtype=np.float32,
                may_spill=True,
            )
    return FeatureFile(features, table)


def holds_features(file: Path) -> bool:
    """Whether `file` is one of embeddings, and not a table of images."""
    if not is_parquet(file):
        return file.suffix.lower() in FEATURE_SUFFIXES
    import pyarrow

    with open_parquet(file) as source:
        first = next(source.iter_batches(batch_size=16), None)
    columns = first.columns if first else []
    num_floats = sum(pyarrow.types.is_floating(column.type) for column in columns)
    return any(map(_holds_vectors, columns)) or num_floats > len(columns) / 2


def _from_numpy(file: Path) -> tuple[list[np.ndarray], Table]:
    arrays = {name: as_matrix(x) for name, x in read_numpy(file, lone_name="features").items()}
    matrices = [name for name, x in arrays.items() if x.ndim == 2 and x.dtype.kind in "fiu"]
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
    require(
        matrices,
        f"{file} needs a matrix of numbers with a row for each image, and holds: {shapes}.",
    )
    chosen = _choose(file, matrices)
    features = arrays[chosen]
    columns = {name: x for name, x in arrays.items() if x.shape == (len(features),)}
    for name in arrays.keys() - columns.keys() - {chosen}:
        require(
            name not in DESCRIBING_NAMES or arrays[name].ndim != 1,
            f"{file} has {len(features)} rows of features, but {arrays[name].size} of {name}.",
        )
        log.info("Passed over %s in %s.", name, file)
    return [features], table_of_arrays(file, columns)


def _from_parquet(file: Path) -> tuple[list[np.ndarray], Table]:
    with open_parquet(file) as source:
        first = next(source.iter_batches(batch_size=16), None)
        if not first:
            raise InputError(f"{file} has no rows of features. Give it one for each image.")
        vectors = [name for name in source.schema_arrow.names if _holds_vectors(first[name])]
        if vectors:
            names = [_choose(file, vectors)]
            parts = [_matrix_of(file, names[0], source.read(names)[0])]
        else:
            names = _columns_of_numbers(file, source.schema_arrow)
            parts = [column.to_numpy()[:, None] for column in source.read(names).columns]
    for name in vectors:
        if name not in names:
            log.info("Passed over %s in %s.", name, file)
    return parts, Table.of_columns(file, *read_parquet(file, left_out={*names, *vectors}))


def _choose(file: Path, names: list[str]) -> str:
    """Choose the features among several matrices, by their names."""
    chosen = [name for name in names if plain(name) in _FEATURE_NAMES]
    chosen = chosen or [name for name in names if _OTHER_VECTOR_NAMES.search(plain(name))] or names
    require(
        len(chosen) < 2, f"{file} holds {' and '.join(chosen)}. Name just one of them features."
    )
    return chosen[0]


def _holds_vectors(column: Any) -> bool:
    """Whether an Arrow column starts with lists of numbers, or with such lists as text."""
    from pyarrow import types

    values = column.drop_null().to_pylist()
    if values and all(isinstance(value, str) for value in values):
        return any(_VECTOR_TEXT.match(value) for value in values)
    inner = getattr(column.type, "storage_type", column.type)
    is_list = hasattr(inner, "value_field")
    while hasattr(inner, "value_field"):
        inner = inner.value_type
    return is_list and (types.is_floating(inner) or types.is_integer(inner))


def _matrix_of(file: Path, name: str, column: Any) -> np.ndarray:
    """Stack an Arrow column of vectors, [N, D]."""
    rows = []
    for row, value in enumerate(column.to_numpy()):
        try:
            rows.append(_vector_of(value))
        except ValueError as error:
            raise InputError(
                f"Row {row} of {file} has no whole list of numbers in {name} ({error}). Save the "
                "embeddings as lists of floats."
            ) from error
    usual = Counter(map(len, rows)).most_common(1)[0][0]
    for row, vector in enumerate(rows):
        require(
            len(vector) == usual,
            f"Row {row} of {file} has {len(vector)} numbers in {name}, where most have {usual}. "
            "Remove that row, or embed its image again.",
        )
    return np.stack(rows)


def _vector_of(value: Any) -> np.ndarray:
    if value is None:
        return np.zeros(0, np.float32)
    if isinstance(value, str):
        inside = re.sub(r"^\w+\(|, *dtype=.*", "", value)
        return np.array(re.findall(r"[^\s,;\[\](){}]+", inside), np.float32)
    return np.concatenate(value) if value.dtype == object else value


def _columns_of_numbers(file: Path, schema: Any) -> list[str]:
    """Find the features of a file that has a column for each."""
    from pyarrow import types

    floats = [field.name for field in schema if types.is_floating(field.type)]
    numbers = [field.name for field in schema if types.is_integer(field.type)] + floats
    for field in schema:
        require(
            field.name in numbers or not _OTHER_VECTOR_NAMES.search(plain(field.name)),
            f"The column {field.name} of {file} is of the type {field.type}, and holds no lists "
            "of numbers. Save the embeddings as lists of floats.",
        )
    # Numbered columns, such as f0 to f383, leave out coordinates and sizes that lie beside them.
    families = defaultdict(list)
    for name in schema.names:
        if name in numbers and name[-1:].isdigit():
            families[name.rstrip("0123456789")].append(name)
    largest = max(families.values(), key=len, default=[])
    floats = [name for name in floats if plain(name) not in DESCRIBING_NAMES]
    names = largest if len(largest) > max(2, len(floats) / 2) else floats
    require(
        names,
        f"{file} needs a matrix of numbers with a row for each image: a column of lists, or a "
        f"column of floats for each feature. It holds {', '.join(schema.names)}.",
    )
    log.info("The features are %d columns of %s, %s to %s.", len(names), file, names[0], names[-1])
    return names
