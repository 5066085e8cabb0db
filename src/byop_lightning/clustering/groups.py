"""Numbering rows: by their group, such as a burst or a patient, by their label, or by k-means."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans

from byop_lightning.utils.errors import require
from byop_lightning.utils.labels import label_values


def number_groups(groups: Any, num_rows: int) -> np.ndarray:
    """Number the `groups` in order of appearance, [N]. A row without one is alone in its own."""
    if groups is None:
        return np.arange(num_rows)
    if type(groups) is np.ndarray and groups.dtype.kind == "i" and groups.shape == (num_rows,):
        return renumbered(np.where(groups == -1, groups.min() - 1 - np.arange(num_rows), groups))
    values = label_values(groups)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    require(
        values.shape == (num_rows,),
        f"groups must hold one entry for each of the {num_rows} rows, not have shape "
        f"{values.shape}. Give None for a row that belongs to no group.",
    )
    numbers: dict[Any, int] = {}
    keys = ((row,) if value in (None, "") else value for row, value in enumerate(values.tolist()))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def shared_groups(groups: np.ndarray) -> np.ndarray | None:
    """Return the numbered `groups`, or None if no two rows share one."""
    return None if groups.max() + 1 == len(groups) else groups


def renumbered(groups: np.ndarray) -> np.ndarray:
    """Number some rows' `groups` again, without gaps and in order of appearance."""
    _, firsts, inverse_index = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse_index]


def at_least(count: int, groups: np.ndarray) -> np.ndarray:
    """Deal the rows of each group into equal parts, if there are fewer than `count` groups.

    A row needs that many neighbours, and three sites are too few to give it one from each.
    """
    num_parts = -(-count // (groups.max() + 1))
    order = np.argsort(groups, kind="stable")
    places = np.argsort(order) - np.searchsorted(groups[order], groups)
    return renumbered(groups * num_parts + places % num_parts)


def weights_of(groups: np.ndarray) -> np.ndarray:
    """Weigh each row so that each group weighs 1, [N]."""
    return (1 / np.bincount(groups)[groups]).astype(np.float32)


def folds_of(labels: np.ndarray, groups: np.ndarray, n_folds: int) -> np.ndarray:
    """Deal the labelled rows into folds, class by class. A group's rows stay together.

    Returns:
        Each row's fold, or -1 if it has no label, [N].
    """
    rows = np.flatnonzero(labels >= 0)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    folds = np.full(len(labels), -1)
    folds[rows] = renumbered(groups[rows]) % n_folds
    return folds


def one_hot(parts: np.ndarray, count: int | None = None) -> sparse.csr_array:
    """Turn labels [N] into a sparse one-hot matrix, [N, C]. The label -1 gives a row of zeros."""
    rows = np.flatnonzero(parts >= 0)
    entries = np.ones(len(rows), np.float32), (rows, parts[rows])
    return sparse.csr_array(entries, (len(parts), count or parts.max() + 1))


def k_means(points: np.ndarray, count: int, seed: int, num_starts: int = 3) -> np.ndarray:
    """Cluster `points`, and number the parts without gaps. Copies may leave fewer than `count`."""
    with warnings.catch_warnings(action="ignore"):
        parts = KMeans(count, n_init=num_starts, random_state=seed).fit_predict(points)
    return np.unique(parts, return_inverse=True)[1]
