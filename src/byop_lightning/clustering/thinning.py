"""Thinning the large classes of a large pool, and sparing the small ones.

Nobody knows the classes yet, but a random walk along the neighbour graph tells their sizes apart:
within a small class it keeps meeting the same points, and within a large one it does not.

Axes: N points, K neighbours.
"""

import numpy as np
from scipy import sparse

from byop_lightning.clustering.ridge import stratified_sample

SAMPLE = 16_000
MOST_LABELED = 8_000
"""How many unlabelled and labelled points stay."""
STEPS = 6
SKETCHES = 32
EVEN_SHARE = 0.3
"""That share of the sample is drawn evenly, so that the largest classes keep enough points."""


def even_sample(labels: np.ndarray) -> np.ndarray:
    """Choose as many points as stay, before their neighbours are known."""
    unlabeled = np.flatnonzero(labels < 0)
    evenly = unlabeled[:: 1 + len(unlabeled) // SAMPLE]
    return np.union1d(evenly, stratified_sample(labels, MOST_LABELED))


def thinned(nearest: np.ndarray, labels: np.ndarray, is_junk: np.ndarray, count: int) -> np.ndarray:
    """Mark the points that stay, [N]. They are enough for `count` clusters, and none is junk."""
    is_open = (labels < 0) & ~is_junk
    size = max(SAMPLE, 10 * count)
    weights = (
        confinement(nearest).astype(float) ** 2 * is_open
    )  # Squared, since small classes leak.
    weights = (1 - EVEN_SHARE) * weights / (weights.sum() or 1)
    weights += EVEN_SHARE * is_open / max(1, is_open.sum())
    chances = np.zeros(len(labels))
    for _ in range(8):  # What a sure point cannot use goes to the others.
        is_sure = chances == 1
        left = max(0, size - is_sure.sum()) / max(1e-12, weights[~is_sure].sum())
        chances = np.where(is_sure, 1, np.minimum(1, left * weights))
    chances[stratified_sample(labels, MOST_LABELED)] = 1
    return np.random.default_rng(0).random(len(chances)) < chances


def confinement(nearest: np.ndarray) -> np.ndarray:
    """Return about one over the number of points that a walk from each point reaches, [N].

    That is the sum of the squared chances of where it ends. It is also the variance that is left
    of random signs after as many rounds of averaging, which needs no table of all pairs.
    """
    size, count = nearest.shape
    weights = np.tile(1 / np.arange(1, count + 1, dtype=np.float32), size)
    starts = np.arange(size + 1, dtype=np.int32) * count
    links = sparse.csr_array((weights, nearest.ravel(), starts), (size, size), copy=True)
    links = links + links.T
    links = sparse.diags_array(1 / links.sum(axis=1)) @ links
    signs = np.random.default_rng(0).integers(2, size=(size, SKETCHES), dtype=np.int8)
    values = (2 * signs - 1).astype(np.float32)
    for _ in range(STEPS):
        values = links @ values
    return np.einsum("ns,ns->n", values, values) / SKETCHES
