"""All that a person has said, as the sum of their actions."""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.project.catalog import JUNK
from byop_lightning.utils.labels import CLUSTER_LABEL, JUNK_LABEL, cluster_label

Change = dict[str, Any]
"""One action, as JSON. Most keys are fields of `State`, and list the entries to add to them."""
Sample = dict[str, Any]
"""A check's random rows, and how the pool was labelled when they were drawn."""


def brings_first_guesses(change: Change) -> bool:
    """Whether an action has a `Batch` of its own: it adds images, or gives all new features."""
    return "batch" in change or "features" in change


class Group(NamedTuple):
    """A known class or a cluster."""

    name: str | None
    number: int | None
    """The cluster's number. A known class has none."""


@dataclass(kw_only=True)
class State:
    """What is known after some actions. Images go by their content's key, and groups by their id.

    Attributes:
        groups: Every group so far, also those that were merged into others.
        given_names: The group that each class of the user's labels was first read into.
        former_names: The group that last had each name, also one that it has lost.
        merged: The group that each merged one has joined.
        answers: The group that a person has put each image in.
        asked: The images among those that were suggested questions, or of a random sample.
        ticked: The images among those whose answer is only a tick that was left on.
        repeated: The images among those whose answer was given once more, on a second look.
        vouched: The group of each typical image that was shown when its cluster was named.
        skipped: The images that are not to be asked about again.
        excluded: Pairs of an image and a group that it is not in.
        moved: The group that a split has put each image in. That is only a guess.
        apart: Pairs of groups that are not to be proposed for a merge again.
        check: The sample of the check that is under way, or was the last on this pool.
        checked: The true group of each of those rows, as far as the person has come.
        earlier_checks: The same two for each check before that one.
        num_added: How often since the start a batch has been added, or the features have changed.
        features: The output of the model that has replaced the project's first, if one has.
    """

    groups: dict[int, Group] = field(default_factory=lambda: {JUNK: Group(JUNK_LABEL, None)})
    given_names: dict[str, int] = field(default_factory=dict)
    former_names: dict[str, int] = field(default_factory=dict)
    merged: dict[int, int] = field(default_factory=dict)
    answers: dict[str, int] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set)
    ticked: set[str] = field(default_factory=set)
    repeated: set[str] = field(default_factory=set)
    vouched: dict[str, int] = field(default_factory=dict)
    skipped: set[str] = field(default_factory=set)
    excluded: set[tuple[str, int]] = field(default_factory=set)
    moved: dict[str, int] = field(default_factory=dict)
    apart: set[tuple[int, int]] = field(default_factory=set)
    check: Sample | None = None
    checked: dict[int, int] = field(default_factory=dict)
    earlier_checks: list[tuple[Sample, dict[int, int]]] = field(default_factory=list)
    num_added: int = 0
    features: str | None = None

    def apply(self, change: Change) -> None:
        if brings_first_guesses(change):
            self.num_added += 1
            self.moved = {}  # The first guesses take in the splits.
        if "batch" in change:
            self._begin_check(None)  # A check was about a smaller pool.
        self.features = change.get("features", self.features)
        for group, name, number in change.get("groups", ()):
            if group not in self.groups and number is None:
                self.given_names.setdefault(name, group)
            if name is not None:
                self.former_names[name] = group
            self.groups[group] = Group(name, number)
        self.merged.update(change.get("merged", ()))
        self.apart.update(map(tuple, change.get("apart", ())))
        for key, group in change.get("moved", ()):
            self.moved[key] = group
            if key in self.vouched and self.home(self.vouched[key]) != group:
                del self.vouched[key]
        self.vouched.update(change.get("vouched", ()))
        self.skipped.update(change.get("skipped", ()))
        self._apply_answers(change)
        if "check" in change:
            self._begin_check(change["check"])
        self.checked.update(change.get("checked", ()))

    def _apply_answers(self, change: Change) -> None:
        self.excluded.difference_update(map(tuple, change.get("allowed", ())))
        for key, group in change.get("excluded", ()):
            self.excluded.add((key, group))
            if key in self.answers and self.home(self.answers[key]) == group:
                del self.answers[key]
        for key, group in change.get("answers", ()):
            self.answers[key] = group
            self.ticked.discard(key)
            self.repeated.discard(key)
        self.asked.update(change.get("asked", ()))
        self.ticked.update(change.get("ticked", ()))
        self.repeated.update(change.get("repeated", ()))

    def _begin_check(self, sample: Sample | None) -> None:
        if self.check and self.checked:
            self.earlier_checks.append((self.check, self.checked))
        self.check = sample
        self.checked = {}

    def copy(self) -> "State":
        """Return a state that later actions leave alone."""
        return State(**{name: copy.copy(value) for name, value in vars(self).items()})

    @property
    def num_groups(self) -> int:
        """One more than the highest id."""
        return max(self.groups) + 1

    def home(self, group: int) -> int:
        """Follow `group` through its merges."""
        while group in self.merged:
            group = self.merged[group]
        return group

    def homes(self, count: int) -> np.ndarray:
        """Return the `home` of the ids below `count`, and -1 for one that is no group, or is -1."""
        homes = [self.home(group) if group in self.groups else -1 for group in range(count)]
        return np.array([*homes, -1])

    def is_cluster(self, group: int) -> bool:
        """Whether the group was found, and so is neither a known class nor the junk."""
        return self.groups[group].number is not None

    def labels(self) -> dict[int, str]:
        """Return what each group is called in the tables and on the page."""
        names = {group.name for group in self.groups.values()}
        labels = {}
        for group, (name, number) in self.groups.items():
            label = name or cluster_label(number or 0)
            # A class of a later batch may be called what a cluster is called already.
            labels[group] = f"{label} (new)" if name is None and label in names else label
        return labels

    def find(self, label: str) -> int | None:
        """Return the group that goes by `label`. Letter case counts only where it has to."""
        ordered = sorted(self.groups, key=lambda group: group in self.merged)
        named = [group for group in ordered if group not in self.merged]
        labels = self.labels()
        found = [group for group in named if labels[group] == label]
        found += [group for group in named if labels[group].casefold() == label.casefold()]
        number = CLUSTER_LABEL.fullmatch(label)
        if number:
            found += [group for group in ordered if self.groups[group].number == int(number[1])]
        if label.casefold() == "junk":
            found.append(JUNK)
        return self.home(found[0]) if found else None

    def find_ever(self, label: str) -> int | None:
        """Return the group that goes by `label` or else, before a renaming or a merge, once did."""
        group = self.find(label)
        if group is None and label in self.former_names:
            return self.home(self.former_names[label])
        return group

    def find_given(self, name: str) -> int | None:
        """Return the group of a class in the user's labels: by its name now, or by its first."""
        current = [(each.name, x) for x, each in self.groups.items() if x not in self.merged]
        found = [group for known, group in current if known == name]
        found += [group for known, group in current if (known or "").casefold() == name.casefold()]
        if not found and name in self.given_names:
            return self.home(self.given_names[name])
        return found[0] if found else None
