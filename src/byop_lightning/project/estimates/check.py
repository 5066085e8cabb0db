"""From a random sample with true labels to the result's accuracy and the classes' true shares.

Axes: C classes by their id, S images of the sample.
"""

import math
from collections.abc import Collection, Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from byop_lightning.project.estimates.breakdown import in_words
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.state import Sample

Z = NormalDist().inv_cdf(0.975)
Z_UNFINISHED = 3.0
"""The z-score at which an interval holds the truth at each of 200 looks, in 95% of checks."""


class Interval(NamedTuple):
    """An estimate, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


class Estimates(NamedTuple):
    """What a check says. Every accuracy is that of the labels as they stood when it began."""

    size: int
    """How many images of the sample have their answer."""
    planned: int
    """How many the sample has."""
    num_batches: int
    where: str
    """The cells that it was limited to, or an empty string."""
    scope: str
    """The images that it stands for, in words, or an empty string for today's whole pool."""
    accuracy: Interval
    of_guesses: Interval | None
    """The accuracy of the labels that nobody had confirmed."""
    of_latest_batch: Interval | None
    """That of the latest batch, if there were several."""
    shares: dict[int, Interval]
    """Each class's share of the population, for those that have images."""
    counted: np.ndarray
    """Each class's share by the labels of that time, [C]."""


class GuessesChecked(NamedTuple):
    population: np.ndarray
    """The rows that the check stands for."""
    num_answers: int
    num_guesses: int
    """How many of the answered images had a guess when it began."""
    num_wrong: int


def accuracy_of(is_right: np.ndarray, population: int, is_finished: bool = True) -> Interval:
    """Return Wilson's interval for a sample `is_right` [S] that was drawn from `population`."""
    share = float(is_right.mean())
    z = Z if is_finished else Z_UNFINISHED
    # A sample that is most of its population leaves little in doubt.
    weight = z**2 * (1 - len(is_right) / population) / len(is_right)
    middle = (share + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Interval(
        share, max(0.0, min(share, middle - reach)), min(1.0, max(share, middle + reach))
    )


def shares_of(sizes: np.ndarray, guesses: np.ndarray, truths: np.ndarray) -> dict[int, Interval]:
    """Correct each class's share by how far the sample shows it to be over- or undercounted.

    The interval is Bonett and Price's for paired proportions.

    Args:
        sizes: How many images of the pool were given each class, [C].
        guesses: The class that each image of the sample was given, [S].
        truths: Its true class, [S].
    """
    size = len(truths)
    is_wrong = guesses != truths
    missed = np.bincount(truths[is_wrong], minlength=len(sizes))
    mistaken = np.bincount(guesses[is_wrong], minlength=len(sizes))
    corrected = sizes / sizes.sum() + (missed - mistaken) / size
    up = (missed + 1) / (size + 2)
    down = (mistaken + 1) / (size + 2)
    unsampled = 1 - size / sizes.sum()
    errors = Z * np.sqrt((up + down - (up - down) ** 2) / (size + 2) * unsampled)

    # A class has at least the images that were seen in it, and the unseen ones are shared out.
    seen = np.bincount(truths, minlength=len(sizes)) / sizes.sum()
    unseen = (corrected - seen).clip(0)
    shares = seen + unseen * unsampled / max(unseen.sum(), 1e-12)
    low = np.minimum(corrected - errors, shares).clip(seen)
    high = np.maximum(corrected + errors, shares).clip(max=seen + unsampled)
    ends = np.c_[shares, low, high].tolist()
    return {
        class_id: Interval(*ends[class_id]) for class_id in np.flatnonzero(sizes + missed).tolist()
    }


def answers_in(labels: Labels, checked: Collection[int]) -> dict[int, int]:
    """Return the answers that the `checked` images have now, by their numbers.

    So a correction of an answer corrects the check too.
    """
    answers = labels.state.answers
    numbers = sorted(checked)
    keys = [labels.catalog.keys[row] for row in labels.catalog.rows_of(numbers)]
    return {x: answers[key] for x, key in zip(numbers, keys, strict=True) if key in answers}


def population_of(labels: Labels, sample: Sample) -> np.ndarray:
    """Return the rows that a `sample` was drawn from."""
    if sample.population is None:
        return labels.catalog.pool[: sum(sample.sizes)]
    return np.array(labels.catalog.rows_of(sample.population))


def estimates_of(labels: Labels, place: int = -1) -> Estimates | None:
    """Judge a check, by default the latest, if it has an answer."""
    checks = labels.state.checks
    return _estimates(labels, *checks[place]) if checks else None


def all_estimates(labels: Labels) -> list[Estimates]:
    """Judge every check that has an answer, from the first to the latest."""
    return list(filter(None, (_estimates(labels, *check) for check in labels.state.checks)))


def guesses_checked(labels: Labels) -> Iterator[GuessesChecked]:
    """Say for each check how many of its guesses were wrong, under the classes' names of today."""
    for sample, checked in labels.state.checks:
        answers = answers_in(labels, checked)
        guess_of = dict(zip(sample.numbers, sample.guesses, strict=True))
        guessed = sorted(answers.keys() & sample.guessed)
        pairs = np.array([(guess_of[number], answers[number]) for number in guessed], int)
        guesses, truths = labels.state.homes(pairs.reshape(-1, 2)).T
        yield GuessesChecked(
            population=population_of(labels, sample),
            num_answers=len(answers),
            num_guesses=len(guessed),
            num_wrong=int((guesses != truths).sum()),
        )


def _estimates(labels: Labels, sample: Sample, checked: Collection[int]) -> Estimates | None:
    state = labels.state
    answers = answers_in(labels, checked)
    if not answers:
        return None
    rows = labels.catalog.rows_of(list(answers))
    guess_of = dict(zip(sample.numbers, sample.guesses, strict=True))
    guesses = np.array([guess_of[number] for number in answers])
    sizes = np.array(sample.sizes)
    class_ids = np.flatnonzero(sizes)
    sizes_now = np.bincount(state.homes(class_ids), sizes[class_ids], state.num_classes)

    def as_it_was(class_id: int) -> int:
        """Follow the merges of a class that the check did not begin with, such as a typing slip."""
        while class_id in state.merged and not (class_id < len(sizes) and sizes[class_id]):
            class_id = state.merged[class_id]
        return class_id

    is_right = guesses == [as_it_was(class_id) for class_id in answers.values()]
    is_finished = len(answers) == len(sample.numbers)
    batches = labels.catalog.batch[population_of(labels, sample)]
    where = in_words(sample.where or {})
    span = "batch 1" if batches.max() == 1 else f"batches 1 to {batches.max()}"
    is_whole = len(batches) == len(labels.catalog.pool)

    def part(is_in: np.ndarray, population: int) -> Interval | None:
        return accuracy_of(is_right[is_in], population, is_finished) if is_in.any() else None

    is_latest = (labels.catalog.batch[rows] == batches.max()) & (batches.max() > batches.min())
    return Estimates(
        size=len(answers),
        planned=len(sample.numbers),
        num_batches=int(batches.max()),
        where=where,
        scope=where or ("" if is_whole else span),
        accuracy=accuracy_of(is_right, int(sizes.sum()), is_finished),
        of_guesses=part(np.isin(list(answers), sample.guessed), sample.num_guessed),
        of_latest_batch=part(is_latest, int((batches == batches.max()).sum())),
        shares=shares_of(sizes_now, state.homes(guesses), state.homes(list(answers.values()))),
        counted=sizes_now / sizes.sum(),
    )
