"""From a random sample with true labels to the result's accuracy and the classes' true shares.

Axes: G groups by their id, S images of the sample.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from byop_lightning.project.labels import Labels
from byop_lightning.project.state import Sample

Z = NormalDist().inv_cdf(0.975)
Z_UNFINISHED = 3.0
"""With this, an interval holds the truth at every look in 95% of checks, for up to 200 looks."""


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
    """Each group's share of the pool, for those that have images."""
    counted: np.ndarray
    """Each group's share by the labels of that time, [G]."""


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
    """Correct each group's share by how far the sample shows it to be over- or undercounted.

    The interval is Bonett and Price's for paired proportions.

    Args:
        sizes: How many images of the pool were given each group, [G].
        guesses: The group that each image of the sample was given, [S].
        truths: Its true group, [S].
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

    # A group has at least the images that were seen in it, and the unseen ones are shared out.
    seen = np.bincount(truths, minlength=len(sizes)) / sizes.sum()
    unseen = (corrected - seen).clip(0)
    shares = seen + unseen * unsampled / max(unseen.sum(), 1e-12)
    low = np.minimum(corrected - errors, shares).clip(seen)
    high = np.maximum(corrected + errors, shares).clip(max=seen + unsampled)
    ends = np.c_[shares, low, high].tolist()
    return {group: Interval(*ends[group]) for group in np.flatnonzero(sizes + missed).tolist()}


def answers_in(labels: Labels, checked: dict[int, int]) -> dict[int, int]:
    """Return the answer that each `checked` row has now, so that a correction corrects a check."""
    answers = labels.state.answers
    keys = labels.catalog.keys
    return {row: answers[keys[row]] for row in checked if keys[row] in answers}


def estimates_of(labels: Labels) -> Estimates | None:
    """Judge the latest check on this pool, if it has an answer."""
    state = labels.state
    return _estimates(labels, state.check, state.checked) if state.check else None


def all_estimates(labels: Labels) -> list[Estimates]:
    """Judge every check that has an answer, from the first to the latest."""
    earlier = [_estimates(labels, *check) for check in labels.state.earlier_checks]
    return [each for each in [*earlier, estimates_of(labels)] if each]


def _estimates(labels: Labels, sample: Sample, checked: dict[int, int]) -> Estimates | None:
    state = labels.state
    answers = answers_in(labels, checked)
    if not answers:
        return None
    rows = np.array(list(answers))
    guess_of = dict(zip(sample["rows"], sample["guesses"], strict=True))
    guesses = np.array([guess_of[row] for row in answers])
    sizes = np.array(sample["sizes"])
    homes = state.homes(state.num_groups)
    groups = np.flatnonzero(sizes)
    sizes_now = np.bincount(homes[groups], sizes[groups], state.num_groups)

    def as_it_was(group: int) -> int:
        """Follow the merges of a group that the check did not begin with, such as a typing slip."""
        while group in state.merged and not (group < len(sizes) and sizes[group]):
            group = state.merged[group]
        return group

    is_right = guesses == [as_it_was(group) for group in answers.values()]
    is_finished = len(answers) == len(sample["rows"])
    batches = labels.catalog.batch[labels.catalog.pool[: sizes.sum()]]

    def part(is_in: np.ndarray, population: int) -> Interval | None:
        return accuracy_of(is_right[is_in], population, is_finished) if is_in.any() else None

    is_latest = (labels.catalog.batch[rows] == batches.max()) & (batches.max() > 1)
    return Estimates(
        size=len(answers),
        planned=len(sample["rows"]),
        num_batches=int(batches.max()),
        accuracy=accuracy_of(is_right, int(sizes.sum()), is_finished),
        of_guesses=part(np.isin(rows, sample.get("guessed", [])), sample.get("num_guessed", 0)),
        of_latest_batch=part(is_latest, int((batches == batches.max()).sum())),
        shares=shares_of(sizes_now, homes[guesses], homes[list(answers.values())]),
        counted=sizes_now / sizes.sum(),
    )
