"""A score for a clustering that needs no labels: how well it follows the images' neighbours.

Axes: S sampled images, D features, H clusterings.
"""

import numpy as np

from byop_lightning.clustering.neighbors import centered, search

LABEL_FREE = "label_free/score"
MAX_IMAGES = 5000
"""A larger pool is sampled, since the search takes time with the square of its size."""
NUM_NEIGHBORS = 10


def sampled_rows(num_images: int) -> np.ndarray:
    """Choose the rows of a pool that are scored. All runs on that pool get the same ones, [S]."""
    return np.sort(np.random.default_rng(0).permutation(num_images)[:MAX_IMAGES])


def modularity(features: np.ndarray, clusterings: np.ndarray) -> np.ndarray:
    """Return how much more often than by chance an image shares a cluster with its neighbours.

    One single cluster scores 0, as do random ones, and no clustering reaches 1.

    Args:
        features: [S, D].
        clusterings: Each image's cluster, from 0, [H, S].

    Returns:
        The score of each clustering, [H].
    """
    if len(features) < 2 or not np.isfinite(features).all():
        return np.zeros(len(clusterings))
    neighbors = search(centered(features), NUM_NEIGHBORS)[0]
    scores = []
    for clusters in clusterings:
        agreement = (clusters[neighbors] == clusters[:, None]).mean()
        shares = np.bincount(clusters) / len(clusters)
        scores.append(agreement - shares[clusters[neighbors]].mean())
    return np.array(scores)
