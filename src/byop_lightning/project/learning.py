"""All in a project that is worked out from the features: refits, questions, merges and splits.

Axes: N images, D features, G groups by their id.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.evidence import HANDED_ON, Beliefs, Evidence, Kind
from byop_lightning.clustering.graph import one_hot
from byop_lightning.clustering.groups import number_groups, renumbered, shared_groups
from byop_lightning.clustering.index import NeighborIndex, build_index
from byop_lightning.clustering.kmeans import k_means
from byop_lightning.project.catalog import JUNK, Catalog
from byop_lightning.project.contents import Batch
from byop_lightning.project.labels import Labels, Refit
from byop_lightning.utils.blocks import blocks, spilling
from byop_lightning.utils.errors import require

RETEST_FOLDS = 5
SPLIT_SAMPLE = 5000
"""The k-means of a split sees at most about so many images."""


def features_of(batches: Sequence[Batch]) -> np.ndarray:
    """Join the features of `batches`, [N, D]. They are rounded as in the files, saved or not."""
    first = max((x for x, batch in enumerate(batches) if batch.replaces_features), default=0)
    parts = [batch.read_features() for batch in batches[first:]]
    features = spilling((sum(map(len, parts)), parts[0].shape[1]), np.float32)
    start = 0
    for part in parts:
        for block in blocks(len(part)):
            rounded = part[block].astype(np.float16).astype(np.float32)
            features[start : start + len(rounded)] = normalize(rounded)
            start += len(rounded)
    return features


def index_of(batches: Sequence[Batch], catalog: Catalog) -> NeighborIndex:
    """Return the index that the last of `batches` holds, or build one if it holds none."""
    features = features_of(batches)
    arrays = batches[-1].arrays
    if "stand_ins" in arrays:
        return NeighborIndex.from_arrays(features, arrays)
    groups = shared_groups(number_groups(catalog.shot_with, len(catalog)))
    return build_index(features, catalog.given, groups, finds_junk=False).neighbor_index


def refit(index: NeighborIndex, labels: Labels, *, num_questions: int, keeps_first: bool) -> Refit:
    """Guess again from all answers, and choose the next questions.

    Args:
        keeps_first: Whether the first guesses stand, as nothing has been said since they were made.
    """
    evidence = evidence_of(labels)
    guesses = index.learner.guess(evidence, _beliefs_of(labels, evidence))
    is_answered = labels.answer >= 0
    is_open = ~is_answered & ~labels.is_among(labels.state.skipped)
    is_latest = labels.catalog.batch == labels.latest_batch
    is_wanted = is_open & is_latest if (is_open & is_latest).any() else is_open
    questions = index.learner.suggest(
        guesses, num_questions, is_answered=is_answered, is_wanted=is_wanted
    )
    choices = guesses.choices
    confidence = guesses.confidence
    if keeps_first:
        choices = np.c_[labels.belief, labels.first.closest, choices]
        confidence = labels.belief_confidence
    return Refit(
        action_id=np.array(labels.action_id),
        belief=labels.belief,
        choices=choices.astype(np.int32),
        confidence=confidence,
        questions=questions,
        slips=guesses.slips,
    )


def retest_questions(index: NeighborIndex, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Guess the answered questions again, a fold at a time and without that fold's answers.

    Returns:
        The confidence in each such guess, and whether it is right.
    """
    is_question = labels.is_confirmed & labels.is_among(labels.state.asked) & (labels.answer > JUNK)
    # An answer from before the latest batch has gone into the first guesses.
    rows = np.flatnonzero(is_question & (labels.first.confidence < 1))
    groups = number_groups(labels.catalog.shot_with, len(labels.catalog))
    folds = renumbered(groups[rows]) % RETEST_FOLDS
    confidence = np.zeros(len(rows))
    is_right = np.zeros(len(rows), bool)
    for fold in np.unique(folds):
        hidden = rows[folds == fold]
        is_hidden = np.isin(labels.first.original, labels.first.original[hidden])
        without = replace(
            labels,
            answer=np.where(is_hidden, -1, labels.answer),
            is_confirmed=labels.is_confirmed & ~is_hidden,
        )
        evidence = evidence_of(without)
        guesses = index.learner.guess(evidence, _beliefs_of(without, evidence))
        confidence[folds == fold] = guesses.confidence[hidden]
        is_right[folds == fold] = guesses.choices[hidden, 0] == labels.answer[hidden]
    return confidence, is_right


