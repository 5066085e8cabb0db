"""Taking in the work on another copy of a project.

Its classes have other ids, so all goes by names and by the images' content.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.clustering.evidence import Kind
from byop_lightning.project.answers.steps import Draft
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.actions import (
    Answer,
    History,
    Join,
    Keep,
    Merge,
    Name,
    Vouch,
    changes_in,
)
from byop_lightning.project.store.state import JUNK
from byop_lightning.utils.errors import require
from byop_lightning.utils.labels import CLUSTER_LABEL
from byop_lightning.utils.text import counted

log = logging.getLogger(__name__)


class Theirs(NamedTuple):
    """One image, as the other copy has it."""

    label: str
    kind: Kind | None
    """How a person came to give it that label, if one has."""
    earlier: frozenset[str] = frozenset()
    """The answers that it had there before."""
    rejected: frozenset[str] = frozenset()
    is_kept: bool = False
    """Whether it stayed on a page from which strays were moved."""


def join(draft: Draft, other: History, theirs: Labels, name: str) -> None:
    """Take the names, answers and rejections of the project `name`, for the images in both."""
    state = theirs.state
    rejected = defaultdict(set)
    for key, class_id in state.rejections():
        rejected[key].add(theirs.names[class_id])
    earlier = _answers_so_far(other)

    def kind_of(key: str, class_id: int) -> Kind | None:
        if key not in state.answers:
            return Kind.VOUCHED if state.home(state.vouched.get(key, -1)) == class_id else None
        if key in state.ticked:
            return Kind.TICKED
        return Kind.ASKED if key in state.asked else Kind.MOVED

    own_keys = draft.labels.catalog.row_of_key
    images = {
        key: Theirs(
            label=theirs.names[class_id],
            kind=kind_of(key, class_id),
            earlier=frozenset(theirs.names[state.home(each)] for each in earlier[key]),
            rejected=frozenset(rejected[key]),
            is_kept=is_kept,
        )
        for key, class_id, is_kept in zip(
            theirs.catalog.keys,
            theirs.class_ids.tolist(),
            (theirs.kept == theirs.class_ids).tolist(),
            strict=True,
        )
        if key in own_keys
    }
    require(images, f"{name} has none of this project's images.")
    num_left_out = len(state.answers.keys() - own_keys.keys())
    if num_left_out:
        log.warning("%s are about images that this project lacks.", counted(num_left_out, "answer"))
    count = carry_over(draft, images)
    draft.changes.append(Join(other.head.time))
    draft.summary = f"Join {counted(count, 'answer')} from {name}"


def carry_over(draft: Draft, images: dict[str, Theirs]) -> int:
    """Add what another copy says about `images` by their keys, and count the answers."""
    state = draft.state
    classes = _matched_names(draft, images)
    merged = {each.class_id: each.into for each in draft.changes if isinstance(each, Merge)}
    own_earlier = _answers_so_far(draft.store.history)
    own_rejections = state.rejections()
    answers = {}
    vouched = {}
    kept = {}
    rejections = []
    clashes = []
    for key, theirs in images.items():
        own = state.answer_of(key)
        for label in sorted(theirs.rejected):
            class_id = classes.get(label, state.find_ever(label))
            if own is None and class_id is not None and (key, class_id) not in own_rejections:
                rejections.append((key, class_id))
        if theirs.label in classes and key not in state.said_in:
            if theirs.is_kept:
                kept[key] = classes[theirs.label]
            if theirs.kind == Kind.VOUCHED:
                vouched[key] = classes[theirs.label]
        if theirs.kind in (None, Kind.VOUCHED):
            continue
        class_id = (
            classes[theirs.label] if theirs.label in classes else draft.class_of(theirs.label)
        )
        if class_id in map(state.home, own_earlier[key]) or (own and class_id == merged.get(own)):
            continue  # Both have that answer, or had it before it was changed here.
        is_corrected = own is not None and own in map(state.find_ever, theirs.earlier)
        if (own is None or is_corrected) and (key, class_id) not in own_rejections:
            answers[key] = class_id
        else:
            clashes.append(draft.labels.catalog.ids[draft.labels.catalog.row_of_key[key]])
    if vouched:
        draft.changes.append(Vouch(vouched))
    if kept:
        draft.changes.append(Keep(kept))
    draft.add_answers(
        answers,
        rejections,
        asked=[key for key in answers if images[key].kind == Kind.ASKED],
        ticked=[key for key in answers if images[key].kind == Kind.TICKED],
    )
    if clashes:
        log.warning(
            "This project's own answers stand for %s that the other has labelled differently: %s",
            counted(len(clashes), "image"),
            ", ".join(clashes),
        )
    return len(answers)


def _answers_so_far(history: History) -> dict[str, set[int]]:
    """Return the classes that each image has been put in. An undone answer was never given."""
    classes = defaultdict(set)
    for answer in changes_in(history.done, Answer):
        for key, class_id in answer.classes.items():
            classes[key].add(class_id)
    return classes


def _matched_names(draft: Draft, images: dict[str, Theirs]) -> dict[str, int]:
    """Find the class that each of their labels means, and add the names that are new.

    A class takes the name that most of its images have there, unless it has been named here.
    """
    state = draft.state
    labels = draft.labels
    moved = labels.moved_since(state.fitted_by)
    beliefs = state.homes(np.where(moved >= 0, moved, labels.first.best))
    votes: dict[int, list[str]] = defaultdict(list)
    places: dict[str, list[int]] = defaultdict(list)
    for key, class_id in zip(labels.catalog.keys, beliefs.tolist(), strict=True):
        theirs = images.get(key)
        # An answer that they have changed says nothing about what their classes are called.
        if theirs and state.classes[class_id].name not in theirs.earlier - {theirs.label}:
            votes[class_id].append(theirs.label)
            places[theirs.label].append(class_id)

    classes = {}
    for label, found in places.items():
        match = _commonest(found)[0] if CLUSTER_LABEL.fullmatch(label) else state.find_ever(label)
        if match is not None:
            classes[label] = match
    for class_id, their_labels in sorted(votes.items(), key=lambda entry: -len(entry[1])):
        label, share = _commonest(their_labels)
        name, number = state.classes[class_id]
        if class_id == JUNK or share <= 0.5 or CLUSTER_LABEL.fullmatch(label):
            continue
        if name is None and classes.get(labels.names[class_id]) == class_id:
            # The other copy still has the cluster, whose images its questions have drawn away.
            continue
        if label not in classes:
            classes[label] = class_id
            if name is None or state.given_names.get(name) == class_id:
                draft.changes.append(Name(class_id, label, number))
        elif name is None and classes[label] != class_id:
            draft.changes.append(Merge(class_id, classes[label]))
    return classes


def _commonest(values: Sequence[Any]) -> tuple[Any, float]:
    value, count = Counter(values).most_common(1)[0]
    return value, count / len(values)
