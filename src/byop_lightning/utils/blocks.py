"""Working through many rows a block at a time, so that no step needs a second copy of them."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from byop_lightning.utils.errors import require

MAX_ROWS = 5_000_000
"""The most images of a run or a fit. docs/speed.md says what a million take."""
BLOCK_ROWS = 8192
MAX_BYTES_IN_MEMORY = 2**28


def check_count(count: int, what: str) -> None:
    require(
        count <= MAX_ROWS,
        f"There are over {MAX_ROWS:,} {what}, which is the limit. Run on a part of them, and label "
        "the others with predict.",
    )


def as_matrix(values: Any) -> Any:
    """Turn features [N, 1, D] or [N, D, 1, 1], as a pooling layer leaves them, into [N, D]."""
    shape: tuple[int, ...] = getattr(values, "shape", ())
    is_padded = len(shape) > 2 and sum(size > 1 for size in shape[1:]) == 1
    return values.reshape(shape[0], max(shape[1:])) if is_padded else values


def blocks(count: int) -> Iterator[slice]:
    """Cut `count` rows into slices."""
    # scikit-learn takes a second to import, and an export does not need it.
    from sklearn.utils import gen_batches

    return gen_batches(count, BLOCK_ROWS) if count else iter([])


def by_blocks(
    compute: Callable[[slice], np.ndarray], count: int, dtype: Any = None, may_spill: bool = False
) -> np.ndarray:
    """Join what `compute` gives for each block of `count` rows. See `spilling` for `may_spill`."""
    first = compute(slice(0, BLOCK_ROWS))
    joined = (spilling if may_spill else np.empty)((count, *first.shape[1:]), dtype or first.dtype)
    for part in blocks(count):
        joined[part] = compute(part) if part.start else first
    return joined


def rows_of(features: np.ndarray, rows: Sequence[int] | np.ndarray) -> np.ndarray:
    """Copy `features[rows]`, to a file if that is large."""
    return by_blocks(lambda part: features[rows[part]], len(rows), may_spill=True)


def mean_of(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the mean of `features[rows]`, [D]."""
    sums = (features[rows[part]].sum(axis=0, dtype=np.float64) for part in blocks(len(rows)))
    return (np.sum(list(sums), axis=0) / len(rows)).astype(np.float32)


def spilling(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Make an array of zeros. A large one lives in a temporary file, and is read at need."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size <= MAX_BYTES_IN_MEMORY:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # A disk that filled later would kill the process.
            try:
                os.posix_fallocate(file.fileno(), 0, size)
            except OSError as error:
                error.filename = tempfile.gettempdir()
                raise
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
