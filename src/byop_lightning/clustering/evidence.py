"""What the learner is told: the beliefs of a first fit, and all that a person has done since.

Axes: N rows, L labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

TYPICAL = 0.8
"""An answered row can name its cluster if it has this share of the cluster's mean confidence."""
NAMED_STRENGTH = 0.25
"""The strength of the first fit's belief in a cluster, once the cluster has a name."""


class Kind(IntEnum):
    """How a row came by its label, from the weakest evidence to the strongest."""

    VOUCHED = 0
    """It was seen as its cluster was named, or as strays were moved. Its label remains a guess."""
    TICKED = 1
    """Its tick was left on, in a page that was accepted."""
    MOVED = 2
    """A person picked it out. Such rows are exceptions, and say little about the others."""
    ASKED = 3
    """It was a suggested question or part of a random sample, and so stands for others."""
    GIVEN = 4


@dataclass(kw_only=True)
class Evidence:
    """The labels and rejections that the learner learns from.

    Attributes:
        labels: Each row's label, or -1, [N].
        kinds: The `Kind` of each label, [N].
        excluded: Pairs of a row and a label that it does not have.
        junk: The label of the rows that belong to no class.
        num_labels: L.
        is_absorbed: Whether the beliefs were made with the row's label already, [N]. Such a label
            holds its surroundings in place, and is not learnt from a second time.
        offers: The labels that some answered rows were offered with, the likeliest first.
    """

    labels: np.ndarray
    kinds: np.ndarray
    excluded: Sequence[tuple[int, int]]
    junk: int
    num_labels: int
    is_absorbed: np.ndarray
    offers: Mapping[int, Sequence[int]] = field(default_factory=dict)

    @property
    def answers(self) -> np.ndarray:
        """The label of each row for which it must stand, or -1, [N]."""
        return np.where(self.kinds > Kind.VOUCHED, self.labels, -1)

    @property
    def is_fresh(self) -> np.ndarray:
        """Whether each row has a label that is not absorbed, [N]."""
        return (self.labels >= 0) & ~self.is_absorbed


class Beliefs(NamedTuple):
    """What was thought before any answer."""

    labels: np.ndarray
    confidence: np.ndarray
    strength: np.ndarray
    """The share of its confidence with which each row holds on to its label."""
    batches: np.ndarray
    """Each row's batch. A label spreads to no batch before the first that shows it."""

    def heirs(self, answers: np.ndarray, is_nameless: np.ndarray) -> np.ndarray:
        """Return for each label the one that takes it over, or itself, [L].

        An unnamed cluster goes to the label of its most confident answered row. A row of unusually
        low confidence cannot name its cluster.

        Args:
            answers: The answer of each row that may name its cluster, or -1, [N].
            is_nameless: [L].
        """
        labels = self.labels
        count = len(is_nameless)
        sizes = np.bincount(labels, minlength=count)
        usual = np.bincount(labels, self.confidence, count) / sizes.clip(1)
        is_typical = self.confidence >= TYPICAL * usual[labels]
        may_name = (answers >= 0) & is_nameless[labels] & is_typical
        rows = np.flatnonzero(may_name)[np.argsort(self.confidence[may_name], kind="stable")]
        heirs = np.arange(count)
        heirs[labels[rows]] = answers[rows]
        return heirs

    def handed_to(self, heirs: np.ndarray) -> "Beliefs":
        """Put the `heirs` [L] in place of the labels, and loosen the beliefs that this changes."""
        labels = heirs[self.labels]
        strength = np.where(labels != self.labels, NAMED_STRENGTH, self.strength)
        return self._replace(labels=labels, strength=strength)

    def first_batches(self, evidence: Evidence) -> np.ndarray:
        """Return the first batch with a belief in each label or evidence of it, or 0, [L]."""
        firsts = np.zeros(evidence.num_labels, int)
        for batch in np.unique(self.batches)[::-1]:
            is_in = self.batches == batch
            shown = np.r_[self.labels[is_in], evidence.labels[is_in]]
            firsts[shown[shown >= 0]] = batch
        return firsts
