"""Giving each distinct row a known class or a new cluster, and a confidence.

Axes: N points, D features.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from byop_lightning.clustering.graph import Neighbors, support
from byop_lightning.clustering.graph_clustering import CountEstimate, GraphClustering
from byop_lightning.clustering.groups import renumbered
from byop_lightning.clustering.judging import chance_of_first_labels
from byop_lightning.clustering.known import KnownOrNew
from byop_lightning.clustering.neighbors import centered
from byop_lightning.clustering.whitening import Whitening

WEAK_ACCURACY = 0.75
"""Features are weak if the other labels predict a label less often than this."""
WEAK_CHOICE = 0.9
"""Their count is also in doubt if each halving of the known classes succeeds less often."""


@dataclass(kw_only=True)
class Steps:
    """The estimators of a fit, not yet fitted."""

    whitening: Whitening
    known: KnownOrNew
    clustering: GraphClustering


@dataclass(kw_only=True)
class Findings:
    """What a fit says about the pool as a whole."""

    count: CountEstimate | None = None
    label_accuracy: float | None = None
    """The share of the labels that the others predict, if that can be tested."""


class Labeling(NamedTuple):
    labels: np.ndarray
    """The known classes come first, and then the clusters in any order, [N]."""
    confidence: np.ndarray
    findings: Findings


def label_points(
    points: np.ndarray,
    given: np.ndarray,
    groups: np.ndarray,
    *,
    neighbors: Neighbors | None,
    steps: Steps,
    open_pool: bool,
) -> Labeling:
    """Label the whitened `points` [N, D] whose `given` class [N] is -1.

    Args:
        neighbors: Those of the points, if they have been searched for already.
    """
    clustering = clone(steps.clustering)
    count = clustering.n_clusters
    has_labels = given.max() >= 0
    graph = clustering.graph_of(points, groups, has_labels=has_labels, neighbors=neighbors)

    labels = given.copy()
    chance_known = np.ones(len(given))
    chance_right = np.ones(len(given))
    accuracy = None
    if has_labels:
        known = clone(steps.known).fit(points, given, groups, graph=graph)
        accuracy = known.accuracy_ if given.max() > 0 else None
        chance_known = known.chance_known_
        chance_right = known.chance_right_
        labels = known.labels_ if open_pool else labels
        if count != "auto" and (labels < 0).sum() < count:
            least_known = np.argsort(np.where(given < 0, chance_known, np.inf))[:count]
            labels[least_known] = given[least_known]

    new = np.flatnonzero(labels < 0)
    estimate = None
    if count == "auto":
        given_share = (given >= 0).sum() / max(1, (labels >= 0).sum())
        clustering.fit(points, labels, groups, graph=graph, given_share=given_share)
        clusters = clustering.labels_[new]
        is_in_doubt = accuracy is not None and accuracy < WEAK_CHOICE ** np.log2(given.max() + 1)
        estimate = clustering.wide_count_ if is_in_doubt else clustering.count_
    elif len(new):
        # In the whole graph, rows whose links all lead to known classes would use up the count.
        own_groups = renumbered(groups[new])
        own_graph = clustering.graph_of(centered(points[new]), own_groups, has_labels=has_labels)
        clusters = clustering.fit(points[new], groups=own_groups, graph=own_graph).labels_
    else:
        clusters = new
    labels[new] = given.max() + 1 + clusters

    confidence = chance_of_first_labels(
        points,
        labels,
        is_open=given < 0,
        is_cluster=labels > given.max(),
        support=support(graph, labels),
        chance_known=chance_known,
        chance_right=chance_right,
    )
    return Labeling(labels, confidence, Findings(count=estimate, label_accuracy=accuracy))
