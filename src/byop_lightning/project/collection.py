"""The images under review, and what the run thought of them.

Axes: N images, the labelled ones first. A group is a class or a cluster, by an id that never moves.
"""

from dataclasses import dataclass

import numpy as np

JUNK = 0
"""The group of the images that belong to no class."""


@dataclass
class Collection:
    """A column for each fact about the images.

    Attributes:
        ids: What the tables call each image.
        keys: A name for its content. Answers belong to these.
        given: The group of its given label, or -1.
        belief: The group that the run chose.
        confidence: In that.
        closest: The same, but never `JUNK`.
        likelier: For a given label that looks wrong, the likelier group. Otherwise -1.
        original: The first row of its copies and near-copies.
        batch: In which of a chain of runs it first came, from 1.
    """

    ids: list[str]
    keys: list[str]
    given: np.ndarray
    belief: np.ndarray
    confidence: np.ndarray
    closest: np.ndarray
    likelier: np.ndarray
    original: np.ndarray
    batch: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def pool(self) -> np.ndarray:
        """The rows that came without a label."""
        return np.flatnonzero(self.given < 0)
