"""The images of a project, and what a fit first thought of them.

A group is a class or a cluster. It goes by an id that never changes, whatever it is named.

Axes: N images, S suspects.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from byop_lightning.io.own_columns import OwnColumns
from byop_lightning.utils.text import normal_name

JUNK = 0
"""The group of the images that belong to no class."""


@dataclass(kw_only=True)
class Catalog:
    """A column for each fact about the images. Later batches come after earlier ones.

    Attributes:
        ids: What the tables call each image.
        keys: A hash of its content. Answers belong to these.
        paths: Where its file was last seen, or None if it has no file.
        truth: Its true class, or an empty string. Only the scores read this.
        given: The group of the label that it came with, or -1, [N].
        batch: The number of the batch that it came in, from 1, [N].
        shot_with: What `data.group_column` or `data.group_pattern` gave it, or an empty string.
        columns: The user's own columns, and the file's folder and time of capture.
    """

    ids: list[str]
    keys: list[str]
    paths: list[str | None]
    truth: list[str]
    given: np.ndarray
    batch: np.ndarray
    columns: OwnColumns
    shot_with: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.shot_with = self.shot_with or [""] * len(self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def pool(self) -> np.ndarray:
        """The rows that came without a label."""
        return np.flatnonzero(self.given < 0)

    def search(self, text: str) -> np.ndarray:
        """Return the rows whose id holds `text`, in any letter case."""

        def plain(name: str) -> str:
            return normal_name(name).casefold().replace("\\", "/")

        wanted = plain(text).strip()
        return np.flatnonzero([wanted in plain(name) for name in self.ids])

    def head(self, size: int) -> Self:
        """Return a copy of the first `size` rows."""
        ours = {name: values[:size] for name, values in vars(self).items() if name != "columns"}
        return type(self)(**ours, columns=self.columns.head(size))

    def followed_by(self, other: Self) -> Self:
        return type(self)(
            ids=self.ids + other.ids,
            keys=self.keys + other.keys,
            paths=self.paths + other.paths,
            truth=self.truth + other.truth,
            given=np.r_[self.given, other.given],
            batch=np.r_[self.batch, other.batch],
            shot_with=self.shot_with + other.shot_with,
            columns=self.columns.followed_by(other.columns),
        )


@dataclass(kw_only=True)
class FirstGuesses:
    """Every image's group at the time when a batch came in. A refit starts from these.

    Attributes:
        group: The image's group, [N].
        confidence: The probability that the group is right, [N].
        closest: The same group, or for junk the closest other one, [N].
        original: The first row among the image's copies and near-copies, [N].
        suspects: Pairs of a row whose given label looks wrong and its likelier group, [S, 2].
    """

    group: np.ndarray
    confidence: np.ndarray
    closest: np.ndarray
    original: np.ndarray
    suspects: np.ndarray
