"""Each class's estimated count in each cell of a survey, with an interval where a check gives one.

An estimate sums the images' chances under the cell's own prior. Its interval allows for the
guesses that wrongly entered the class, and for those that wrongly left it. The checks say how many
wrong guesses there are, and the chances say where they lie.

Axes: N images, G guessed images, C classes by their id, K cells.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from byop_lightning.clustering import chances as priors
from byop_lightning.clustering.evidence import Kind
from byop_lightning.clustering.groups import one_hot, renumbered
from byop_lightning.clustering.index import NeighborIndex
from byop_lightning.project.answers.beliefs import evidence_of
from byop_lightning.project.estimates.check import Z, guesses_checked
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.state import JUNK


@dataclass(frozen=True, kw_only=True)
class CountSettings:
    """The numbers that shape a count. They were chosen on the surveys for tuning.

    Attributes:
        softening: The power of the chances. They are fitted to guesses, and so are too sure.
        min_answers: An unfinished check with fewer answers supports no interval.
        shape: The classifier's bias makes a class's expected errors vary as a gamma of this shape.
        unforeseen: The share of a cell's errors that may fall to any class, whatever the chances.
    """

    softening: float = 0.7
    min_answers: int = 30
    shape: float = 5
    unforeseen: float = 0.15


SETTINGS = CountSettings()


class Counts(NamedTuple):
    """The counts, [K, C] each. An interval's ends are NaN where no check supports them."""

    images: np.ndarray
    guessed: np.ndarray
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_unchecked: np.ndarray
    """Whether each image is a guess that no check covers, [N]."""


def chances_of(index: NeighborIndex, labels: Labels, open_pool: bool) -> np.ndarray:
    """Give each image its chance of each class, under its batch's prior, [N, C], in float16.

    A given or confirmed label is certain, and so is junk.
    """
    chances = one_hot(labels.class_ids, labels.state.num_classes).toarray().astype(np.float16)
    rows = np.flatnonzero(labels.class_ids != JUNK)
    class_ids, classes = np.unique(labels.class_ids[rows], return_inverse=True)
    is_guess = labels.answer[rows] < 0
    if len(class_ids) < 2 or not is_guess.any():
        return chances
    evidence = evidence_of(labels)
    batches = labels.catalog.batch[rows]
    answers = np.where(is_guess, -1, classes)
    held_out = priors.held_out_chances(
        index.learner.points[index.learner.inverse_index[rows]],
        classes,
        confidence=labels.confidence[rows],
        is_answered=~is_guess,
        is_seen=evidence.labels[rows] >= 0,
    )
    is_possible = _is_possible(labels, open_pool)[np.ix_(rows, class_ids)]
    held_out = priors.weighed(held_out**SETTINGS.softening, is_possible)
    adapted = priors.adapted_to_batches(held_out, batches, answers=answers)
    is_asked = ~is_guess & (evidence.kinds[rows] == Kind.ASKED)
    held_out = priors.weighed(held_out, priors.class_biases(adapted[is_asked], classes[is_asked]))
    adapted = priors.adapted_to_batches(held_out, batches, answers=answers)
    chances[np.ix_(rows[is_guess], class_ids)] = adapted[is_guess]
    return chances


def _is_possible(labels: Labels, open_pool: bool) -> np.ndarray:
    """Mark the classes that each image may be in, [N, C]. None is in a class before that came."""
    catalog = labels.catalog
    shown = np.flatnonzero(open_pool | (catalog.given < 0))
    first_batches = np.full(labels.state.num_classes, labels.latest_batch + 1)
    np.minimum.at(first_batches, labels.class_ids[shown], catalog.batch[shown])
    is_possible = catalog.batch[:, None] >= first_batches
    is_possible[tuple(labels.excluded.T)] = False
    is_possible[np.arange(len(catalog)), labels.class_ids] = True
    return is_possible


