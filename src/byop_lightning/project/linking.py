"""Finding the images of a project that must not lie on two sides of a split.

Axes: N images, D features, L links.
"""

import numpy as np
from sklearn.utils import gen_batches

from byop_lightning.clustering.groups import number_groups
from byop_lightning.clustering.index import NeighborIndex
from byop_lightning.clustering.neighbors import BLOCK_ENTRIES
from byop_lightning.project.catalog import Catalog
from byop_lightning.project.splitting import Links


def links_of(catalog: Catalog, index: NeighborIndex, may_validate: np.ndarray) -> Links:
    """Link groups, copies and near-copies.

    Args:
        may_validate: The images that are or may come to be on the validation side, [N]. Every leak
            has one of them at an end, so only their near-copies are searched for exactly.
    """
    contents = np.unique(catalog.keys, return_inverse=True)[1]
    sets = [number_groups(catalog.shot_with, len(catalog)), contents, index.originals]
    return Links(sets=sets, pairs=_near_pairs(index, np.flatnonzero(may_validate)))


def _near_pairs(index: NeighborIndex, rows: np.ndarray) -> np.ndarray:
    """Pair each of the `rows` with its near-copies in other sets of copies, [L, 2]."""
    features = index.features
    pairs = [np.zeros((0, 2), int)]
    size = max(1, BLOCK_ENTRIES // len(features))
    for block in gen_batches(len(rows), size) if len(rows) else ():
        places, others = np.nonzero(features[rows[block]] @ features.T > 1 - index.copy_radius)
        found = np.c_[rows[block][places], others]
        pairs.append(found[index.originals[found[:, 0]] != index.originals[others]])
    return np.concatenate(pairs)
