"""Finding the images of a project that must not lie on two sides of a split.

Axes: N images, D features, L links.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import gen_batches

from byop_lightning.clustering.groups import number_groups
from byop_lightning.clustering.index import NeighborIndex
from byop_lightning.clustering.neighbors import BLOCK_ENTRIES
from byop_lightning.io.images.decoding import UnreadableImage, as_picture
from byop_lightning.project.export.layouts import Item
from byop_lightning.project.export.sides import Links
from byop_lightning.project.store.catalog import Catalog
from byop_lightning.utils.progress import tracked

MINIATURE_SIDE = 12
MOST_DIFFERENCE = 0.02
"""The squared difference between two copies' miniatures, as a share of their own variance."""
USUAL_RANK = 10
MOST_OF_USUAL = 0.25
"""It is also below this share of that to the tenth nearest, as one camera's scenes are alike."""


def links_of(
    catalog: Catalog, index: NeighborIndex, items: Sequence[Item], may_validate: np.ndarray
) -> Links:
    """Link groups, copies and near-copies.

    Args:
        items: The images that are to be exported.
        may_validate: The images that are or may come to be on the validation side, [N]. Every leak
            has one of them at an end, so only their near-copies are searched for exactly.
    """
    contents = np.unique(catalog.keys, return_inverse=True)[1]
    sets = [number_groups(catalog.groups, len(catalog)), contents, index.originals]
    pairs = [_near_pairs(index, np.flatnonzero(may_validate)), _resized_pairs(items, may_validate)]
    return Links(sets=sets, pairs=np.concatenate(pairs))


def _resized_pairs(items: Sequence[Item], may_validate: np.ndarray) -> np.ndarray:
    """Pair images by their pixels, [L, 2]. Shrinking a copy moves its feature far."""
    miniatures = np.zeros((len(items), 3 * MINIATURE_SIDE**2), np.float32)
    for place, item in enumerate(tracked(items, "Comparing", len(items), "image")):
        with suppress(UnreadableImage):  # It stays blank, and is paired with nothing.
            picture = as_picture(item.image, 4 * MINIATURE_SIDE, ranges=item.ranges)
            small = picture.resize((MINIATURE_SIDE, MINIATURE_SIDE), Image.Resampling.BILINEAR)
            miniatures[place] = np.asarray(small).ravel() / 255
    rows = np.array([item.row for item in items])
    places = np.flatnonzero(may_validate[rows])
    if len(places) == 0:
        return np.zeros((0, 2), int)
    search = NearestNeighbors(n_neighbors=min(USUAL_RANK + 1, len(items)), algorithm="brute")
    distances, nearest = search.fit(miniatures).kneighbors(miniatures[places])
    variances = miniatures[places].reshape(len(places), -1, 3).var(axis=1).mean(axis=1)
    differences = distances**2 / miniatures.shape[1]
    limits = np.minimum(MOST_DIFFERENCE * variances, MOST_OF_USUAL * differences[:, -1])
    found, ranks = np.nonzero(differences < limits[:, None])
    return rows[np.c_[places[found], nearest[found, ranks]]]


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
