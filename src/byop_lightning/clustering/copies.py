"""Finding copies and near-copies, such as burst shots, so that they count once as evidence."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from byop_lightning.functional.neighbors import search

NEIGHBORS = 10
RADIUS_SHARE, RADIUS_RANGE = 0.08, (1e-6, 0.05)
"""A copy lies within this share of the usual distance to a row's tenth neighbour."""


class Copies(NamedTuple):
    originals: np.ndarray
    """For each row the first of its copies, or itself, [N]."""
    radius: float
    """The cosine distance below which two rows are copies."""


def find_copies(features: np.ndarray) -> Copies:
    """Group the unit vectors `features` [N, D] that are far nearer than neighbours usually are."""
    as_bytes = features.view(f"V{features[0].nbytes}")[:, 0]
    _, firsts, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    distinct, size, radius = features[firsts], len(firsts), RADIUS_RANGE[0]
    nearest, similarities = search(distinct, NEIGHBORS)
    if size > 4 * NEIGHBORS:  # With fewer, the tenth neighbour is often of another class.
        usual = np.quantile(1 - similarities[:, -1], 0.8)
        radius = float(np.clip(RADIUS_SHARE * usual, *RADIUS_RANGE))
    rows, ranks = np.nonzero(1 - similarities < radius)
    links = sparse.coo_array((np.ones(len(rows)), (rows, nearest[rows, ranks])), (size, size))
    groups = connected_components(links, directed=False)[1][places]
    originals = np.unique(groups, return_index=True)[1][groups]
    # A chain of near-copies can reach far, as the frames of a film do.
    is_near = 1 - np.einsum("nd,nd->n", features, features[originals]) < 2 * radius
    return Copies(np.where(is_near, originals, firsts[places]), radius)


def stand_ins(originals: np.ndarray, labels: np.ndarray, open_pool: bool) -> np.ndarray:
    """Return the row that stands for each row, [N]: its first copy with the same label.

    In an open pool, a labelled copy stands for the unlabelled ones too.
    """
    labels = labels.copy()
    if open_pool:
        of_group = np.full(len(labels), -1)
        of_group[originals[labels >= 0]] = labels[labels >= 0]
        labeled_first = np.argsort(labels < 0, kind="stable")
        labels = np.where(labels < 0, of_group[originals], labels)
    else:
        labeled_first = np.arange(len(labels))
    keys = originals * (labels.max() + 2) + labels + 1
    kinds, firsts = np.unique(keys[labeled_first], return_index=True)
    return labeled_first[firsts][np.searchsorted(kinds, keys)]
