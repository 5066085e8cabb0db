"""What a person can do. Each function checks one action, and returns it for the project to take."""

import math
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from byop_lightning.project.catalog import JUNK
from byop_lightning.project.history import History, Step
from byop_lightning.project.labels import Labels
from byop_lightning.project.state import Change
from byop_lightning.utils.errors import require
from byop_lightning.utils.labels import CLUSTER_LABEL, is_missing
from byop_lightning.utils.text import counted, normal_name

Target = int | str
"""A group's id, or a label. A label that no group has makes a new one."""

LONGEST_NAME = 200
LARGEST_CHECK = 2000
PAGE = 40
"""So many images are shown at once."""
NUM_VOUCHED = 4
"""A name vouches for so many images. More would outweigh the answers that follow."""


def answer(
    history: History,
    labels: Labels,
    accepted: Mapping[int, Target],
    rejected: Mapping[int, Target],
    asked: Sequence[int] = (),
    are_ticks: bool = False,
) -> Step:
    """Say which group each `accepted` row is in, and which each `rejected` row is not in.

    Args:
        asked: The rows that were suggested questions. They may speak for a nameless cluster.
        are_ticks: Whether the `accepted` rows were only left ticked, among many on a page.
    """
    require(accepted or rejected, "Choose some images first.")
    change: Change = {}
    targets = Targets(history, change)
    change["answers"] = _by_key(labels, {row: targets.group_of(x) for row, x in accepted.items()})
    change["excluded"] = _by_key(labels, {row: targets.existing(x) for row, x in rejected.items()})
    change["asked"] = [labels.catalog.keys[row] for row in asked]
    pairs = zip(accepted, change["answers"], strict=True)
    is_repeated = {key: labels.answer[row] == group for row, (key, group) in pairs}
    change["repeated"] = [key for key, again in is_repeated.items() if again]
    change["ticked"] = [key for key, again in is_repeated.items() if are_ticks and not again]

    def in_words(entries: list[list], prefix: str) -> str:
        groups = {group for _, group in entries}
        what = (
            targets.label_of(*groups) if len(groups) == 1 else counted(len(groups), "class", "es")
        )
        return f"{counted(len(entries), 'image')} as {prefix}{what}"

    parts = [(change["answers"], ""), (change["excluded"], "not ")]
    words = [in_words(entries, prefix) for entries, prefix in parts if entries]
    return Step(f"Mark {', and '.join(words)}", change)


def skip(history: History, labels: Labels, rows: Sequence[int]) -> Step:
    """Set some questions aside for good."""
    require(rows, "Choose some images first.")
    keys = [_key(labels, row) for row in rows]
    return Step(f"Skip {counted(len(rows), 'question')}", {"skipped": keys})


def name(
    history: History, labels: Labels, group: int, text: str, shown: Sequence[int] = ()
) -> Step:
    """Name a group. If another goes by that name, the two are merged.

    Args:
        shown: The group's rows that the person saw, from the most typical.
    """
    group = _existing(history, group)
    text = _checked_name(text)
    require(group != JUNK, "The junk cannot be named. Move its images to a class.")
    other = history.state.find(text)
    if other is not None and other != group:
        return merge(history, labels, group, into=other, shown=shown)
    change: Change = {"groups": [[group, _new_name(text), history.state.groups[group].number]]}
    if history.state.groups[group].name is not None:
        return Step(f"Rename {labels.names[group]} to {text}", change)
    change["vouched"] = _vouched(labels, shown, group)
    return Step(f"Name {labels.names[group]} as {text}", change)


def merge(
    history: History, labels: Labels, group: int, into: int, shown: Sequence[int] = ()
) -> Step:
    """Put all of `group` into another, whose name and number it takes.

    Args:
        shown: The rows of `group` that the person saw, from the most typical.
    """
    group = _existing(history, group)
    into = _existing(history, into)
    state = history.state
    groups = state.groups
    require(group not in (into, JUNK), "These cannot be merged: they are one already, or junk.")
    change: Change = {"merged": [[group, into]]}
    if groups[group].name and not groups[into].name:
        change["groups"] = [[into, groups[group].name, groups[into].number]]
    if groups[into].name and not groups[group].name:
        change["vouched"] = _vouched(labels, shown, into)
    # A rejection was about one side as it was. It must not push an image out of the other.
    both = (group, into)
    inside = {labels.catalog.keys[row] for row in np.flatnonzero(np.isin(labels.group, both))}
    rejections = [pair for pair in sorted(state.excluded) if state.home(pair[1]) in both]
    change["allowed"] = [[key, rejected] for key, rejected in rejections if key in inside]
    return Step(f"Merge {labels.names[group]} into {labels.names[into]}", change)


def _vouched(labels: Labels, shown: Sequence[int], group: int) -> list[list]:
    """Choose the images that a name vouches for: some of the more typical half of those `shown`."""
    typical = shown[: math.ceil(len(shown) / 2)]
    chosen = typical[:: math.ceil(len(typical) / NUM_VOUCHED) or 1]
    return [[_key(labels, row), group] for row in chosen]


