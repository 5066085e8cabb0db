"""What the learner is told about a project: the evidence, and the beliefs that it starts from.

Axes: N images, C classes, K choices.
"""

import numpy as np

from byop_lightning.clustering.evidence import NAMED_STRENGTH, Beliefs, Evidence, Kind
from byop_lightning.project.labels import MOVED_CONFIDENCE, Labels
from byop_lightning.project.store.state import JUNK

INFORMED_STRENGTH = 0.75
"""The strength of a belief that earlier answers helped to form, in a known class with evidence."""
FOLLOWING_STRENGTH = 0.45
"""The strength of a later batch's belief in a found class, whose earlier images are held
loosely."""


def evidence_of(labels: Labels, is_hidden: np.ndarray | None = None) -> Evidence:
    state = labels.state
    catalog = labels.catalog
    answers = labels.answer if is_hidden is None else np.where(is_hidden, -1, labels.answer)
    vouched = labels.without_excluded(catalog.column_of(state.vouched))
    vouched = np.where(labels.kept >= 0, labels.kept, vouched)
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
        is_absorbed=absorbed(labels, answers),
        offers={
            catalog.row_of_key[key]: list(dict.fromkeys(map(state.home, offered)))
            for key, offered in state.offered.items()
            if key in catalog.row_of_key
        },
    )


def absorbed(labels: Labels, answers: np.ndarray) -> np.ndarray:
    """Whether the beliefs were made with each of the `answers` already, [N]."""
    said_in = labels.catalog.column_of(labels.state.said_in)
    believed, _ = labels.beliefs
    is_believed = (answers < 0) | (answers == labels.state.homes(believed))
    return (said_in > 0) & (said_in <= labels.believed_at) & is_believed


def beliefs_of(labels: Labels, evidence: Evidence) -> tuple[Beliefs, np.ndarray]:
    """Hand the clusters that questions have named to their classes, and loosen the named ones.

    Returns:
        The beliefs, and the class that has taken each class over, or that class itself, [C].
    """
    state = labels.state
    believed, belief = labels.beliefs
    moved = labels.moved_since(labels.believed_at)
    kept = labels.kept
    class_ids = state.homes(np.select([kept >= 0, moved >= 0], [kept, moved], believed))
    answers = evidence.answers
    is_nameless = np.zeros(state.num_classes, bool)
    is_nameless[[class_id for class_id, each in state.classes.items() if each.name is None]] = True
    is_nameless[answers[answers >= 0]] = False  # Someone has stood by those.
    is_fresh = evidence.is_fresh
    may_name = is_fresh & (evidence.kinds == Kind.ASKED) & (answers != JUNK)
    # The images that a name vouches for take over from the belief in their cluster.
    is_vouched = is_fresh & (evidence.kinds == Kind.VOUCHED) & (evidence.labels == class_ids)
    is_vouched &= labels.catalog.is_among(state.vouched)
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
    beliefs = Beliefs(
        labels=class_ids, confidence=confidence, strength=strength, batches=labels.catalog.batch
    )
    heirs = beliefs.heirs(np.where(may_name, answers, -1), is_nameless)
    return beliefs.handed_to(heirs), heirs


def heirs_of(labels: Labels) -> np.ndarray:
    """Return the class that a question's answer has named each cluster as, or itself, [C]."""
    return beliefs_of(labels, evidence_of(labels))[1]


def held_rows(labels: Labels, beliefs: Beliefs, heirs: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Return the rows that keep the class of their belief, against the learner's `best` [N].

    A person has seen them there, or has split them off from the class that they would go to.
    """
    state = labels.state
    is_held = labels.kept >= 0
    split_in = labels.catalog.column_of({key: when for key, (_, when) in state.moved.items()})
    for action_id, parts in state.splits.items():
        if action_id > labels.believed_at:
            is_held |= (split_in == action_id) & np.isin(best, heirs[state.homes(parts)])
    is_allowed = labels.without_excluded(beliefs.labels) >= 0
    return np.flatnonzero(is_held & is_allowed & (labels.answer < 0) & (best != beliefs.labels))
