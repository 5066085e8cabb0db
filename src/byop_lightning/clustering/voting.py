"""Labelling new rows by a vote of the fitted rows that are nearest to them.

Axes: N fitted rows, M new rows, D features, K voters, L labels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from byop_lightning.clustering.index import N_VOTERS, NeighborIndex, novelty_of
from byop_lightning.clustering.neighbors import rank_weights, search
from byop_lightning.utils.blocks import by_blocks

ROUNDING = 2e-6
"""The cosine distance by which storing a row in half precision may move it."""


class Votes(NamedTuple):
    """What the fitted rows say about new ones."""

    shares: np.ndarray
    """Each label's share of the vote, [M, L]."""
    confidence: np.ndarray
    """The probability that the label with most votes is right, [M]."""
    novelty: np.ndarray
    """How far each row lies from the fitted ones, [M]."""
    is_unseen: np.ndarray
    """Whether the row is of a kind never seen, or is a copy of junk, [M]."""
    is_identical: np.ndarray
    """Whether it is a fitted row, but for rounding, [M]."""
    is_copy: np.ndarray
    """Whether it is a copy or a near-copy of a fitted row, and so has that row's result, [M]."""


@dataclass(kw_only=True)
class LabeledRows:
    """The rows of an index, with their labels.

    Attributes:
        labels: Each row's label. For junk it is the closest one, [N].
        confidence: The probability that the label is right, [N].
        is_junk: Whether the row fits nothing, [N].
        is_voter: Whether the row has a say about new ones, [N].
    """

    index: NeighborIndex
    labels: np.ndarray
    confidence: np.ndarray
    is_junk: np.ndarray
    is_voter: np.ndarray
    num_labels: int

    def vote(self, features: np.ndarray, is_allowed: np.ndarray | None = None) -> Votes:
        """Vote on the unit vectors `features` [M, D]. A copy of a fitted row gets its result.

        Args:
            is_allowed: The labels that may win, [L]. It is ignored if no voter has one of them.
        """
        index = self.index
        is_eligible = np.ones(len(self.labels), bool)
        if is_allowed is not None and is_allowed[self.labels[self.is_voter]].any():
            is_eligible = is_allowed[self.labels]

        voters = np.flatnonzero(self.is_voter & is_eligible)
        nearest, similarities = search(index.points_at(voters), N_VOTERS, index.whitened(features))
        nearest = voters[nearest]
        weights = rank_weights(nearest.shape[1])
        shares = np.zeros((len(features), self.num_labels))
        np.add.at(shares, (np.arange(len(features))[:, None], self.labels[nearest]), weights)
        agrees = self.labels[nearest] == shares.argmax(axis=1)[:, None]
        confidence = (agrees * self.confidence[nearest]) @ weights
        novelty = novelty_of(nearest, similarities, index.spread)
        is_unseen = novelty > index.novelty_limit

        candidates = index.features if is_eligible.all() else index.features[is_eligible]
        closest, similarity = search(candidates, 1, features)
        is_copy = 1 - similarity[:, 0] < index.copy_radius
        copies = np.flatnonzero(is_copy)
        twins = np.flatnonzero(is_eligible)[closest[copies, 0]]
        shares[copies] = np.arange(self.num_labels) == self.labels[twins, None]
        confidence[copies] = self.confidence[twins]
        is_unseen[copies] = self.is_junk[twins]
        return Votes(
            shares=shares.clip(max=1),
            confidence=confidence.clip(max=1),
            novelty=novelty,
            is_unseen=is_unseen,
            is_identical=is_copy & (1 - similarity[:, 0] < ROUNDING),
            is_copy=is_copy,
        )


def tally(
    nearest: np.ndarray, labels: np.ndarray, confidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the label that each row's `nearest` [M, K] vote for, and their confidence in it.

    Unlike `LabeledRows.vote`, this makes no table [M, L], which a large pool could not hold.
    """
    weights = rank_weights(nearest.shape[1])

    def of_block(block: slice) -> np.ndarray:
        theirs = labels[nearest[block]]
        agrees = theirs[:, :, None] == theirs[:, None, :]
        winners = np.arange(len(theirs)), (agrees @ weights).argmax(axis=1)
        backing = (agrees[winners] * confidence[nearest[block]]) @ weights
        return np.c_[theirs[winners], backing]

    chosen, backing = by_blocks(of_block, len(nearest)).T
    return chosen.astype(int), backing