def evidence_of(labels: Labels) -> Evidence:
    state = labels.state
    homes = state.homes(state.num_groups)
    vouched = homes[[state.vouched.get(key, -1) for key in labels.catalog.keys]]
    rows, barred = labels.excluded.T
    vouched[rows[vouched[rows] == barred]] = -1
    kinds = {
        Kind.VOUCHED: labels.answer < 0,
        Kind.GIVEN: ~labels.is_confirmed,
        Kind.TICKED: labels.is_among(state.ticked),
        Kind.ASKED: labels.is_among(state.asked),
    }
    return Evidence(
        labels=np.where(labels.answer < 0, vouched, labels.answer),
        kinds=np.select(list(kinds.values()), list(kinds), Kind.MOVED),
        excluded=labels.excluded.tolist(),
        junk=JUNK,
        num_labels=state.num_groups,
    )


def _beliefs_of(labels: Labels, evidence: Evidence) -> Beliefs:
    """Hand the clusters that questions have named to their classes, and loosen the named ones."""
    state = labels.state
    is_nameless = np.zeros(state.num_groups, bool)
    is_nameless[[group for group, each in state.groups.items() if each.name is None]] = True
    is_nameless[labels.answer[labels.answer >= 0]] = False  # Someone has stood by those.
    speaks = (evidence.kinds == Kind.ASKED) & (labels.answer != JUNK)
    # The images that a name vouches for take over from the belief in their cluster.
    is_vouched = (evidence.kinds == Kind.VOUCHED) & (evidence.labels == labels.belief)
    is_named = np.isin(labels.first.group, labels.first.group[is_vouched])
    beliefs = Beliefs(
        labels=labels.belief,
        confidence=labels.belief_confidence,
        strength=np.where(is_named, HANDED_ON, 1),
    )
    return beliefs.named_by(np.where(speaks, labels.answer, -1), is_nameless)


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
    """List the pairs of groups whose centres are nearest. The first of each is a cluster."""
    state = labels.state
    members = one_hot(labels.group, state.num_groups)
    sizes = members.sum(axis=0)
    centers = normalize(members.T @ index.points_at(np.arange(len(labels.group))))

    def worth(group: int) -> tuple[bool, bool, float]:
        return not state.is_cluster(group), state.groups[group].name is not None, sizes[group]

    # The first of a pair joins the second, so it is the one with less to lose.
    groups = np.array(sorted(set(np.flatnonzero(sizes).tolist()) - {JUNK}, key=worth), int)
    firsts, seconds = np.triu_indices(len(groups), k=1)
    may_join = firsts < sum(map(state.is_cluster, groups.tolist()))
    firsts = firsts[may_join]
    seconds = seconds[may_join]
    similarities = (centers[groups] @ centers[groups].T)[firsts, seconds]
    apart = {frozenset(map(state.home, pair)) for pair in state.apart}
    best = np.argsort(-similarities, kind="stable")[: count + len(apart)]
    pairs = zip(groups[firsts[best]].tolist(), groups[seconds[best]].tolist(), strict=True)
    return [pair for pair in pairs if frozenset(pair) not in apart][:count]


def split_parts(index: NeighborIndex, labels: Labels, group: int, count: int) -> list[list[int]]:
    """Divide the guessed rows of `group`. The first part is where most of its answers lie."""
    rows = np.flatnonzero(labels.group == group)
    is_guessed = labels.answer[rows] < 0
    require(group != JUNK, "The junk cannot be split. Move its images to a class.")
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
