"""A first fit, which does all the long work, and its revision by later answers.

Axes: N rows, D features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from byop_lightning.clustering.copies import find_copies, stand_ins
from byop_lightning.clustering.count import CountEstimate
from byop_lightning.clustering.doubts import find_junk
from byop_lightning.clustering.labeling import Count, label_rows
from byop_lightning.clustering.learner import NEIGHBORS, Beliefs, Guesses, Learner
from byop_lightning.clustering.reference import (
    VOTERS,
    Reference,
    novelty_limit,
    novelty_of,
    spread_of,
)
from byop_lightning.clustering.whitening import fit_whitening
from byop_lightning.functional.neighbors import centered, search

BELIEF_IN_JUNK = 0.5


@dataclass
class Fit:
    """Rows with their labels, as `reference` holds them. Known classes come first."""

    reference: Reference
    learner: Learner
    originals: np.ndarray
    estimate: CountEstimate | None


def first_fit(
    features: np.ndarray, given: np.ndarray, count: Count, open_pool: bool, granularity: float
) -> Fit:
    """Label the unit vectors `features` [N, D]. With a `count` of 0, that is left to `revise`."""
    originals, copy_radius = find_copies(features)
    stand_in = stand_ins(originals, given, open_pool or count == 0)
    rows, places = np.unique(stand_in, return_inverse=True)
    distinct, labels = features[rows], given[rows]
    whitening = fit_whitening(distinct, labels)
    points = centered(distinct @ whitening)
    nearest, similarities = search(points, NEIGHBORS)
    learner = Learner(points, nearest, places)

    nearest, similarities = nearest[:, :VOTERS], similarities[:, :VOTERS]
    is_junk = find_junk(distinct, nearest) & (labels < 0) & (count != 0)
    kept, confidence, spread, estimate = (
        ~is_junk,
        np.zeros(len(rows)),
        spread_of(similarities),
        None,
    )
    if count != 0:
        labels[kept], confidence[kept], estimate = label_rows(
            distinct[kept], points[kept], labels[kept], count, open_pool, granularity
        )
    reference = Reference(
        *(distinct, labels, confidence, is_junk, kept, spread),
        *(whitening, distinct.mean(axis=0) @ whitening),
        num_labels=int(labels.max()) + 1,
        copy_radius=copy_radius,
        novelty_limit=novelty_limit(novelty_of(nearest, similarities, spread)[kept]),
    )
    if is_junk.any():
        voters = reference.of_rows(kept).from_label(0 if open_pool else given.max() + 1)
        labels[is_junk] = voters.vote(distinct[is_junk])[0].argmax(axis=1)
    reference = replace(reference.of_rows(places), features=features)
    reference.is_voter &= stand_in == np.arange(len(features))
    return Fit(reference, learner, originals, estimate)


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
    before, beliefs = fit.reference, None
    junk = max(answers.max(), -1 if numbering is None else numbering.max()) + 1
    if numbering is not None:
        beliefs = Beliefs(
            np.where(before.is_junk, junk, numbering[before.labels]),
            np.where(before.is_junk, BELIEF_IN_JUNK, before.confidence),
        ).named_by(answers, (np.arange(junk + 1) > answers.max()) & (np.arange(junk + 1) < junk))
    guesses = fit.learner.guess(np.where(is_junk, junk, answers), junk + 1, beliefs, excluded)
    first, second = guesses.choices[:, 0], guesses.choices[:, 1]
    is_junk = first == junk
    is_first = np.isin(np.arange(len(answers)), fit.learner.firsts)
    reference = replace(
        before,
        labels=np.where(is_junk, second, first),
        confidence=np.where(is_junk, 0, guesses.confidence),
        is_junk=is_junk,
        is_voter=is_first & ~is_junk,
        num_labels=int(junk),
    )
    return reference, guesses
