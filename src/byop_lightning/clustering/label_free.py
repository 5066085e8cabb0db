"""A score for a clustering that needs no labels: how well it follows the images' neighbours.

Axes: S sampled images, D features, H clusterings.
"""

import numpy as np
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

from byop_lightning.clustering.neighbors import centered, search

LABEL_FREE = "label_free/score"
MAX_IMAGES = 5000
"""A larger pool is sampled, since the search takes time with the square of its size."""
NUM_NEIGHBORS = 15
EVENNESS = 0.1
"""The weight of equal sizes in the normaliser. At 0, one giant beside a few strays can win."""


def sampled_rows(num_images: int) -> np.ndarray:
    """Choose the rows of a pool that are scored. All runs on that pool get the same ones, [S]."""
    return np.sort(np.random.default_rng(0).permutation(num_images)[:MAX_IMAGES])


def label_free_scores(
    features: np.ndarray, clusterings: np.ndarray, num_clusters: int
) -> np.ndarray:
    """Return how much an image's cluster says about those of its neighbours, from 0 to 1.

    That is their mutual information over the clusters' entropy. One single cluster scores 0, as
    do random ones. Modularity, which counts agreements, favours cutting a large class in two.

    Args:
        features: [S, D].
        clusterings: Each image's cluster, from 0, [H, S].
        num_clusters: How many clusters there could be, with the empty ones.

    Returns:
        The score of each clustering, [H].
    """
    if min(len(features), num_clusters) < 2 or not np.isfinite(features).all():
        return np.zeros(len(clusterings))
    neighbors = search(centered(features), NUM_NEIGHBORS)[0]
    scores = []
    for clusters in clusterings:
        own = np.repeat(clusters, neighbors.shape[1])
        theirs = clusters[neighbors].ravel()
        # Each link counts in both directions, so both of its ends have the same sizes.
        ends = np.r_[own, theirs]
        information = mutual_info_score(ends, np.r_[theirs, own])
        most = (1 - EVENNESS) * entropy(np.bincount(ends)) + EVENNESS * np.log(num_clusters)
        scores.append(information / most)
    return np.array(scores)
