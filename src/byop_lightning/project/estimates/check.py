"""From a random sample with true labels to the result's accuracy and the classes' true shares.

Axes: C classes by their id, S images of the sample.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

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
    accuracy: Interval
    of_guesses: Interval | None
    """The accuracy of the labels that nobody had confirmed."""
    of_latest_batch: Interval | None
    """That of the latest batch, if there were several."""
    shares: dict[int, Interval]
    """Each class's share of the pool, for those that have images."""
    counted: np.ndarray
    """Each class's share by the labels of that time, [C]."""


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


def answers_in(labels: Labels, checked: set[int]) -> dict[int, int]:
    """Return the answers that the `checked` images have now, by their numbers.

    So a correction of an answer corrects the check too.
    """
    answers = labels.state.answers
    numbers = sorted(checked)
    keys = [labels.catalog.keys[row] for row in labels.catalog.rows_of(numbers)]
    return {x: answers[key] for x, key in zip(numbers, keys, strict=True) if key in answers}


def estimates_of(labels: Labels) -> Estimates | None:
    """Judge the latest check on this pool, if it has an answer."""
    state = labels.state
    return _estimates(labels, state.check, state.checked) if state.check else None


def all_estimates(labels: Labels) -> list[Estimates]:
    """Judge every check that has an answer, from the first to the latest."""
    earlier = [_estimates(labels, *check) for check in labels.state.earlier_checks]
    return [each for each in [*earlier, estimates_of(labels)] if each]


def _estimates(labels: Labels, sample: Sample, checked: set[int]) -> Estimates | None:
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
    batches = labels.catalog.batch[labels.catalog.pool[: sizes.sum()]]

    def part(is_in: np.ndarray, population: int) -> Interval | None:
        return accuracy_of(is_right[is_in], population, is_finished) if is_in.any() else None

    is_latest = (labels.catalog.batch[rows] == batches.max()) & (batches.max() > 1)
    return Estimates(
        size=len(answers),
        planned=len(sample.numbers),
        num_batches=int(batches.max()),
        accuracy=accuracy_of(is_right, int(sizes.sum()), is_finished),
        of_guesses=part(np.isin(list(answers), sample.guessed), sample.num_guessed),
        of_latest_batch=part(is_latest, int((batches == batches.max()).sum())),
        shares=shares_of(sizes_now, state.homes(guesses), state.homes(list(answers.values()))),
        counted=sizes_now / sizes.sum(),
    )
