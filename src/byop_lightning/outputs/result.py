"""What a run found, as plain data. Every output is made from this alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from byop_lightning.images.decoding import ImageSource
from byop_lightning.outputs.history import Row
from byop_lightning.outputs.tables import Assignment, assignments_of


@dataclass
class Result:
    """Axes: N unlabelled images, D features, Cb known classes, Cn clusters.

    Attributes:
        ids: What the tables call each image.
        images: Each image, or None where only its feature was given.
        features: Of unit length, [N, D].
        choices: Each image's known class, or Cb plus its cluster, [N].
        confidences: Of each choice, [N].
        known_centers: The mean feature of each known class, of unit length, [Cb, D].
        estimated_prior: Descending, [Cn].
        true_prior: Descending. Empty without a truth.
        truth: Each image's place in `known_names` and then `novel_names`, or -1, [N].
        history: A row for each epoch.
        settings: The main ones, for a reader.
        count: The evidence for the number of clusters, if that was estimated.
        warning: What the reader must know before trusting the rest.
        skipped: The reason for each file that could not be read.
        passed_over: Sentences on what was not taken for an image.
    """

    ids: list[str]
    images: Sequence[ImageSource | None]
    features: np.ndarray
    choices: np.ndarray
    confidences: np.ndarray
    num_labeled: int
    known_names: list[str]
    known_centers: np.ndarray
    estimated_prior: np.ndarray
    true_prior: np.ndarray
    truth: np.ndarray
    novel_names: list[str]
    scores: dict[str, float]
    history: list[Row]
    settings: dict[str, Any]
    count: dict[str, Any] | None
    warning: str | None
    skipped: dict[str, str]
    passed_over: list[str]

    @property
    def num_clusters(self) -> int:
        return len(self.estimated_prior)

    @cached_property
    def clusters(self) -> np.ndarray:
        """Each image's cluster, or -1 if it has a known class, [N]."""
        return (self.choices - len(self.known_names)).clip(-1)

    @cached_property
    def assignments(self) -> list[Assignment]:
        return assignments_of(self.ids, self.choices, self.confidences, self.known_names)
