"""Noticing, without labels, that the images have gone to too few of the clusters."""

from collections.abc import Sequence

import numpy as np

# A few strays in a cluster do not put it to use.
_NEARLY_ALL = 0.995
# With five classes at a ratio of 1000, the largest still holds only 82%.
_MOST_IN_ONE = 0.95


def clusters_in_use(sizes: Sequence[float] | np.ndarray) -> int:
    """How many of the largest clusters it takes to hold nearly all images."""
    held = np.r_[0, np.sort(sizes)[::-1].cumsum()]
    return int((held < _NEARLY_ALL * held[-1]).sum())


def has_collapsed(sizes: Sequence[float] | np.ndarray) -> bool:
    """Whether half of the clusters are next to empty, or one of three or more holds the lot."""
    in_one = len(sizes) > 2 and max(sizes) > _MOST_IN_ONE * sum(sizes)
    return bool(in_one or (len(sizes) and 2 * clusters_in_use(sizes) <= len(sizes)))
