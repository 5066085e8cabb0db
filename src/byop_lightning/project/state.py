"""All that a person has said, as the sum of their actions."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.project.collection import JUNK

Change = dict[str, Any]
"""One action, as JSON. Each key is a field of `State`, and lists the entries to add to it."""
JUNK_LABEL = "(junk)"
CLUSTER_LABEL = re.compile(r"cluster[ _]?(\d+)", re.IGNORECASE)


class Group(NamedTuple):
    name: str | None
    number: int | None
    """Of a cluster. A known class has none."""

    @property
    def label(self) -> str:
        return self.name or f"cluster_{self.number:03d}"


@dataclass
class State:
    """Images go by their content's key, and groups by their id.

    Attributes:
        groups: Those that were merged away stay here.
        merged: The group that each has joined.
        answers: The group that a person has put each image in.
        asked: The images among those that were suggested questions.
        excluded: Pairs of an image and a group that it is not in.
        moved: The group that a split has put each image in. That is only a guess.
        apart: Pairs of groups that are not to be proposed for a merge again.
        check: The latest check's sample: its `rows`, their `guesses`, and the groups' `sizes`.
        checked: The true group of each of those rows, as far as the person has come.
    """

    groups: dict[int, Group] = field(default_factory=lambda: {JUNK: Group(JUNK_LABEL, None)})
    merged: dict[int, int] = field(default_factory=dict)
    answers: dict[str, int] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set)
    excluded: set[tuple[str, int]] = field(default_factory=set)
    moved: dict[str, int] = field(default_factory=dict)
    apart: set[tuple[int, int]] = field(default_factory=set)
    check: dict[str, list[Any]] | None = None
    checked: dict[int, int] = field(default_factory=dict)

    def apply(self, change: Change) -> None:
        self.groups |= {group: Group(*rest) for group, *rest in change.get("groups", ())}
        self.merged |= change.get("merged", ())
        self.moved |= change.get("moved", ())
        self.apart |= set(map(tuple, change.get("apart", ())))
        for key, group in change.get("excluded", ()):
            self.excluded.add((key, group))
            if key in self.answers and self.home(self.answers[key]) == group:
                del self.answers[key]
        self.answers |= change.get("answers", ())
        self.asked |= set(change.get("asked", ()))
        if "check" in change:
            self.check = change["check"]
            self.checked = {}
        self.checked |= change.get("checked", ())

    def home(self, group: int) -> int:
        """Follow `group` through its merges."""
        while group in self.merged:
            group = self.merged[group]
        return group

    def homes(self, count: int) -> np.ndarray:
        """Return the `home` of the ids below `count`, and -1 for one that is no group, or is -1."""
        return np.array([*(self.home(g) if g in self.groups else -1 for g in range(count)), -1])

    def find(self, label: str, or_merged: bool = False) -> int | None:
        """Return the group that goes by `label`. Letter case counts only where it has to.

        Args:
            or_merged: Whether the name of a group that was merged away leads to its new home.
        """
        ordered = sorted(self.groups, key=lambda group: group in self.merged)
        names = [
            (self.groups[g].name or "", g) for g in ordered if or_merged or g not in self.merged
        ]
        found = [group for name, group in names if name == label]
        found += [group for name, group in names if name.casefold() == label.casefold()]
        number = CLUSTER_LABEL.fullmatch(label)
        if number:
            found += [group for group in ordered if self.groups[group].number == int(number[1])]
        if label.casefold() == "junk":
            found.append(JUNK)
        return self.home(found[0]) if found else None
