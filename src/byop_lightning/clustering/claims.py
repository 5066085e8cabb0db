"""Letting a known class claim the clusters in which its labels lie like any other point.

Twelve labels do not reach through a class of 2,000 images, so most of those look new at first.

Axes: N points, D features, C known classes.
"""

import numpy as np

from byop_lightning.clustering.count import BUDGET
from byop_lightning.clustering.graph import Graph, one_hot
from byop_lightning.clustering.merging import merge_all

LEAST_LABELS = 2
MAJORITY = 0.7
ABUNDANCE = (2, 8)
LEAST_RATIO = (0.96, 0.9)
"""With so many unlabelled points for each label, their mean score must be this share of the
labels'. A look-alike class scores lower, and only an abundant one needs the benefit of a doubt."""


def claims(points: np.ndarray, graph: Graph, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Cluster all `points` [N, D], and return the class that claims each one's cluster, or -1.

    Args:
        labels: Each point's class, or -1, [N].
        scores: For each class, [N, C]. A labelled point was scored without its label.
    """
    tree = merge_all(graph, points)
    parts = tree.cut(tree.count_at(BUDGET))
    table = one_hot(parts).T @ one_hot(labels)
    owners = table.argmax(axis=1)
    num_own = table.max(axis=1).toarray()
    num_pool = np.bincount(parts, labels < 0)
    own_scores = scores[range(len(parts)), owners[parts]]
    of_pool = np.bincount(parts, own_scores * (labels < 0)) / num_pool.clip(1)
    of_labels = np.bincount(parts, own_scores * (labels == owners[parts])) / num_own.clip(1)
    is_alike = of_pool >= of_labels * np.interp(num_pool / num_own.clip(1), ABUNDANCE, LEAST_RATIO)
    is_claimed = is_alike & (num_own >= np.maximum(LEAST_LABELS, MAJORITY * table.sum(axis=1)))
    # A few stray labels claim nothing.
    sizes = table.sum(axis=0)
    has_majority = np.bincount(owners, num_own * is_claimed, len(sizes)) >= MAJORITY * sizes
    return np.where(is_claimed & has_majority[owners], owners, -1)[parts]
