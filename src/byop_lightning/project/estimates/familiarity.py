"""Telling which new images are of a kind that the earlier ones lack.

Such an image may well lie near an earlier class. What shows it is its company: its neighbours are
other new images, far more often than their numbers would have it.

Axes: N earlier images, M new ones, D features, K neighbours.
"""

import numpy as np

from byop_lightning.clustering.index import NeighborIndex
from byop_lightning.clustering.neighbors import search

NEIGHBORS = 10
MAX_COMPARED = 20_000
MAX_EXCESS = 0.3
"""New images are unfamiliar if their excess of new neighbours, from 0 to 1, is above this."""
MAX_SHARE_OF_EARLIER = 0.2
"""A cluster is unseen if it has under this share of the earlier neighbours that chance gives."""


def unfamiliar(points: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Mark the new `points` [M, D] that lie where the `earlier` ones [N, D] are scarce, [M]."""
    size = min(len(points), len(earlier), MAX_COMPARED)
    if size <= NEIGHBORS:
        return np.zeros(len(points), bool)
    random = np.random.default_rng(0)
    earlier = earlier[random.permutation(len(earlier))[:MAX_COMPARED]]
    sample = random.permutation(len(points))[:size]
    nearest_new, to_new = search(points[sample], NEIGHBORS + 1, points)
    _, to_earlier = search(earlier, NEIGHBORS, points)
    # A point of the sample finds itself first.
    columns = np.isin(np.arange(len(points)), sample)[:, None] + np.arange(NEIGHBORS)
    to_new = np.take_along_axis(to_new, columns, axis=1)
    limits = np.sort(np.c_[to_new, to_earlier], axis=1)[:, -NEIGHBORS, None]
    by_chance = size / (size + len(earlier))
    excess = ((to_new >= limits).mean(axis=1) - by_chance) / (1 - by_chance)
    return excess[sample][nearest_new].mean(axis=1) > MAX_EXCESS


def unseen_clusters(index: NeighborIndex, class_ids: np.ndarray, is_new: np.ndarray) -> list[int]:
    """List the classes that only new images are in, and that earlier ones keep away from.

    Args:
        class_ids: The class of each of the index's rows, [N + M].
    """
    learner = index.learner
    is_earlier = ~is_new[learner.firsts]
    shares = is_earlier[learner.nearest].mean(axis=1)[learner.inverse_index]
    limit = MAX_SHARE_OF_EARLIER * is_earlier.mean()
    candidates = np.setdiff1d(class_ids[is_new], class_ids[~is_new]).tolist()
    return [class_id for class_id in candidates if shares[class_ids == class_id].mean() < limit]
