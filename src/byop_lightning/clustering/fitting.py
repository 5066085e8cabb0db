"""A first fit, which does all the long work, and its revision by later answers.

Axes: N rows, P points (the rows without their copies), D features, L labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from byop_lightning.clustering.confidence import chance_of_first_labels
from byop_lightning.clustering.evidence import Beliefs, Evidence, Kind
from byop_lightning.clustering.graph import Neighbors, support
from byop_lightning.clustering.graph_clustering import CountEstimate, GraphClustering
from byop_lightning.clustering.groups import renumbered
from byop_lightning.clustering.index import N_VOTERS, build_index
from byop_lightning.clustering.known import KnownOrNew
from byop_lightning.clustering.learner import Inference
from byop_lightning.clustering.neighbors import MAX_EXACT, IVFIndex, centered, search
from byop_lightning.clustering.voting import LabeledRows, tally
from byop_lightning.clustering.whitening import Whitening

WEAK_ACCURACY = 0.75
"""Features are weak if the other labels predict a label less often than this."""
WEAK_CHOICE = 0.9
"""The count is in doubt if a halving of the known classes succeeds less often than this."""
BELIEF_IN_JUNK = 0.5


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


def first_fit(
    features: np.ndarray,
    given: np.ndarray,
    groups: np.ndarray | None,
    *,
    steps: Steps,
    open_pool: bool,
) -> tuple[LabeledRows, Findings]:
    """Label the unit vectors `features` [N, D]. With a count of 0, that is left to `revise`.

    Args:
        given: Each row's class, or -1, [N].
    """
    count = steps.clustering.n_clusters
    index, rows, points, point_groups, is_junk, voter_neighbors, nearest = build_index(
        features,
        given,
        groups,
        whitening=steps.whitening,
        open_pool=open_pool or count == 0,
        finds_junk=count != 0,
        least_clusters=0 if count == "auto" else count,
    )
    labels = given[rows]
    confidence = (labels >= 0).astype(float)
    findings = Findings()
    if count != 0:
        is_voter = index.is_voter[rows]
        labels[is_voter], confidence[is_voter], findings = label_points(
            points[is_voter].astype(np.float32),
            labels[is_voter],
            renumbered(point_groups[is_voter]),
            neighbors=voter_neighbors,
            steps=steps,
            open_pool=open_pool,
        )
        least_label = 0 if open_pool else given.max() + 1
        may_vote = is_voter & (labels >= least_label)
        thinned = np.flatnonzero((labels < 0) & ~is_junk)
        _extend(points, labels, confidence, is_voter=may_vote if may_vote.any() else is_voter)
        # A small class is denser in the sample than it really is, and wins too many of those votes.
        thinned = thinned[(labels[nearest[thinned]] >= least_label).all(axis=1)]
        if len(thinned):
            labels[thinned], confidence[thinned] = tally(nearest[thinned], labels, confidence)

    confidence[is_junk] = 0
    point_of = np.zeros(len(given), int)
    point_of[rows] = np.arange(len(rows))
    point_of = point_of[index.stand_ins]
    labeled = LabeledRows(
        index=index,
        labels=labels[point_of],
        confidence=np.where(given < 0, confidence[point_of], 1),
        is_junk=is_junk[point_of],
        is_voter=index.is_voter,
        num_labels=int(labels.max()) + 1,
    )
    return labeled, findings


def _extend(
    points: np.ndarray, labels: np.ndarray, confidence: np.ndarray, is_voter: np.ndarray
) -> None:
    """Fill in the `labels` and `confidence` of the points that have none, by the nearest voters."""
    is_open = labels < 0
    if not is_open.any():
        return
    voters = np.flatnonzero(is_voter)
    if is_open.sum() > MAX_EXACT and len(voters) > N_VOTERS:
        nearest = IVFIndex(points[voters]).search(N_VOTERS, points)[0][is_open]
    else:
        nearest = search(points[voters].astype(np.float32), N_VOTERS, points[is_open])[0]
    labels[is_open], confidence[is_open] = tally(voters[nearest], labels, confidence)


def revise(
    first: LabeledRows,
    answers: np.ndarray,
    *,
    kinds: np.ndarray,
    numbering: np.ndarray | None,
    is_junk: np.ndarray,
    excluded: Sequence[tuple[int, int]],
) -> tuple[LabeledRows, Inference]:
    """Label the rows of a `first` fit again, with the learner of answers.

    Args:
        answers: Each row's class, or -1, [N].
        kinds: The `Kind` of each answer, [N].
        numbering: The number that each label of `first` has among the new ones. None drops its
            clusters, and leaves the answers alone to decide.
        is_junk: The rows that a person has marked so, [N].
        excluded: Pairs of a row and a class that it is not in.
    """
    index = first.index
    junk = int(max(answers.max(), -1 if numbering is None else numbering.max())) + 1
    beliefs = None
    if numbering is not None:
        beliefs = Beliefs(
            labels=np.where(first.is_junk, junk, numbering[first.labels]),
            confidence=np.where(first.is_junk, BELIEF_IN_JUNK, first.confidence),
            strength=np.ones(len(answers)),
            batches=np.ones(len(answers), int),
        )
        all_labels = np.arange(junk + 1)
        is_cluster = (all_labels > answers.max()) & (all_labels < junk)
        beliefs = beliefs.handed_to(beliefs.heirs(answers, is_nameless=is_cluster))
        # A typical row that has named its cluster stands for it, whether it was suggested or not.
        has_named = (beliefs.strength < 1) & (beliefs.labels == answers)
        kinds = np.where(has_named, Kind.ASKED, kinds)
    evidence = Evidence(
        labels=np.where(is_junk, junk, answers),
        kinds=kinds,
        excluded=excluded,
        junk=junk,
        num_labels=junk + 1,
        is_absorbed=np.zeros(len(answers), bool),
    )
    guesses = index.learner.guess(evidence, beliefs)

    is_junk = guesses.choices[:, 0] == junk
    is_first_copy = np.isin(np.arange(len(answers)), index.learner.firsts)
    is_sampled = (index.is_voter | first.is_junk)[index.stand_ins] | (answers >= 0)
    revised = LabeledRows(
        index=index,
        labels=np.where(is_junk, guesses.choices[:, 1], guesses.choices[:, 0]),
        confidence=np.where(is_junk, 0, guesses.confidence),
        is_junk=is_junk,
        is_voter=is_first_copy & is_sampled & ~is_junk,
        num_labels=junk,
    )
    return revised, guesses
