"""Bringing pixels of more than 8 bits to 8, by the range that they were recorded in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

PixelRanges = dict[str, list[float]]
"""The values that become black and white, for each type of pixel, such as `uint16`."""

_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
"""The ranges that cameras fill. A file does not say which, since it pads them all to 16 bits."""
_LEAST_CONTRAST = 1 / 8
"""Pixels that span less of their range are stretched, as a microscope's viewer does."""
_STRAY_SHARE = 0.0005
"""So many pixels at each end, such as a sensor's hot ones, do not set the range."""
_BODY_SHARE = 0.01
"""One image widens its data set's range only if so many of its pixels lie outside."""


class Levels(NamedTuple):
    """How dark and how light one image is."""

    low: float
    high: float
    """The ends of its pixels' values, without strays."""
    body_low: float
    body_high: float
    """The ends of all but the darkest and the lightest hundredth."""
    is_widened: bool
    """Whether it is an image of 8 bits that was saved in 16, and so has its own range."""


def levels_of(pixels: np.ndarray) -> Levels | None:
    """Measure deep `pixels` of any shape. Return None if none of them is finite."""
    sample = pixels.ravel()[:: 1 + 2 * (pixels.size // 10**6)]
    sample = sample[np.isfinite(sample)].astype(float)
    if len(sample) == 0:
        return None
    shares = [_STRAY_SHARE, 1 - _STRAY_SHARE, _BODY_SHARE, 1 - _BODY_SHARE]
    low, high, body_low, body_high = np.quantile(sample, shares, method="nearest").tolist()
    if low == high:
        low = float(sample.min())
        high = float(sample.max())
    # A flat image may be a multiple of 257 by chance.
    is_widened = 0 <= low < high <= _WHITES[-1] and not (sample % 257).any()
    return Levels(low, high, body_low, body_high, is_widened)


def shared_range(images: Sequence[Levels]) -> list[float]:
    """Choose the values that become black and white in all of these images."""
    low = min(float(np.median([x.low for x in images])), *(x.body_low for x in images))
    high = max(float(np.median([x.high for x in images])), *(x.body_high for x in images))
    white = next((each for each in _WHITES if high <= each), np.inf)
    if low == high and high % 257 == 0 and 0 < high <= _WHITES[-1]:
        return [0.0, float(_WHITES[-1])]
    if low == high or (low >= 0 and high - low >= _LEAST_CONTRAST * white):
        return [0.0, float(min(white, max(high, _WHITES[-1])))]
    return [low, high]


def eight_bits(pixels: np.ndarray, ranges: PixelRanges | None = None) -> np.ndarray:
    """Scale deep `pixels` to uint8: by their data set's `ranges`, or else by their own."""
    levels = levels_of(pixels)
    if levels is None:
        return np.zeros(pixels.shape, np.uint8)
    if levels.is_widened:
        low = 0.0
        high = float(_WHITES[-1])
    else:
        low, high = (ranges or {}).get(pixels.dtype.name) or shared_range([levels])
    scaled = (pixels.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
