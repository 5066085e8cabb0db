"""Checking embeddings and labels as people hold them: in arrays, tensors, lists or data frames."""

import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.preprocessing import normalize
from sklearn.utils.validation import validate_data

from byop_lightning.clustering.groups import number_groups
from byop_lightning.utils.blocks import as_matrix, by_blocks, check_count
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.labels import label_values

MAX_WIDTH = 8192
"""Whitening takes time that grows with the cube of the width."""
MIN_WIDTH = 4
"""With fewer columns, direction says too little: such rows are points on a map."""
MAX_NARROW_ROWS = 100
"""A table of up to this many rows may be narrower, as those of scikit-learn's checks are."""


class FitInput(NamedTuple):
    """The arguments of a fit, checked and numbered."""

    features: np.ndarray
    """The rows at unit length, in float32, [N, D]."""
    labels: np.ndarray
    """Each row's place among the `classes`, or -1, [N]."""
    groups: np.ndarray
    classes: np.ndarray


def checked_fit_input(estimator: BaseEstimator, X: Any, y: Any, groups: Any) -> FitInput:
    features = checked_rows(estimator, X, reset=True)
    classes, labels = number_classes(y, len(features))
    return FitInput(features, labels, number_groups(groups, len(features)), classes)


def checked_rows(estimator: BaseEstimator, X: Any, reset: bool) -> np.ndarray:
    """Return the rows of `X` at unit length, in float32. `reset` is for a fit."""
    features = validate_data(
        estimator,
        as_matrix(untensored(X)),
        reset=reset,
        dtype=[np.float32, np.float64, np.float16],
        ensure_all_finite=False,
    )
    check_rows(features, "X")
    if reset:
        check_width(features, "X")
    return unit_rows(features)


def check_numbers(estimator: BaseEstimator) -> None:
    """Refuse a parameter of a step that is not a number above 0, or not whole where it counts."""
    for name, value in estimator.get_params().items():
        is_count = name.startswith("n_")
        is_number = isinstance(value, Integral if is_count else Real)
        # Without steps, nothing is averaged.
        is_valid = is_number and (0 < value < np.inf or (name, value) == ("n_steps", 0))
        require(
            is_valid or name == "n_clusters",
            f"{name} must be a {'whole ' * is_count}number above 0, not {value!r}.",
        )


def untensored(values: Any) -> Any:
    """Turn a tensor into a NumPy array, wherever it lives. Anything else stays as it is."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return (values.float() if values.is_floating_point() else values).numpy()


def check_width(features: np.ndarray, name: str, most_narrow_rows: int = MAX_NARROW_ROWS) -> None:
    """Refuse to fit `features` [N, D] that have too few columns to be compared by direction."""
    num_rows, width = features.shape
    if width >= MIN_WIDTH:
        return
    message = (
        f"Rows are compared by their direction, and {name} has only {width} feature(s), where "
        f"that takes at least {MIN_WIDTH}. Give the embeddings as they were before t-SNE, UMAP "
        "or PCA. For points on a map, use sklearn.cluster.HDBSCAN."
    )
    require(width > 1 and num_rows <= most_narrow_rows, message)
    warnings.warn(message, stacklevel=3)


def check_rows(features: np.ndarray, name: str, ids: Sequence[str] | None = None) -> None:
    """Refuse `features` [N, D] if a row has no direction, and name the first such row."""
    check_count(len(features), f"rows in {name}")
    require(
        features.shape[1] <= MAX_WIDTH,
        f"{name} has {features.shape[1]:,} columns, and the limit is {MAX_WIDTH:,}. Give a row "
        "for each image, and reduce wide ones, such as with PCA.",
    )
    # A row's largest entry is NaN if any is.
    peaks = by_blocks(lambda part: np.abs(features[part]).max(axis=1), len(features))
    faults = {
        "holds NaN": np.isnan(peaks),
        "holds an infinite value": np.isinf(peaks),
        "is all zeros": peaks == 0,
    }
    for fault, is_faulty in faults.items():
        rows = np.flatnonzero(is_faulty)
        if len(rows):
            which = f" ({ids[rows[0]]})" if ids else ""
            total = f" That is true of {len(rows):,} rows." if len(rows) > 1 else ""
            raise InputError(
                f"Row {rows[0]}{which} of {name} {fault}, counting from 0.{total} Remove such "
                "rows, or embed their images again."
            )


def unit_rows(features: np.ndarray) -> np.ndarray:
    """Copy `features` [N, D] at unit length, in float32."""

    def of_block(part: slice) -> np.ndarray:
        # The squares of very large or small entries would leave float32's range.
        block = features[part].astype(np.result_type(features, np.float32))
        block /= np.abs(block).max(axis=1, keepdims=True)
        return normalize(np.ascontiguousarray(block, np.float32), copy=False)

    return by_blocks(of_block, len(features))


def number_classes(y: Any, num_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes in `y`, and each row's place among them, or -1 if it has none."""
    if y is None:
        return np.array([], int), np.full(num_rows, -1)
    if type(y) is np.ndarray and y.dtype.kind == "i" and y.shape == (num_rows,):
        known = np.unique(y[y != -1]).astype(int)  # The same as below, but far quicker.
        return known, np.where(y == -1, -1, np.searchsorted(known, y))
    values = label_values(y)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    require(values.ndim == 1, f"y must hold one class for each row, not have shape {values.shape}.")
    first_unpaired = f"row {min(len(values), num_rows)}"
    require(
        len(values) == num_rows,
        f"X has {num_rows} rows and y has {len(values)}, so {first_unpaired} is the first with no "
        "partner. Give None in y where a class is not known.",
    )
    given = [_class_of(value, row) for row, value in enumerate(values)]
    last_rows = {type(each): row for row, each in enumerate(given) if each is not None}
    require(
        len(last_rows) < 2,
        f"y has text in row {last_rows.get(str)}, and a number in row {last_rows.get(int)}. "
        "Use one or the other.",
    )
    classes = sorted({each for each in given if each is not None})
    places = {each: place for place, each in enumerate(classes)}
    return np.array(classes), np.array([places.get(each, -1) for each in given])


def number_answers(
    junk: Iterable[int], excluded: Iterable[tuple[int, Any]], classes: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Return a mask of the `junk` rows, and the `excluded` pairs with their classes' places."""
    places = {name: place for place, name in enumerate(classes.tolist())}
    is_junk = given < -1

    def checked(row: Any, name: str) -> int:
        is_row = (
            isinstance(row, Integral) and not isinstance(row, bool) and 0 <= int(row) < len(given)
        )
        require(is_row, f"{name} has {row!r}, and the rows of X are 0 to {len(given) - 1}.")
        return int(row)

    for row in junk:
        require(given[checked(row, "junk")] < 0, f"Row {row} is in junk, and has a class in y.")
        is_junk[row] = True
    pairs = []
    for row, name in excluded:
        require(name in places, f"excluded has the class {name!r}, which is not in y.")
        require(
            given[checked(row, "excluded")] != places[name],
            f"Row {row} is both in and not in {name!r}.",
        )
        pairs.append((int(row), places[name]))
    return is_junk, pairs


def _class_of(value: Any, row: int) -> Any:
    """Return text, an integer, or None for an unknown class."""
    if value is None:
        return None
    if isinstance(value, str):
        return str(value)
    require(
        isinstance(value, Real) and float(value).is_integer(),
        f"Row {row} of y is {value!r}. A class is text or a whole number.",
    )
    return int(value)
