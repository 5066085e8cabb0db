"""Taking in the work of another line of a project: a fork, or the table of a review that is lost.

Their groups have other ids, so all goes by names and by the images' content.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from byop_lightning.project.actions import Targets
from byop_lightning.project.catalog import JUNK
from byop_lightning.project.corrections import read_rows
from byop_lightning.project.history import History, Step
from byop_lightning.project.labels import Labels
from byop_lightning.project.state import Change
from byop_lightning.utils.errors import require
from byop_lightning.utils.labels import CLUSTER_LABEL
from byop_lightning.utils.text import counted

log = logging.getLogger(__name__)


class Theirs(NamedTuple):
    """One image, as the other line has it."""

    label: str
    is_confirmed: bool
    earlier: frozenset[str] = frozenset()
    """The answers that it had there before."""
    rejected: frozenset[str] = frozenset()


def restore(history: History, labels: Labels, file: Path) -> Step | None:
    """Take the names and the answers in the project's own dataset.csv."""
    rows = read_rows(labels.catalog, file, encoding="utf-8")
    images = {x.key: Theirs(x.written_as or x.label, x.source == "confirmed") for x in rows}
    change = _carried_over(history, labels, images)
    return Step(f"Restore from {file.name}", change) if any(change.values()) else None


def join(history: History, labels: Labels, other: History, theirs: Labels, name: str) -> Step:
    """Take the names, answers and rejections of the project `name`, for the images in both."""
    rejected = defaultdict(set)
    for row, group in theirs.excluded.tolist():
        rejected[row].add(theirs.names[group])
    earlier = other.every_answer()
    own_keys = set(labels.catalog.keys)
    images = {
        key: Theirs(
            label=theirs.names[theirs.group[row]],
            is_confirmed=bool(theirs.is_confirmed[row]),
            earlier=frozenset(theirs.names.get(group, "") for group in earlier.get(key, ())),
            rejected=frozenset(rejected[row]),
        )
        for row, key in enumerate(theirs.catalog.keys)
        if key in own_keys
    }
    require(images, f"{name} has none of this project's images.")
    left_out = theirs.is_confirmed & ~theirs.is_among(own_keys)
    if left_out.any():
        log.warning(
            "%s are about images that this project lacks.", counted(left_out.sum(), "answer")
        )
    change = _carried_over(history, labels, images)
    change["joined"] = other.done[-1].time
    return Step(f"Join {counted(len(change['answers']), 'answer')} from {name}", change)


def _carried_over(history: History, labels: Labels, images: dict[str, Theirs]) -> Change:
    state = history.state
    change: Change = {"answers": [], "excluded": []}
    groups = _matched_names(history, labels, images, change)
    targets = Targets(history, change)
    merged = dict(change.get("merged", ()))
    own_earlier = history.every_answer()
    rejections = {(key, state.home(group)) for key, group in state.excluded}
    clashes = []
    for key, theirs in images.items():
        own = state.home(state.answers[key]) if key in state.answers else None
        for label in sorted(theirs.rejected):
            group = groups.get(label, state.find_ever(label))
            if own is None and group is not None and (key, group) not in rejections:
                change["excluded"].append([key, group])
        if not theirs.is_confirmed:
            continue
        group = groups[theirs.label] if theirs.label in groups else targets.group_of(theirs.label)
        if group in own_earlier.get(key, ()) or group == merged.get(own):
            continue  # Both have that answer, or had it before it was changed here.
        is_corrected = own is not None and own in map(state.find_ever, theirs.earlier)
        if (own is None or is_corrected) and (key, group) not in rejections:
            change["answers"].append([key, group])
        else:
            clashes.append(labels.catalog.ids[labels.catalog.keys.index(key)])
    if clashes:
        log.warning(
            "This project's own answers stand for %s that the other has labelled differently: %s",
            counted(len(clashes), "image"),
            ", ".join(clashes),
        )
    return change


def _matched_names(
    history: History, labels: Labels, images: dict[str, Theirs], change: Change
) -> dict[str, int]:
    """Find the group that each of their labels means, and add the names that are new to `change`.

    A group takes the name that most of its images have there, unless it has been named here.
    """
    state = history.state
    votes: dict[int, list[str]] = defaultdict(list)
    places: dict[str, list[int]] = defaultdict(list)
    for key, group in zip(labels.catalog.keys, labels.belief.tolist(), strict=True):
        theirs = images.get(key)
        # An answer that they have changed says nothing about what their classes are called.
        if theirs and state.groups[group].name not in theirs.earlier - {theirs.label}:
            votes[group].append(theirs.label)
            places[theirs.label].append(group)

    groups = {}
    for label, found in places.items():
        is_cluster = CLUSTER_LABEL.fullmatch(label)
        group = _commonest(found)[0] if is_cluster else state.find_ever(label)
        if group is not None:
            groups[label] = group
    for group, their_labels in sorted(votes.items(), key=lambda entry: -len(entry[1])):
        label, share = _commonest(their_labels)
        name, number = state.groups[group]
        if group == JUNK or share <= 0.5 or CLUSTER_LABEL.fullmatch(label):
            continue
        if label not in groups:
            groups[label] = group
            if name is None or state.given_names.get(name) == group:
                change.setdefault("groups", []).append([group, label, number])
        elif name is None and groups[label] != group:
            change.setdefault("merged", []).append([group, groups[label]])
    return groups


def _commonest(values: Sequence[Any]) -> tuple[Any, float]:
    value, count = Counter(values).most_common(1)[0]
    return value, count / len(values)
