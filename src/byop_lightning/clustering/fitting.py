"""A first fit, which does all the long work, and its revision by later answers.

Axes: N rows, D features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.copies import find_copies, stand_ins
from byop_lightning.clustering.count import CountEstimate
from byop_lightning.clustering.doubts import find_junk
from byop_lightning.clustering.graph import Neighbors, among
from byop_lightning.clustering.ivf import MOST_EXACT, Cells
from byop_lightning.clustering.known import COMPANY
from byop_lightning.clustering.labeling import Count, label_rows
from byop_lightning.clustering.learner import NEIGHBORS, Beliefs, Guesses, Learner
from byop_lightning.clustering.neighbors import search
from byop_lightning.clustering.reference import (
    VOTERS,
    Reference,
    novelty_limit,
    novelty_of,
    spread_of,
    tally,
)
from byop_lightning.clustering.thinning import thinned
from byop_lightning.clustering.whitening import fit_whitening
from byop_lightning.utils.blocks import by_blocks, mean_of

BELIEF_IN_JUNK = 0.5
MOST_ROWS = 60_000
"""With more, or with more unlabelled ones than an exact search takes, a pool is thinned."""


@dataclass
class Fit:
    """Rows with their labels, as `reference` holds them. Known classes come first.

    Attributes:
        rows: The distinct ones, [P].
        places: The one of those that stands for each row, [N].
        nearest: Their neighbours among themselves, [P, K].
    """

    reference: Reference
    rows: np.ndarray
    places: np.ndarray
    nearest: np.ndarray
    originals: np.ndarray
    estimate: CountEstimate | None

    @cached_property
    def learner(self) -> Learner:
        return Learner(self.reference.whitened_rows(self.rows), self.nearest, self.places)


def first_fit(
    features: np.ndarray, given: np.ndarray, count: Count, open_pool: bool, granularity: float
) -> Fit:
    """Label the unit vectors `features` [N, D]. With a `count` of 0, that is left to `revise`."""
    originals, copy_radius = find_copies(features)
    stand_in = stand_ins(originals, given, open_pool or count == 0)
    rows, places = np.unique(stand_in, return_inverse=True)
    labels = given[rows]
    confidence = (given[rows] >= 0).astype(float)
    whitening = fit_whitening(features, np.where(stand_in == np.arange(len(given)), given, -1))
    mean = mean_of(features, rows) @ whitening

    is_large = (labels < 0).sum() > MOST_EXACT or len(rows) > MOST_ROWS
    points = by_blocks(
        lambda part: normalize(features[rows[part]] @ whitening - mean),
        len(rows),
        np.float16 if is_large else np.float32,
    )
    neighbors = Cells(points).search(VOTERS) if is_large else search(points, NEIGHBORS)
    nearest, similarities = (each[:, :VOTERS] for each in neighbors)
    is_junk = find_junk(features, rows, nearest) & (labels < 0) & (count != 0)
    if is_large:
        is_voter = thinned(nearest, labels, is_junk, 0 if count == "auto" else count)
        own = search(points[is_voter].astype(np.float32), COMPANY)
        spread, novelty = _sparseness(own, is_voter)
    else:
        is_voter = ~is_junk
        spread = spread_of(similarities)
        own = among(points, neighbors, is_voter, COMPANY)
        novelty = novelty_of(nearest, similarities, spread)[is_voter]

    estimate = None
    if count != 0:
        sample = features[rows[is_voter]], points[is_voter].astype(np.float32), own
        labels[is_voter], confidence[is_voter], estimate = label_rows(
            *sample, labels[is_voter], count, open_pool, granularity
        )
        may_vote = is_voter & (labels >= (0 if open_pool else given.max() + 1))
        _extend(points, labels, confidence, may_vote if may_vote.any() else is_voter)
    reference = Reference(
        features,
        labels[places],
        np.where(given < 0, confidence[places] * ~is_junk[places], 1),
        is_junk[places],
        is_voter[places] & (stand_in == np.arange(len(given))),
        spread[places],
        whitening,
        mean,
        num_labels=int(labels.max()) + 1,
        copy_radius=copy_radius,
        novelty_limit=novelty_limit(novelty),
    )
    return Fit(reference, rows, places, neighbors[0], originals, estimate)


def _sparseness(own: Neighbors, is_voter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every point's spread and the voters' novelty, by their `own` thinned neighbours."""
    nearest, similarities = (each[:, :VOTERS] for each in own)
    of_voters = spread_of(similarities)
    spread = np.full(len(is_voter), np.median(of_voters))
    spread[is_voter] = of_voters
    return spread, novelty_of(nearest, similarities, of_voters)


def _extend(
    points: np.ndarray,
    labels: np.ndarray,
    confidence: np.ndarray,
    is_voter: np.ndarray,
) -> None:
    """Fill in the `labels` and `confidence` of the points that have none, by the nearest voters."""
    is_open = labels < 0
    if not is_open.any():
        return
    voters = np.flatnonzero(is_voter)
    if is_open.sum() > MOST_EXACT and len(voters) > VOTERS:
        nearest = Cells(points[voters]).search(VOTERS, points)[0][is_open]
    else:
        nearest = search(points[voters].astype(np.float32), VOTERS, points[is_open])[0]
    nearest = voters[nearest]
    labels[is_open], confidence[is_open] = tally(nearest, labels, confidence)


def revise(
    fit: Fit,
    answers: np.ndarray,
    numbering: np.ndarray | None,
    is_junk: np.ndarray,
    excluded: Sequence[tuple[int, int]],
) -> tuple[Reference, Guesses]:
    """Label the rows of `fit` again.

    Args:
        answers: Each row's class, or -1, [N].
        numbering: The number that each label of `fit` has among the new ones. None drops its
            clusters, and leaves the answers alone to decide.
        is_junk: The rows that a person has marked so, [N].
        excluded: Pairs of a row and a class that it is not in.
    """
    before = fit.reference
    beliefs = None
    junk = max(answers.max(), -1 if numbering is None else numbering.max()) + 1
    if numbering is not None:
        beliefs = Beliefs(
            np.where(before.is_junk, junk, numbering[before.labels]),
            np.where(before.is_junk, BELIEF_IN_JUNK, before.confidence),
        ).named_by(answers, (np.arange(junk + 1) > answers.max()) & (np.arange(junk + 1) < junk))
    guesses = fit.learner.guess(np.where(is_junk, junk, answers), junk + 1, beliefs, excluded)
    first = guesses.choices[:, 0]
    second = guesses.choices[:, 1]
    is_junk = first == junk
    is_first = np.isin(np.arange(len(answers)), fit.learner.firsts)
    is_sampled = (before.is_voter | before.is_junk)[fit.rows[fit.places]] | (answers >= 0)
    reference = replace(
        before,
        labels=np.where(is_junk, second, first),
        confidence=np.where(is_junk, 0, guesses.confidence),
        is_junk=is_junk,
        is_voter=is_first & is_sampled & ~is_junk,
        num_labels=int(junk),
    )
    return reference, guesses
