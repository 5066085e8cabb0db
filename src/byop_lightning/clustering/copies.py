"""Finding copies and near-copies, such as burst shots, so that they count once as evidence."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from byop_lightning.clustering.ivf import IVFIndex
from byop_lightning.clustering.neighbors import search, similarities_to
from byop_lightning.utils.blocks import blocks, by_blocks

NEIGHBORS = 10
MEASURED = 500
"""In a large set, the usual distance is measured on so many rows."""
RADIUS_SHARE = 0.08
RADIUS_RANGE = (1e-6, 0.05)
"""A copy lies within this share of the usual distance to a row's tenth neighbour."""


class Copies(NamedTuple):
    originals: np.ndarray
    """For each row the first of its copies, or itself, [N]."""
    radius: float
    """The cosine distance below which two rows are copies."""


def find_copies(features: np.ndarray) -> Copies:
    """Group the unit vectors `features` [N, D] that are far nearer than neighbours usually are."""
    mixers = np.random.default_rng(0).integers(2**63, size=features.shape[1], dtype=np.uint64) | 1
    hashes = by_blocks(lambda part: features[part].view(np.uint32) @ mixers, len(features))
    _, firsts, inverse_index = np.unique(hashes, return_index=True, return_inverse=True)
    size = len(firsts)
    radius = RADIUS_RANGE[0]
    if size <= 2 * MEASURED:
        nearest, similarities = search(features[firsts], NEIGHBORS)
        tenth = similarities[:, -1:]
    else:
        # Copies lie so near each other that they share a cell, or lie either side of its wall.
        halved = by_blocks(lambda part: features[firsts[part]], size, np.float16)
        nearest, similarities = IVFIndex(halved).search(NEIGHBORS, probes=2)
        is_near = similarities > 1 - 2 * RADIUS_RANGE[1]
        rows = np.flatnonzero(is_near[:, 0])
        for part in blocks(len(rows)):  # Half precision is too coarse for the radius.
            own = features[firsts[rows[part]]]
            theirs = firsts[nearest[rows[part]]].T
            similarities[rows[part]] = np.transpose([(own * features[x]).sum(1) for x in theirs])
        tenth = _tenth_similarities(features, firsts)
    if size > 4 * NEIGHBORS:  # With fewer, the tenth neighbour is often of another class.
        radius = float(np.clip(RADIUS_SHARE * np.quantile(1 - tenth, 0.8), *RADIUS_RANGE))
    rows, ranks = np.nonzero(1 - similarities < radius)
    links = sparse.coo_array((np.ones(len(rows)), (rows, nearest[rows, ranks])), (size, size))
    groups = connected_components(links, directed=False)[1][inverse_index]
    originals = np.unique(groups, return_index=True)[1][groups]
    # A chain of near-copies can reach far, as the frames of a film do.
    is_near = 1 - similarities_to(features, originals[:, None])[:, 0] < 2 * radius
    return Copies(np.where(is_near, originals, firsts[inverse_index]), radius)


def _tenth_similarities(features: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Return some `distinct` rows' similarities to their tenth neighbours, searched exactly."""
    queries = features[distinct[:MEASURED]]
    best = np.zeros((MEASURED, 0))
    for part in blocks(len(distinct)):
        found = search(features[distinct[part]], NEIGHBORS + 1, queries)[1]
        best = np.sort(np.c_[best, found])[:, -NEIGHBORS - 1 :]
    return best[:, 0]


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
