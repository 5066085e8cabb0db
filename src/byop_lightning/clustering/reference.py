"""Judging new rows by the fitted rows nearest to them.

Axes: N fitted rows, M new rows, D features, L labels.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.neighbors import rank_weights, search
from byop_lightning.utils.blocks import by_blocks

VOTERS = 10
FAMILIAR_SHARE = 0.95
LEAST_EXCESS = 1.2
"""A kind never seen is more novel than this share of the fitted rows, and than this many times
their median. The second spares the rows of classes that are all equally tight."""


class Judgement(NamedTuple):
    votes: np.ndarray
    """For each label, summing to 1, [M, L]."""
    confidence: np.ndarray
    """In the label with most votes, [M]."""
    novelty: np.ndarray
    is_unseen: np.ndarray


@dataclass
class Reference:
    """Fitted rows, and all else that judging new ones needs, as plain arrays and numbers.

    Attributes:
        features: Of unit length, [N, D].
        labels: [N].
        confidence: In each label, [N].
        is_junk: [N].
        is_voter: False for junk, for all but one of a row's copies, and for what thinning
            has left out, [N].
        spread: Each row's distance to its own neighbours, [N].
        whitening: [D, D].
        mean: Of the whitened features, [D].
        copy_radius: A new row within this cosine distance of a fitted one is its copy.
        novelty_limit: Above it, a row is of a kind never seen.
    """

    features: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray
    is_junk: np.ndarray
    is_voter: np.ndarray
    spread: np.ndarray
    whitening: np.ndarray
    mean: np.ndarray
    num_labels: int
    copy_radius: float
    novelty_limit: float

    def of_rows(self, rows: np.ndarray) -> "Reference":
        """Take these of the fitted rows."""
        names = ("features", "labels", "confidence", "is_junk", "is_voter", "spread")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def from_label(self, first: int) -> "Reference":
        """Keep the rows whose label is at least `first`, or all rows if none has such a label."""
        return self.of_rows(self.labels >= first) if first < self.num_labels else self

    def judge(self, features: np.ndarray) -> Judgement:
        """Judge the unit vectors `features` [M, D]. A copy of a fitted row gets its result."""
        votes, confidence, novelty = self.of_rows(self.is_voter).vote(features)
        is_unseen = novelty > self.novelty_limit
        nearest, similarities = search(self.features, 1, features)
        copies = np.flatnonzero(1 - similarities < self.copy_radius)
        twins = nearest[copies, 0]
        votes[copies] = np.arange(self.num_labels) == self.labels[twins, None]
        confidence[copies] = self.confidence[twins]
        is_unseen[copies] = self.is_junk[twins]
        return Judgement(votes, confidence, novelty, is_unseen)

    def vote(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Let the nearest rows vote, and return the first three fields of a `Judgement`."""
        nearest, similarities = search(
            self.whitened(self.features), VOTERS, self.whitened(features)
        )
        weights = rank_weights(nearest.shape[1])
        labels = self.labels[nearest]
        votes = np.zeros((len(nearest), self.num_labels))
        np.add.at(votes, (np.arange(len(votes))[:, None], labels), weights)
        agrees = labels == votes.argmax(axis=1)[:, None]
        confidence = (agrees * self.confidence[nearest]) @ weights
        novelty = novelty_of(nearest, similarities, self.spread)
        return votes.clip(max=1), confidence.clip(max=1), novelty

    def whitened(self, features: np.ndarray) -> np.ndarray:
        """Whiten, centre and normalise `features` [M, D] as the fitted ones were."""
        return normalize(features @ self.whitening - self.mean)

    def whitened_rows(self, rows: np.ndarray) -> np.ndarray:
        return by_blocks(lambda part: self.whitened(self.features[rows[part]]), len(rows))


def tally(
    nearest: np.ndarray, labels: np.ndarray, confidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the label that each row's `nearest` [M, K] vote for, and their confidence in it."""
    say = rank_weights(nearest.shape[1])

    def of_block(part: slice) -> np.ndarray:
        theirs = labels[nearest[part]]
        agrees = theirs[:, :, None] == theirs[:, None, :]
        winners = np.arange(len(theirs)), (agrees @ say).argmax(axis=1)
        backing = (agrees[winners] * confidence[nearest[part]]) @ say
        return np.c_[theirs[winners], backing]

    chosen, backing = by_blocks(of_block, len(nearest)).T
    return chosen.astype(int), backing


def spread_of(similarities: np.ndarray) -> np.ndarray:
    """Turn the `similarities` [M, K] to a row's neighbours into one distance, [M]."""
    return (1 - similarities @ rank_weights(similarities.shape[1])).clip(1e-6)


def novelty_of(nearest: np.ndarray, similarities: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Set a row's distance to its neighbours against theirs, since some classes are loose."""
    theirs = spread[nearest] @ rank_weights(nearest.shape[1])
    return spread_of(similarities) / np.sqrt(theirs.clip(1e-6))


def novelty_limit(novelty: np.ndarray) -> float:
    """Return the limit for new rows, from the `novelty` [N] of the fitted ones."""
    return float(max(np.quantile(novelty, FAMILIAR_SHARE), LEAST_EXCESS * np.median(novelty)))
