"""Finding copies and near-copies, such as burst shots, so that they count once as evidence.

Axes: N rows, U rows that differ in some bit, D features, K neighbours.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from byop_lightning.clustering.neighbors import IVFIndex, search, similarities_to
from byop_lightning.utils.blocks import blocks, by_blocks, mean_of

NEIGHBORS = 10
MEASURED = 500
"""The number of rows on which a large set's usual neighbour distance is measured."""
RADIUS_SHARE = 0.08
MIN_RADIUS = 1e-6
MAX_RADIUS = 0.05
"""A copy's radius is a share of the usual distance to a tenth neighbour, within these bounds."""


class Copies(NamedTuple):
    originals: np.ndarray
    """For each row the first of its copies, or itself, [N]."""
    radius: float
    """The cosine distance below which two rows are copies."""
    ranks: np.ndarray
    """Each row's place in an order that follows from the features alone, [N]."""


def find_copies(features: np.ndarray) -> Copies:
    """Group the unit vectors `features` [N, D] that are far nearer than neighbours usually are."""
    distinct, ranks = _in_order(features)
    nearest, distances = _closest(features, distinct)

    def leaders_within(radius: float) -> np.ndarray:
        """Return the first of each distinct row's copies, [U]."""
        rows, columns = np.nonzero(distances < radius)
        shape = (len(distinct), len(distinct))
        links = sparse.coo_array((np.ones(len(rows)), (rows, nearest[rows, columns])), shape)
        chains = connected_components(links, directed=False)[1]
        leaders = np.unique(chains, return_index=True)[1][chains]
        # A chain of near-copies can reach far, as the frames of a film do.
        is_near = 1 - similarities_to(features, leaders[:, None], distinct)[:, 0] < 2 * radius
        return np.where(is_near, leaders, np.arange(len(distinct)))

    # In a long burst the tenth neighbour is a copy too, so a generous radius sets those aside.
    mean = mean_of(features, distinct)
    generous = min(MAX_RADIUS, RADIUS_SHARE * (1 - mean @ mean))
    leaders, sizes = np.unique(leaders_within(generous), return_counts=True)
    # A few tight knots are classes, and not bursts.
    apart = distinct[leaders] if (sizes > 1).sum() > NEIGHBORS else distinct
    radius = MIN_RADIUS
    # With fewer rows, the tenth neighbour is often of another class.
    if len(distinct) > 4 * NEIGHBORS:
        usual = np.quantile(_tenth_distances(features, apart), 0.8)
        radius = float(np.clip(RADIUS_SHARE * usual, MIN_RADIUS, MAX_RADIUS))
    _, firsts, sets = np.unique(
        leaders_within(radius)[ranks], return_index=True, return_inverse=True
    )
    return Copies(firsts[sets], radius, ranks)


def _in_order(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the rows along a fixed direction, which rounding hardly disturbs.

    Returns:
        One of each set of equal rows, in that order, [U]. And each row's place among them, [N].
    """
    random = np.random.default_rng(0)
    mixers = random.integers(2**63, size=features.shape[1], dtype=np.uint64) | 1
    direction = random.normal(size=features.shape[1])
    hashes = by_blocks(lambda part: features[part].view(np.uint32) @ mixers, len(features))
    heights = by_blocks(lambda part: (features[part] * direction).sum(axis=1), len(features))
    _, firsts, inverse_index = np.unique(hashes, return_index=True, return_inverse=True)
    order = np.argsort(heights[firsts], kind="stable")
    return firsts[order], np.argsort(order)[inverse_index]


def _closest(features: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest among some `rows` and their distances, [U, K]. Close ones are exact."""
    if len(rows) <= 2 * MEASURED:
        nearest, similarities = search(features[rows], NEIGHBORS)
        return nearest, 1 - similarities
    # Copies lie so near each other that they share a cell, or lie either side of its wall.
    halved = by_blocks(lambda part: features[rows[part]], len(rows), np.float16)
    nearest, similarities = IVFIndex(halved).search(NEIGHBORS, probes=2)
    close = np.flatnonzero(similarities[:, 0] > 1 - 2 * MAX_RADIUS)
    for part in blocks(len(close)):  # Half precision is too coarse for the radius.
        own = features[rows[close[part]]]
        theirs = rows[nearest[close[part]]].T
        similarities[close[part]] = np.transpose([np.vecdot(own, features[x]) for x in theirs])
    return nearest, 1 - similarities


def _tenth_distances(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the distances of some of the `rows` to their tenth neighbours, searched exactly."""
    queries = features[rows[:: 1 + len(rows) // MEASURED]]
    best = np.zeros((len(queries), 0))
    for part in blocks(len(rows)):
        found = search(features[rows[part]], NEIGHBORS + 1, queries)[1]
        best = np.sort(np.c_[best, found])[:, -NEIGHBORS - 1 :]
    return 1 - best[:, 0]


def stand_ins(copies: Copies, labels: np.ndarray, open_pool: bool) -> np.ndarray:
    """Return the row that stands for each row, [N]: its lowest-ranked copy with the same label.

    In an open pool, a labelled copy stands for the unlabelled ones too.
    """
    order = np.lexsort((labels, copies.ranks, labels < 0))
    sets = copies.originals[order]
    labels = labels[order]
    if open_pool:
        _, firsts, inverse_index = np.unique(sets, return_index=True, return_inverse=True)
        labels = np.where(labels < 0, labels[firsts][inverse_index], labels)
    keys = sets * (labels.max() + 2) + labels + 1
    _, firsts, inverse_index = np.unique(keys, return_index=True, return_inverse=True)
    return order[firsts[inverse_index]][np.argsort(order)]
