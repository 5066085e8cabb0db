"""Estimating the number of classes. docs/adaptive.md has the maths."""

from typing import NamedTuple

from byop_lightning.clustering.merging import MergeTree

BUDGET = 13.0
"""The most that a merge may cost. Less splits large classes, and more joins small ones."""
PLAUSIBLE_BUDGETS = (9.0, 24.0)


class CountEstimate(NamedTuple):
    """The likeliest number of classes, and the plausible ones from `low` to `high`."""

    best: int
    low: int
    high: int


def estimate_count(tree: MergeTree) -> CountEstimate:
    least, most = PLAUSIBLE_BUDGETS
    return CountEstimate(*map(tree.count_at, (BUDGET, most, least)))
