"""What a run found, as plain data. Every output is made from this alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.io.images.decoding import ImageSource
from byop_lightning.io.images.framing import Framing
from byop_lightning.project.outputs.anchors import anchors_of
from byop_lightning.project.outputs.tables import Assignment, assignments_of
from byop_lightning.runner.history import Row


class Doubts(NamedTuple):
    """What deserves a second look. Rows count the labelled images first."""

    fits_nothing: np.ndarray
    """For each unlabelled image."""
    originals: np.ndarray
    """For each row, the first of its copies and near-copies, or itself."""
    suspects: list[tuple[int, int]]
    """The labelled rows that look wrong, each with its likelier class."""


class Checked(NamedTuple):
    """What a person's labels on a random sample say. An estimate has its value, low and high."""

    size: int
    accuracy: Sequence[float]
    shares: Sequence[tuple[str, Sequence[float]]]


@dataclass
class Result:
    """Axes: N unlabelled images, D features, Cb known classes, Cn clusters.

    Attributes:
        ids: What the tables call each image.
        images: Each image, or None where only its feature was given.
        features: Of unit length, [N, D].
        choices: Each image's known class, or Cb plus its cluster, [N].
        confidences: Of each choice, [N].
        doubts: None if the run did not look for any.
        known_centers: The mean feature of each known class, of unit length, [Cb, D].
        estimated_prior: [Cn]. It is descending, but after a review.
        true_prior: Descending. Empty without a truth.
        truth: Each image's place in `known_names` and then `novel_names`, or -1, [N].
        history: A row for each epoch.
        settings: The main ones, for a reader.
        count: The `best`, `low` and `high` number of clusters, if that was estimated.
        warning: What the reader must know before trusting the rest.
        skipped: The reason for each file that could not be read.
        passed_over: Sentences on what was not taken for an image.
        framing: How a frozen model saw the images.
        cluster_names: Those that a person has given, by number.
        is_confirmed: Whether a person chose each label, [N]. None without a review.
    """

    ids: list[str]
    images: Sequence[ImageSource | None]
    features: np.ndarray
    choices: np.ndarray
    confidences: np.ndarray
    doubts: Doubts | None
    labeled_ids: list[str]
    labeled_images: Sequence[ImageSource | None]
    labeled_classes: np.ndarray
    known_names: list[str]
    known_centers: np.ndarray
    estimated_prior: np.ndarray
    true_prior: np.ndarray = field(default_factory=lambda: np.zeros(0))
    truth: np.ndarray = field(default_factory=lambda: np.zeros(0))
    novel_names: list[str] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    history: list[Row] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    count: dict[str, Any] | None = None
    warning: str | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    passed_over: list[str] = field(default_factory=list)
    framing: Framing | None = None
    cluster_names: dict[int, str] = field(default_factory=dict)
    is_confirmed: np.ndarray | None = None
    checked: Checked | None = None

    @property
    def numbers(self) -> np.ndarray:
        """The clusters to show. A review keeps their numbers, and so leaves gaps."""
        is_shown = (self.estimated_prior > 0) | (self.is_confirmed is None)
        return np.flatnonzero(is_shown)

    @property
    def num_clusters(self) -> int:
        return len(self.estimated_prior)

    @cached_property
    def clusters(self) -> np.ndarray:
        """Each image's cluster, or -1 if it has a known class, [N]."""
        return (self.choices - len(self.known_names)).clip(-1)

    @cached_property
    def anchors(self) -> list[str | None]:
        """The id of the image that stands for each cluster."""
        return anchors_of(self.ids, self.clusters, self.confidences, self.num_clusters)

    @cached_property
    def assignments(self) -> list[Assignment]:
        columns = self.ids, self.choices, self.confidences, self.known_names, self.anchors
        if self.doubts is None:
            return assignments_of(*columns)
        rows = assignments_of(*columns, self.doubts.fits_nothing, self.cluster_names)
        for row in np.flatnonzero(
            False if self.is_confirmed is None else self.is_confirmed
        ).tolist():
            rows[row].source = "confirmed"
        split = len(self.labeled_ids)
        for row, original in enumerate(self.doubts.originals[split:].tolist()):
            if original != split + row:
                rows[row].copy_of = self.image(original)[0]
        return rows

    def image(self, row: int) -> tuple[str, ImageSource | None]:
        """Return the id and the source of a row, counting the labelled images first."""
        place = row - len(self.labeled_ids)
        if place < 0:
            return self.labeled_ids[row], self.labeled_images[row]
        return self.ids[place], self.images[place]