def keep_apart(history: History, labels: Labels, first: int, second: int) -> Step:
    """Say that two groups differ, so that they are not proposed for a merge again."""
    pair = sorted([_existing(history, first), _existing(history, second)])
    both = " and ".join(labels.names[group] for group in pair)
    return Step(f"Keep {both} apart", {"apart": [pair]})


def split(history: History, labels: Labels, group: int, parts: Sequence[Sequence[int]]) -> Step:
    """Leave the first of `parts` in `group`, and make a cluster of each other one."""
    group = _existing(history, group)
    change: Change = {}
    homes = [group, *(history.new_group(None, change) for _ in parts[1:])]
    moved = {row: home for home, rows in zip(homes, parts, strict=True) for row in rows}
    change["moved"] = [[_key(labels, row), home] for row, home in moved.items()]
    return Step(f"Split {labels.names[group]} in {len(parts)}", change)


def start_check(history: History, labels: Labels, size: int) -> Step:
    """Draw a random sample of the pool, and note how it is labelled before any of it is seen."""
    require(0 < size <= LARGEST_CHECK, f"A check takes 1 to {LARGEST_CHECK:,} images, not {size}.")
    pool = labels.catalog.pool
    rows = np.random.default_rng().permutation(pool)[:size]
    sample = {
        "rows": rows.tolist(),
        "guesses": labels.group[rows].tolist(),
        "sizes": np.bincount(labels.group[pool]).tolist(),
        "guessed": rows[labels.answer[rows] < 0].tolist(),
        "num_guessed": int((labels.answer[pool] < 0).sum()),
    }
    return Step(f"Start a check of {counted(len(rows), 'image')}", {"check": sample})


def check(history: History, labels: Labels, truths: Mapping[int, Target]) -> Step:
    """Give the true class of some rows of the check's sample."""
    sample = set(history.state.check["rows"]) if history.state.check else set()
    require(truths, "Choose some images first.")
    require(truths.keys() <= sample, "An image is not of the current check.")
    change: Change = {}
    targets = Targets(history, change)
    groups = {row: targets.group_of(target) for row, target in truths.items()}
    change["checked"] = [[row, group] for row, group in groups.items()]
    change["answers"] = _by_key(labels, groups)
    change["asked"] = [key for key, _ in change["answers"]]
    what = f" as {targets.label_of(*groups.values())}" if len(groups) == 1 else ""
    return Step(f"Check {counted(len(groups), 'image')}{what}", change)


class Targets:
    """Finds the groups that one action names. Those that are new are added to its `change`."""

    def __init__(self, history: History, change: Change) -> None:
        self._history = history
        self._change = change
        self._found: dict[str, int] = {}
        self._made: dict[str, int] = {}
        self.new_names: dict[int, str] = {}

    def group_of(self, target: Target) -> int:
        if not isinstance(target, str):
            return _existing(self._history, target)
        if target not in self._found:
            text = _checked_name(target)
            group = self._history.state.find(text)
            self._found[target] = self._new_group(text) if group is None else group
        return self._found[target]

    def existing(self, target: Target) -> int:
        group = self.group_of(target)
        require(group not in self.new_names, f"There is no class or cluster {target!r}.")
        return group

    def label_of(self, group: int) -> str:
        return self.new_names.get(group) or self._history.state.labels()[group]

    def _new_group(self, text: str) -> int:
        if text.casefold() not in self._made:
            group = self._history.new_group(_new_name(text), self._change)
            self._made[text.casefold()] = group
            self.new_names[group] = text
        return self._made[text.casefold()]


def _checked_name(text: str) -> str:
    text = normal_name(text).strip()
    require(0 < len(text) <= LONGEST_NAME, f"A name needs 1 to {LONGEST_NAME} characters.")
    is_plain = all(unicodedata.category(character) not in ("Cc", "Cs") for character in text)
    require(is_plain, f"A name cannot hold line breaks or control characters, as {text!r} does.")
    return text


def _new_name(text: str) -> str:
    require(
        not CLUSTER_LABEL.fullmatch(text), f"A name cannot be a cluster's number, as {text} is."
    )
    require(not is_missing(text), f"A name cannot be {text}, which in a table means no label.")
    return text


def _existing(history: History, group: int) -> int:
    require(group in history.state.groups, "That cluster is gone, since its making was undone.")
    return history.state.home(group)


def _key(labels: Labels, row: int) -> str:
    require(0 <= row < len(labels.catalog), "There is no such image.")
    return labels.catalog.keys[row]


def _by_key(labels: Labels, groups: Mapping[int, int]) -> list[list]:
    """List each row's key with its group. Exact copies share a key, and so must agree."""
    first_rows: dict[str, int] = {}
    for row, group in groups.items():
        first = first_rows.setdefault(_key(labels, row), row)
        require(
            groups[first] == group,
            f"{labels.catalog.ids[first]} and {labels.catalog.ids[row]} are the same image, and "
            "cannot have two labels.",
        )
    return [[labels.catalog.keys[row], group] for row, group in groups.items()]
