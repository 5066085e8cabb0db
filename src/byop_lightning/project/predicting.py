"""Labelling new images by a review's names and corrections.

Axes: N images of the run, M new ones, D features.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from byop_lightning.clustering.graph import one_hot
from byop_lightning.clustering.reference import Reference
from byop_lightning.project.collection import JUNK
from byop_lightning.project.labels import Labels
from byop_lightning.project.outputs.tables import Assignment, assignments_of
from byop_lightning.project.reporting import numbering_of


def by_vote(
    labels: Labels, fitted: Reference, ids: Sequence[str], features: np.ndarray, open_pool: bool
) -> list[Assignment]:
    """Let the run's images vote on the unit vectors `features` [M, D], as they are labelled now."""
    numbering, names, cluster_names = numbering_of(labels)
    # Junk votes too, once a person has confirmed it.
    is_voter = fitted.is_voter | labels.is_confirmed
    is_junk = labels.group == JUNK
    voters = replace(fitted, labels=labels.group, confidence=labels.confidence, is_junk=is_junk)
    voters.is_voter = is_voter
    voters.num_labels = labels.count
    if not open_pool and (is_novel := numbering[labels.closest] >= len(names))[is_voter].any():
        voters = voters.of_rows(is_novel)
    votes, confidence, _, is_unseen = voters.judge(features)
    is_unseen |= votes.argmax(axis=1) == JUNK
    votes[:, JUNK] = 0
    groups = np.where(votes.any(axis=1), votes.argmax(axis=1), labels.closest[-1])
    return assignments_of(ids, numbering[groups], confidence, names, (), is_unseen, cluster_names)


def by_renaming(
    labels: Labels,
    by_run: np.ndarray,
    ids: Sequence[str],
    choices: np.ndarray,
    confidence: np.ndarray,
) -> list[Assignment]:
    """Turn each of the heads' `choices` [M] into the group that most of its images are in now.

    Args:
        by_run: The run's own choice for each of its images, [N].
    """
    numbering, names, cluster_names = numbering_of(labels)
    count = max(by_run.max(), choices.max()) + 1
    groups = (one_hot(by_run, count).T @ one_hot(labels.group)).argmax(axis=1)[choices]
    closest = (one_hot(by_run, count).T @ one_hot(labels.closest)).argmax(axis=1)[choices]
    closest = np.where(closest == JUNK, labels.closest[-1], closest)
    return assignments_of(
        ids, numbering[closest], confidence, names, (), groups == JUNK, cluster_names
    )
