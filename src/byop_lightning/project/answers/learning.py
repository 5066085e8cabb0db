"""All in a project that is worked out from the features: refits, questions, merges and splits.

Axes: N images, D features, K choices.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.groups import (
    k_means,
    number_groups,
    one_hot,
    renumbered,
    shared_groups,
)
from byop_lightning.clustering.index import NeighborIndex, build_index
from byop_lightning.clustering.learner import Inference
from byop_lightning.project.answers.beliefs import absorbed, beliefs_of, evidence_of, held_rows
from byop_lightning.project.answers.steps import PAGE
from byop_lightning.project.labels import MOVED_CONFIDENCE, Labels
from byop_lightning.project.store.actions import Action
from byop_lightning.project.store.guesses import Guesses
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.store.store import Store
from byop_lightning.utils.blocks import blocks, spilling
from byop_lightning.utils.errors import require

CONFIDENCE_DECIMALS = 3
"""Finer steps would mean nothing, and would change for every image with every answer."""
RETEST_FOLDS = 5
SPLIT_SAMPLE = 5000
"""The approximate number of images on which the k-means of a split is fitted."""


class Questions(NamedTuple):
    """The images whose answers would teach the most after `labels`."""

    labels: Labels
    rows: np.ndarray
    choices: np.ndarray
    """Every image's likeliest classes, the best first, [N, K]."""


def joined(parts: Iterable[np.ndarray], size: int) -> np.ndarray:
    """Join the `parts` of `size` features, rounded as they are in the files, [N, D]."""
    features = np.zeros(0)
    start = 0
    for part in parts:
        if start == 0:
            features = spilling((size, part.shape[1]), np.float32)
        for block in blocks(len(part)):
            rounded = part[block].astype(np.float16).astype(np.float32)
            features[start : start + len(rounded)] = normalize(rounded)
            start += len(rounded)
    return features


def index_at(store: Store, fit: Action, features: np.ndarray) -> NeighborIndex:
    """Return the index that the action `fit` has stored, or build it as that action did."""
    arrays = store.index(fit.id)
    if arrays:
        return NeighborIndex.from_arrays(features, arrays)
    labels = Labels.at(store, fit)
    # Where trained heads made the first guesses, no image was set aside.
    return new_index(features, labels, store.settings.open_pool, finds_junk=fit.parent is not None)


def new_index(
    features: np.ndarray, labels: Labels, open_pool: bool, finds_junk: bool = True
) -> NeighborIndex:
    groups = shared_groups(number_groups(labels.catalog.groups, len(features)))
    given = given_classes(labels)
    indexed = build_index(features, given, groups, open_pool=open_pool, finds_junk=finds_junk)
    return indexed.neighbor_index


def given_classes(labels: Labels) -> np.ndarray:
    """Return the class that each image's given label is in now, or -1, also for junk, [N]."""
    given = labels.state.homes(labels.catalog.given)
    return np.where(given == JUNK, -1, given)


def infer(index: NeighborIndex, labels: Labels, is_hidden: np.ndarray | None = None) -> Inference:
    """Run the learner on all that has been said, but for any answers that are hidden, [N]."""
    evidence = evidence_of(labels, is_hidden)
    beliefs, heirs = beliefs_of(labels, evidence)
    inference = index.learner.guess(evidence, beliefs)
    rows = held_rows(labels, beliefs, heirs, best=inference.choices[:, 0])
    for row, class_id in zip(rows.tolist(), beliefs.labels[rows].tolist(), strict=True):
        others = [each for each in inference.choices[row] if each != class_id]
        inference.choices[row] = [class_id, *others][: inference.choices.shape[1]]
    inference.confidence[rows] = MOVED_CONFIDENCE
    return inference


def refit(index: NeighborIndex, labels: Labels, inference: Inference | None = None) -> Guesses:
    """Guess again. The result follows from the answers, and not from their order or their route."""
    inference = inference or infer(index, labels)
    believed, belief = labels.beliefs
    old_slips = labels.read_guesses(labels.believed_at).slips
    # The beliefs agree with an absorbed answer, so only the slips found before then can show it.
    is_still_doubted = absorbed(labels, labels.answer)[old_slips[:, 0]]
    is_still_doubted &= ~np.isin(old_slips[:, 0], inference.slips[:, 0])
    return Guesses(
        best=inference.choices[:, 0],
        runner_up=inference.choices[:, 1],
        confidence=inference.confidence.astype(float).round(CONFIDENCE_DECIMALS),
        originals=labels.guesses.originals,
        suspects=labels.guesses.suspects,
        slips=np.r_[inference.slips, old_slips[is_still_doubted]],
        believed=believed,
        belief=belief,
    )


