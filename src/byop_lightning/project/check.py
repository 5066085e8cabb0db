"""From a random sample with true labels to the result's accuracy and the classes' true shares.

Axes: G groups by their id, S images of the sample.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from byop_lightning.project.state import State

Z = NormalDist().inv_cdf(0.975)


class Interval(NamedTuple):
    """An estimate, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


class Estimates(NamedTuple):
    """What a check says."""

    size: int
    """How many images the sample has."""
    accuracy: Interval
    shares: dict[int, Interval]
    """Each group's share of the pool, for those that have images."""


def estimate(sizes: np.ndarray, guesses: np.ndarray, truths: np.ndarray) -> Estimates:
    """Correct each group's share by how far the sample shows it to be over- or undercounted.

    The interval is Bonett and Price's for paired proportions, and that of the accuracy is Wilson's.

    Args:
        sizes: How many images of the pool were given each group, [G].
        guesses: The group that each image of the sample was given, [S].
        truths: Its true group, [S].
    """
    from scipy.stats import binomtest  # It takes half a second to import.

    size = len(truths)
    is_wrong = guesses != truths
    missed = np.bincount(truths[is_wrong], minlength=len(sizes))
    mistaken = np.bincount(guesses[is_wrong], minlength=len(sizes))
    shares = sizes / sizes.sum() + (missed - mistaken) / size
    up = (missed + 1) / (size + 2)
    down = (mistaken + 1) / (size + 2)
    unsampled = 1 - size / sizes.sum()
    errors = Z * np.sqrt((up + down - (up - down) ** 2) / (size + 2) * unsampled)
    ends = np.c_[shares, shares - errors, shares + errors].clip(0, 1).tolist()
    test = binomtest(int((~is_wrong).sum()), size)
    accuracy = Interval(float(test.statistic), *map(float, test.proportion_ci(method="wilson")))
    present = np.flatnonzero(sizes + missed).tolist()
    return Estimates(size, accuracy, {group: Interval(*ends[group]) for group in present})


def estimates_of(state: State) -> Estimates | None:
    """Judge the labels as they stood when the latest check began, with the merges since."""
    if not (state.check and state.checked):
        return None
    count = max(state.groups) + 1
    homes = state.homes(count)
    sizes = np.array(state.check["sizes"])
    guess_of = dict(zip(state.check["rows"], state.check["guesses"], strict=True))
    groups = np.flatnonzero(sizes)
    return estimate(
        np.bincount(homes[groups], sizes[groups], count),
        homes[[guess_of[row] for row in state.checked]],
        homes[list(state.checked.values())],
    )
