"""All that a person has said, as the sum of their actions.

A class is a known one, or a cluster that was found. Its id never changes, whatever it is named.
"""

import copy
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.utils.labels import CLUSTER_LABEL, JUNK_LABEL, cluster_label

JUNK = 0
"""The class id of the images that belong to no class."""


class ClassName(NamedTuple):
    name: str | None
    number: int | None
    """The cluster's number. A known class has none."""


class Sample(NamedTuple):
    """A check's random images, and how those that they stand for were labelled at that time."""

    numbers: list[int]
    guesses: list[int]
    """The class that each of the images had."""
    sizes: list[int]
    """How many images of the population each class had."""
    guessed: list[int]
    """Those of the `numbers` whose label was a guess."""
    num_guessed: int
    """How many labels of the population were guesses."""
    where: dict[str, str] | None = None
    """The cells that the check was limited to."""
    population: list[int] | None = None
    """The numbers of the images with those cells. With None, it was the whole pool."""


@dataclass(kw_only=True)
class State:
    """What is known after some actions. Images go by their keys, and classes by their ids.

    Attributes:
        action_id: The last action that counts here.
        taught_by: The last action that gave the guesses something to learn.
        fitted_by: The last action that added images or features, and so made first guesses.
        embedded_by: The last action that gave all images their features.
        classes: Every class so far, also those that were merged into others.
        given_names: The class that each name in the user's labels was first read into.
        former_names: The class that last had each name, also one that it has lost.
        merged: The class that each merged one has joined.
        answers: The class that a person has put each image in.
        asked: The images among those that were suggested questions, or of a random sample.
        ticked: The images among those whose answer is only a tick that was left on.
        repeated: The images among those whose answer was given once more, on a second look.
        offered: The classes that a question offered for each of the `asked`, in their order.
        vouched: The class of each typical image that was shown when its cluster was named.
        said_in: The action in which each image was last answered or vouched for.
        skipped: The images that are not to be asked about again.
        excluded: Pairs of an image and a class that it is not in.
        moved: The class that a split has put each image in, which is a guess, and that action.
        splits: The parts of each split, by its action. No image goes from one to another by itself.
        kept: The class of each image that stayed on a page from which strays were moved.
        apart: Pairs of classes that are not to be proposed for a merge again.
        checks: Each check's sample, with the numbers of its images that have been answered.
        unseen: The clusters of the latest batch that no earlier image resembles, if that is known.
        features: The output of the model that has replaced the project's first, if one has.
        settings: The fields of `Settings` that have changed since the start.
    """

    action_id: int = 0
    taught_by: int = 0
    fitted_by: int = 0
    embedded_by: int = 1
    classes: dict[int, ClassName] = field(
        default_factory=lambda: {JUNK: ClassName(JUNK_LABEL, None)}
    )
    given_names: dict[str, int] = field(default_factory=dict)
    former_names: dict[str, int] = field(default_factory=dict)
    merged: dict[int, int] = field(default_factory=dict)
    answers: dict[str, int] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set)
    ticked: set[str] = field(default_factory=set)
    repeated: set[str] = field(default_factory=set)
    offered: dict[str, list[int]] = field(default_factory=dict)
    vouched: dict[str, int] = field(default_factory=dict)
    said_in: dict[str, int] = field(default_factory=dict)
    skipped: set[str] = field(default_factory=set)
    excluded: set[tuple[str, int]] = field(default_factory=set)
    moved: dict[str, tuple[int, int]] = field(default_factory=dict)
    splits: dict[int, list[int]] = field(default_factory=dict)
    kept: dict[str, int] = field(default_factory=dict)
    apart: set[tuple[int, int]] = field(default_factory=set)
    checks: list[tuple[Sample, frozenset[int]]] = field(default_factory=list)
    unseen: list[int] | None = None
    features: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def copy(self) -> "State":
        """Return a state that later actions leave alone."""
        return State(**{name: copy.copy(value) for name, value in vars(self).items()})

    def check_with(self, numbers: Collection[int]) -> int | None:
        """Return the place of the latest check whose sample has all these images."""
        places = reversed(range(len(self.checks)))
        return next((x for x in places if set(numbers) <= set(self.checks[x][0].numbers)), None)

    @property
    def num_classes(self) -> int:
        """One more than the highest id."""
        return max(self.classes) + 1

    @property
    def current(self) -> list[int]:
        """The classes that have not been merged into others, without the junk."""
        return [each for each in self.classes if each != JUNK and each not in self.merged]

    def home(self, class_id: int) -> int:
        """Follow a class through its merges."""
        while class_id in self.merged:
            class_id = self.merged[class_id]
        return class_id

    def homes(self, class_ids: Any) -> np.ndarray:
        """Return the `home` of each of `class_ids`, and -1 for one that is no class, or is -1."""
        ids = range(max(self.num_classes, np.max(class_ids, initial=0) + 1))
        homes = [self.home(each) if each in self.classes else -1 for each in ids]
        return np.array([*homes, -1])[class_ids]

    def answer_of(self, key: str) -> int | None:
        """Return the class that a person's answer puts an image in, if there is one."""
        return self.home(self.answers[key]) if key in self.answers else None

    def rejections(self) -> set[tuple[str, int]]:
        """Return the `excluded` pairs, with their classes followed through the merges."""
        return {(key, self.home(class_id)) for key, class_id in self.excluded}

    def is_cluster(self, class_id: int) -> bool:
        """Whether the class was found, and so is neither a known class nor the junk."""
        return self.classes[class_id].number is not None

    def labels(self) -> dict[int, str]:
        """Return what each class is called in the tables and on the page."""
        names = {each.name for each in self.classes.values()}
        labels = {}
        for class_id, (name, number) in self.classes.items():
            label = name or cluster_label(number or 0)
            # A class of a later batch may be called what a cluster is called already.
            labels[class_id] = f"{label} (new)" if name is None and label in names else label
        return labels

    def find(self, label: str) -> int | None:
        """Return the class that goes by `label`. Letter case counts only where it has to."""
        ordered = sorted(self.classes, key=lambda each: each in self.merged)
        current = [each for each in ordered if each not in self.merged]
        labels = self.labels()
        found = [each for each in current if labels[each] == label]
        found += [each for each in current if labels[each].casefold() == label.casefold()]
        number = CLUSTER_LABEL.fullmatch(label)
        if number:
            found += [each for each in ordered if self.classes[each].number == int(number[1])]
        if label.casefold() == "junk":
            found.append(JUNK)
        return self.home(found[0]) if found else None

    def find_ever(self, label: str) -> int | None:
        """Return the class that goes by `label` or else, before a renaming or a merge, once did."""
        class_id = self.find(label)
        if class_id is None and label in self.former_names:
            return self.home(self.former_names[label])
        return class_id

    def find_given(self, name: str) -> int | None:
        """Return the class of a name in the user's labels: by its name now, or by its first."""
        current = [(each.name, x) for x, each in self.classes.items() if x not in self.merged]
        found = [x for known, x in current if known == name]
        found += [x for known, x in current if (known or "").casefold() == name.casefold()]
        if not found and name in self.given_names:
            return self.home(self.given_names[name])
        return found[0] if found else None
