"""Making a decoded image upright, opaque and 8 bits deep, and framing it for a model."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
PixelRanges = dict[str, list[float]]
"""The values that become black and white, for each type of pixel, such as `uint16`."""

_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
"""The ranges that cameras fill. A file does not say which, since it pads them all to 16 bits."""
_MIN_CONTRAST = 1 / 8
"""Pixels that span less of their range are stretched, as a microscope's viewer does."""
_STRAY_SHARE = 0.0005
"""The share of pixels at each end, such as a sensor's hot pixels, that do not set the range."""
_BODY_SHARE = 0.01
"""An image widens its data set's range only if this share of its pixels lies outside the range."""


def upright(image: Image.Image, ranges: PixelRanges | None = None) -> Image.Image:
    """Apply the EXIF rotation, bring deep pixels to 8 bits, and lay transparent ones on white."""
    image.load()
    turn = None
    # Pillow's own exif_transpose writes all tags again, and fails on any that is damaged.
    with suppress(Exception):
        turn = _TURNS.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    if image.mode.startswith(("I", "F")):
        image = _deep_grey(image, ranges)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if turn is None else image.transpose(turn)


def grey_levels(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels of a deep grey image, and which of them are not transparent."""
    pixels = np.asarray(image)
    tags = getattr(image, "tag_v2", None)
    if tags and pixels.dtype == np.int32 and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,):
        pixels = pixels.view(np.uint32)  # Pillow has no unsigned mode.
    key = image.info.get("transparency")
    return pixels, np.ones(pixels.shape, bool) if key is None else pixels != key


def _deep_grey(image: Image.Image, ranges: PixelRanges | None) -> Image.Image:
    pixels, is_shown = grey_levels(image)
    levels = np.full(pixels.shape, 255, np.uint8)
    levels[is_shown] = eight_bits(pixels[is_shown], ranges)
    tags = getattr(image, "tag_v2", None)
    is_negative = tags and tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return Image.fromarray(255 - levels if is_negative else levels)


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
    if low == high or (low >= 0 and high - low >= _MIN_CONTRAST * white):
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


class Framing(NamedTuple):
    """How a picture becomes a square of `side` pixels.

    Attributes:
        resample: One of Pillow's filters.
        fit: `squash` changes its shape, `shortest` cuts its ends off, and `longest` pads it.
        share: Of the fitted picture's side, the middle part that is kept.
    """

    side: int
    resample: int = Image.Resampling.BICUBIC
    fit: str = "squash"
    share: float = 1.0

    @property
    def full_side(self) -> int:
        return int(self.side / self.share + 1e-6)

    def __call__(self, image: Image.Image) -> Image.Image:
        full = self.full_side
        resample = Image.Resampling(self.resample)
        if self.fit == "longest":
            image = ImageOps.pad(image, (full, full), resample)
        else:
            size = [int(full * each / min(image.size)) for each in image.size]
            width, height = size if self.fit == "shortest" else (full, full)
            image = image.resize((width, height), resample, reducing_gap=3)
        left, top = ((each - self.side) // 2 for each in image.size)
        return image.crop((left, top, left + self.side, top + self.side))