def suggest(index: NeighborIndex, labels: Labels, inference: Inference, count: int) -> Questions:
    """Choose `count` questions, about the latest batch as long as that has open images."""
    is_answered = labels.answer >= 0
    is_open = ~is_answered & ~labels.catalog.is_among(labels.state.skipped)
    is_latest = labels.catalog.batch == labels.latest_batch
    is_wanted = is_open & is_latest if (is_open & is_latest).any() else is_open
    rows = index.learner.suggest(inference, count, is_answered=is_answered, is_wanted=is_wanted)
    return Questions(labels, rows, inference.choices)


def retest_questions(index: NeighborIndex, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Guess the answered questions again, a fold at a time and without that fold's answers.

    Returns:
        The confidence in each such guess, and whether it is right.
    """
    is_asked = labels.is_confirmed & labels.catalog.is_among(labels.state.asked)
    _, belief = labels.beliefs
    rows = np.flatnonzero(is_asked & (belief < 1) & (labels.answer > JUNK))
    groups = number_groups(labels.catalog.groups, len(labels.catalog))
    folds = renumbered(groups[rows]) % RETEST_FOLDS
    originals = labels.guesses.originals
    confidence = np.zeros(len(rows))
    is_right = np.zeros(len(rows), bool)
    for fold in np.unique(folds):
        hidden = rows[folds == fold]
        inference = infer(index, labels, is_hidden=np.isin(originals, originals[hidden]))
        confidence[folds == fold] = inference.confidence[hidden]
        is_right[folds == fold] = inference.choices[hidden, 0] == labels.answer[hidden]
    return confidence, is_right


def first_page(index: NeighborIndex, labels: Labels, class_id: int) -> list[int]:
    """List the rows that the page shows first for a class."""
    rows = by_typicality(index, np.flatnonzero(labels.class_ids == class_id))
    return rows[labels.answer[rows] < 0][:PAGE].tolist()


def by_typicality(index: NeighborIndex, rows: np.ndarray) -> np.ndarray:
    """Order `rows` from the nearest to their centre to the furthest."""
    points = index.points_at(rows)
    return rows[np.argsort(-points @ points.sum(axis=0), kind="stable")]


def rows_like(index: NeighborIndex, row: int, count: int) -> np.ndarray:
    """Return the `count` other rows that are nearest to `row`, in order."""
    learner = index.learner
    similarities = learner.points @ learner.points[learner.inverse_index[row]]
    order = np.argsort(-similarities[learner.inverse_index], kind="stable")
    return order[order != row][:count]


def likely_merges(index: NeighborIndex, labels: Labels, count: int) -> list[tuple[int, int]]:
    """List the pairs of classes whose centres are nearest. The first of each is a cluster."""
    state = labels.state
    members = one_hot(labels.class_ids, state.num_classes)
    sizes = members.sum(axis=0)
    centers = normalize(members.T @ index.points_at(np.arange(len(labels.class_ids))))

    def worth(class_id: int) -> tuple[bool, bool, float]:
        return (
            not state.is_cluster(class_id),
            state.classes[class_id].name is not None,
            sizes[class_id],
        )

    # The first of a pair joins the second, so it is the one with less to lose.
    class_ids = np.array(sorted(set(np.flatnonzero(sizes).tolist()) - {JUNK}, key=worth), int)
    firsts, seconds = np.triu_indices(len(class_ids), k=1)
    may_join = firsts < sum(map(state.is_cluster, class_ids.tolist()))
    firsts = firsts[may_join]
    seconds = seconds[may_join]
    similarities = (centers[class_ids] @ centers[class_ids].T)[firsts, seconds]
    apart = {frozenset(map(state.home, pair)) for pair in state.apart}
    best = np.argsort(-similarities, kind="stable")[: count + len(apart)]
    pairs = zip(class_ids[firsts[best]].tolist(), class_ids[seconds[best]].tolist(), strict=True)
    return [pair for pair in pairs if frozenset(pair) not in apart][:count]


def split_parts(index: NeighborIndex, labels: Labels, class_id: int, count: int) -> list[list[int]]:
    """Divide the guessed rows of `class_id`. The first part is where most of its answers lie."""
    rows = np.flatnonzero(labels.class_ids == class_id)
    is_guessed = labels.answer[rows] < 0
    require(class_id != JUNK, "The junk cannot be split. Move its images to a class.")
    require(count >= 2, f"A split needs at least 2 parts, not {count}.")
    require(is_guessed.sum() >= count, "Too few unchecked images are left to split.")
    points = index.points_at(rows)
    sample = points[:: 1 + len(rows) // SPLIT_SAMPLE]
    centers = normalize(one_hot(k_means(sample, count, seed=0)).T @ sample)
    parts = (points @ centers.T).argmax(axis=1)
    order = np.lexsort((-np.bincount(parts), -np.bincount(parts, ~is_guessed)))
    first, *others = (by_typicality(index, rows[(parts == part) & is_guessed]) for part in order)
    others = [part for part in others if len(part)]
    require(others, "The unchecked images are too alike to split.")
    return [part.tolist() for part in (first, *others)]
