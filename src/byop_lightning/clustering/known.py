"""Recognising the unlabelled points that belong to a known class."""

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.graph import diffuse, graph_for, one_hot


def nearest_class(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Find, for each of the unit vectors `points` [N, D], the class whose centre is nearest."""
    centers = normalize(one_hot(labels).T @ points)
    return (points @ centers.T).argmax(axis=1)


def find_known(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fill in `labels` [N] for the unlabelled points (-1) that belong to a known class.

    Such a point has about as many labelled neighbours as the labelled ones of its class have.
    """
    is_labeled, graph, nearest = labels >= 0, graph_for(points), nearest_class(points, labels)
    around = (graph @ is_labeled.astype(np.float32) / graph.sum(axis=1))[:, None]
    share = diffuse(graph, around, steps=2)[:, 0]
    usual = np.array([np.median(share[labels == label]) for label in range(labels.max() + 1)])
    return np.where(is_labeled, labels, np.where(share > usual[nearest] * 2 / 3, nearest, -1))
