"""First guesses for the images that have none, beside those whose classes are settled.

Axes: N images, D features.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from byop_lightning.clustering.chances import adapted_to_batches, held_out_chances
from byop_lightning.clustering.estimator import ClassDiscovery
from byop_lightning.clustering.index import NeighborIndex
from byop_lightning.project.answers import learning
from byop_lightning.project.answers.beliefs import evidence_of
from byop_lightning.project.answers.steps import Draft
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.catalog import Catalog
from byop_lightning.project.store.guesses import Guesses
from byop_lightning.project.store.settings import Settings
from byop_lightning.project.store.state import JUNK

DOUBT_POWER = 0.3
"""A new guess's confidence is multiplied by its class's mean confidence to this power."""


class Settled(NamedTuple):
    """What is settled before a fit, [N] each. An open row has -1 in the first two."""

    class_ids: np.ndarray
    closest: np.ndarray
    """The class that each image counts as in the fit."""
    confidence: np.ndarray


def first_guesses(
    draft: Draft, labels: Labels, features: np.ndarray, settled: Settled, settings: Settings
) -> tuple[Guesses, NeighborIndex]:
    """Let each open row join a class or start a cluster. Return the guesses, and their index.

    Args:
        draft: The new clusters are added to it.
        labels: Their catalogue has all N images, and their state the classes of the `draft`.
        features: Those of all images, at unit length, [N, D].
    """
    class_ids, closest, confidence = (each.copy() for each in settled)
    is_open = class_ids < 0
    if is_open.any():
        clusters = list(filter(labels.state.is_cluster, labels.state.classes))
        may_be_joined = (class_ids != JUNK) & (settings.open_pool | np.isin(class_ids, clusters))
        is_used = is_open | may_be_joined
        # One row cannot be fitted, so then all are used.
        rows = np.flatnonzero(is_used | (is_used.sum() < 2))
        accelerator = "cpu" if settings.accelerator == "cpu" else "auto"
        model = ClassDiscovery(granularity=settings.granularity, accelerator=accelerator)
        model.fit(features[rows], closest[rows], np.array(labels.catalog.groups, object)[rows])
        new_clusters = [draft.new_class(None) for _ in range(model.num_novel_)]
        found = is_open[rows]
        closest[is_open] = np.array([*model.classes_, *new_clusters])[model.closest_labels_[found]]
        class_ids[is_open] = np.where(model.labels_[found] < 0, JUNK, closest[is_open])
        confidence[is_open] = model.confidence_[found] * _trust(settled, closest[is_open])

    index = learning.new_index(features, labels, open_pool=settings.open_pool)
    guesses = Guesses(
        best=class_ids,
        runner_up=closest,
        confidence=confidence,
        originals=index.originals,
        suspects=np.array(index.suspects(learning.given_classes(labels)), int).reshape(-1, 2),
        slips=labels.guesses.slips,
    )
    return guesses, index


def under_batch_prior(
    guesses: Guesses, index: NeighborIndex, earlier: Labels, catalog: Catalog, open_pool: bool
) -> Guesses:
    """Bootstrap the prior of the latest batch, and guess its images again under that prior.

    Args:
        guesses: The first guesses of all images in the `catalog`.
        earlier: The labels before the batch.
    """
    num_new = len(catalog) - len(earlier.catalog)
    is_open = (catalog.batch > earlier.latest_batch) & (catalog.given < 0)
    is_answered = np.r_[earlier.answer >= 0, catalog.given[-num_new:] >= 0]
    is_seen = is_answered | np.r_[evidence_of(earlier).labels >= 0, np.zeros(num_new, bool)]
    may_be_joined = open_pool | np.isin(guesses.best, guesses.best[is_open])
    rows = np.flatnonzero((guesses.best != JUNK) & may_be_joined)
    class_ids, classes = np.unique(guesses.best[rows], return_inverse=True)
    if len(class_ids) < 2:
        return guesses
    chances = held_out_chances(
        index.learner.points[index.learner.inverse_index[rows]],
        classes,
        confidence=guesses.confidence[rows],
        is_answered=is_answered[rows],
        is_seen=is_seen[rows],
    )
    answers = np.where(is_answered[rows], classes, -1)
    chances = adapted_to_batches(chances, catalog.batch[rows], answers=answers)

    # Copies share a label, and so keep it.
    has_copy = np.bincount(guesses.originals)[guesses.originals] > 1
    is_changed = (is_open & ~has_copy)[rows] & (chances.argmax(axis=1) != classes)
    changed = rows[is_changed]
    best, runner_up, confidence = map(
        np.copy, (guesses.best, guesses.runner_up, guesses.confidence)
    )
    best[changed] = class_ids[chances[is_changed].argmax(axis=1)]
    runner_up[changed] = best[changed]
    confidence[changed] = np.minimum(confidence[changed], chances[is_changed].max(axis=1))
    return replace(guesses, best=best, runner_up=runner_up, confidence=confidence)


def _trust(settled: Settled, class_ids: np.ndarray) -> np.ndarray:
    """Say how far the settled images of each of `class_ids` can be relied on, from 0 to 1."""
    is_settled = settled.class_ids >= 0
    members = settled.class_ids[is_settled]
    count = class_ids.max() + 1
    doubt = np.bincount(members, 1 - settled.confidence[is_settled], minlength=count)
    mean_doubt = doubt / np.bincount(members, minlength=count).clip(1)
    return (1 - mean_doubt[class_ids]) ** DOUBT_POWER
