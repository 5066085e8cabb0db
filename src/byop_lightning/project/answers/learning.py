"""All in a project that is worked out from the features: refits, questions, merges and splits.

Axes: N images, D features, K choices.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.evidence import NAMED_STRENGTH, Beliefs, Evidence, Kind
from byop_lightning.clustering.groups import (
    k_means,
    number_groups,
    one_hot,
    renumbered,
    shared_groups,
)
from byop_lightning.clustering.index import NeighborIndex, build_index
from byop_lightning.clustering.learner import Inference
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
INFORMED_STRENGTH = 0.75
"""The strength of a belief that earlier answers helped to form, in a known class with evidence."""
FOLLOWING_STRENGTH = 0.45
"""The strength of a later batch's belief in a found class, whose earlier images are held
loosely."""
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
    return index.learner.guess(evidence, _beliefs_of(labels, evidence))


def refit(index: NeighborIndex, labels: Labels, inference: Inference | None = None) -> Guesses:
    """Guess again. The result follows from the answers, and not from their order or their route."""
    inference = inference or infer(index, labels)
    believed, belief = labels.beliefs
    old_slips = labels.read_guesses(labels.believed_at).slips
    # The beliefs agree with an absorbed answer, so only the slips found before then can show it.
    is_still_doubted = _is_absorbed(labels, labels.answer)[old_slips[:, 0]]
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


def evidence_of(labels: Labels, is_hidden: np.ndarray | None = None) -> Evidence:
    state = labels.state
    catalog = labels.catalog
    answers = labels.answer if is_hidden is None else np.where(is_hidden, -1, labels.answer)
    vouched = labels.without_excluded(catalog.column_of(state.vouched))
    kinds = {
        Kind.VOUCHED: answers < 0,
        Kind.GIVEN: ~labels.is_confirmed,
        Kind.TICKED: catalog.is_among(state.ticked),
        Kind.ASKED: catalog.is_among(state.asked),
    }
    return Evidence(
        labels=np.where(answers < 0, vouched, answers),
        kinds=np.select(list(kinds.values()), list(kinds), Kind.MOVED),
        excluded=labels.excluded.tolist(),
        junk=JUNK,
        num_labels=state.num_classes,
        is_absorbed=_is_absorbed(labels, answers),
    )


def _is_absorbed(labels: Labels, answers: np.ndarray) -> np.ndarray:
    """Whether the beliefs were made with each of the `answers` already, [N]."""
    said_in = labels.catalog.column_of(labels.state.said_in)
    believed, _ = labels.beliefs
    is_believed = (answers < 0) | (answers == labels.state.homes(believed))
    return (said_in > 0) & (said_in <= labels.believed_at) & is_believed


def _beliefs_of(labels: Labels, evidence: Evidence) -> Beliefs:
    """Hand the clusters that questions have named to their classes, and loosen the named ones."""
    state = labels.state
    believed, belief = labels.beliefs
    moved = labels.moved_since(labels.believed_at)
    class_ids = state.homes(np.where(moved >= 0, moved, believed))
    answers = evidence.answers
    is_nameless = np.zeros(state.num_classes, bool)
    is_nameless[[class_id for class_id, each in state.classes.items() if each.name is None]] = True
    is_nameless[answers[answers >= 0]] = False  # Someone has stood by those.
    is_fresh = evidence.is_fresh
    may_name = is_fresh & (evidence.kinds == Kind.ASKED) & (answers != JUNK)
    # The images that a name vouches for take over from the belief in their cluster.
    is_vouched = is_fresh & (evidence.kinds == Kind.VOUCHED) & (evidence.labels == class_ids)
    is_named = np.isin(believed, believed[is_vouched])
    is_later = np.arange(len(believed)) >= len(labels.read_guesses(labels.believed_at).best)
    is_informed = (is_later | (labels.believed_at > 1)) & np.isin(class_ids, evidence.labels)
    is_informed &= belief < 1
    is_found = np.isin(class_ids, list(filter(state.is_cluster, state.classes)))
    is_following = is_informed & is_later & is_found & np.isin(class_ids, evidence.labels[is_fresh])
    strength = np.where(is_informed, INFORMED_STRENGTH, 1)
    strength[is_following] = FOLLOWING_STRENGTH
    strength[is_named] = NAMED_STRENGTH
    confidence = np.where(moved >= 0, MOVED_CONFIDENCE, belief)
    beliefs = Beliefs(labels=class_ids, confidence=confidence, strength=strength)
    return beliefs.named_by(np.where(may_name, answers, -1), is_nameless)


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