def estimate_counts(
    labels: Labels, chances: np.ndarray, cells: np.ndarray, *, taxa: np.ndarray, bursts: np.ndarray
) -> Counts:
    """Count the images of each cell.

    Args:
        chances: As `chances_of` gives them, [N, C].
        cells: Each image's cell, [N].
        taxa: The column under which each class is counted, [C].
        bursts: A number that each image shares with its burst and its copies, [N].
    """
    shape = (cells.max() + 1, taxa.max() + 1)
    is_guess = labels.answer < 0
    rows = np.flatnonzero(is_guess)
    images = np.zeros(shape, int)
    guessed = np.zeros(shape, int)
    np.add.at(images, (cells, taxa[labels.class_ids]), 1)
    np.add.at(guessed, (cells[rows], taxa[labels.class_ids[rows]]), 1)
    certain = images - guessed
    if len(rows) == 0:
        return Counts(images, guessed, images * 1.0, images * 1.0, images * 1.0, is_guess)

    by_class = _under_cell_priors(labels, chances, cells)[rows]
    doubt = 1 - by_class.max(axis=1)
    by_taxon = by_class @ one_hot(taxa)
    members = one_hot(cells[rows], shape[0]).T.tocsr()
    expected = members @ by_taxon
    is_best = by_taxon.argmax(axis=1)[:, None] == np.arange(shape[1])
    missed = members @ np.where(is_best, 0, by_taxon)
    mistaken = members @ np.where(is_best, 1 - by_taxon, 0)

    support = support_of(labels, rows, doubt)
    sizes = members.sum(axis=1)[:, None]
    errors = (members @ support.error_rate)[:, None]
    scale = errors / (members @ doubt).clip(1e-3)[:, None]
    # The frames of a burst are right or wrong together.
    together = renumbered(bursts[rows] * shape[0] + cells[rows])
    burst_sizes = np.bincount(together)[together].astype(np.float32)[:, None]
    clumping = (members @ ((by_taxon + 1e-3) * burst_sizes) + 1e-9) / (
        expected + 1e-3 * sizes + 1e-9
    )
    sampled = (members @ support.sampled)[:, None] / sizes.clip(1)
    unforeseen = SETTINGS.unforeseen * errors / max(1, images.any(axis=0).sum())
    gained = _reach(missed, scale, unforeseen, clumping=clumping, sampled=sampled)
    lost = _reach(
        mistaken, scale, unforeseen * (expected > 0.5), clumping=clumping, sampled=sampled
    )
    estimate = certain + expected
    low = (estimate - np.hypot(lost.above, gained.below)).clip(certain)
    high = (estimate + np.hypot(gained.above, lost.below)).clip(max=certain + sizes)
    is_unsupported = members @ ~support.is_covered > 0
    low[is_unsupported] = np.nan
    high[is_unsupported] = np.nan
    estimate = estimate.round(1)
    return Counts(
        images=images,
        guessed=guessed,
        estimate=estimate,
        low=np.floor(np.minimum(low + 0.05, estimate)),
        high=np.ceil(np.maximum(high - 0.05, estimate)),
        is_unchecked=np.isin(np.arange(len(cells)), rows[~support.is_covered]),
    )


def _under_cell_priors(labels: Labels, chances: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Bootstrap a prior for each cell of each batch, and weigh the `chances` by it, [N, C]."""
    batches = labels.catalog.batch
    chances = priors.weighed(chances.astype(np.float32), np.ones(1))
    batch_mixes = one_hot(batches).T @ chances / np.bincount(batches).clip(1)[:, None]
    _, firsts, parts = np.unique(
        cells * (batches.max() + 1) + batches, return_index=True, return_inverse=True
    )
    ratios = priors.prior_ratios(
        chances,
        parts,
        answers=labels.answer,
        start=batch_mixes[batches[firsts]].clip(1e-9),
        pseudo_counts=priors.SETTINGS.cell_pseudo_counts,
    )
    return priors.weighed(chances, ratios[parts])


class Support(NamedTuple):
    """What the checks say about each guessed image, [G]."""

    is_covered: np.ndarray
    """Whether it was among the images that a check has sampled from."""
    error_rate: np.ndarray
    """The chance that it is wrong, with a margin that shrinks as checks add up."""
    sampled: np.ndarray
    """The share of such images that the checks have looked at."""


def support_of(labels: Labels, rows: np.ndarray, doubt: np.ndarray) -> Support:
    """Scale the `doubt` [G] of the guessed `rows` [G] to the errors that the checks have found."""
    num_answers, num_wrong, num_expected, sampled = np.zeros((4, len(rows)))
    doubt = doubt + 1e-3
    for check in guesses_checked(labels):
        is_in = np.isin(rows, check.population)
        if is_in.any():
            num_answers[is_in] += check.num_answers
            num_wrong[is_in] += check.num_wrong
            num_expected[is_in] += check.num_guesses * doubt[is_in].mean()
            sampled[is_in] += check.num_answers / len(check.population)
    upper = num_wrong + 1 + np.sqrt(num_wrong + 1)
    return Support(
        is_covered=num_answers >= SETTINGS.min_answers,
        error_rate=(doubt * upper / num_expected.clip(1e-3)).clip(max=1),
        sampled=sampled.clip(max=1),
    )


class _Reach(NamedTuple):
    below: np.ndarray
    above: np.ndarray


def _reach(
    expected: np.ndarray,
    scale: np.ndarray,
    unforeseen: np.ndarray,
    *,
    clumping: np.ndarray,
    sampled: np.ndarray,
) -> _Reach:
    """Say how far the number of some errors may lie from what the chances have `expected`, [K, C].

    The errors are a negative binomial count, whose square root is about normal.
    """
    mean = scale * expected + unforeseen
    # Each error that a check could have seen makes the classifier's bias better known.
    dispersion = clumping + mean / (SETTINGS.shape + sampled * mean)
    margin = Z * np.sqrt(dispersion) / 2
    most = (np.sqrt(mean) + margin) ** 2 - margin**2 * np.exp(-4 * mean)
    fewest = (np.sqrt(np.minimum(mean, expected)) - margin).clip(0) ** 2
    return _Reach(below=expected - fewest, above=(most - expected).clip(0))
