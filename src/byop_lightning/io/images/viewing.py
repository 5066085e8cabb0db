"""Making a decoded image look as it does in a viewer: upright, opaque and in 8 bits."""

from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
"""The ranges that cameras fill. A file does not say which, since it pads them all to 16 bits."""
_LEAST_CONTRAST = 1 / 8
"""An image that spans less of its range is stretched, as a microscope's viewer does."""
_STRAY_SHARE = 0.0005
"""So many pixels at each end, such as a sensor's hot ones, do not set the range."""


def upright(image: Image.Image) -> Image.Image:
    """Apply the EXIF rotation, bring deep pixels to 8 bits, and lay transparent ones on white."""
    image.load()
    turn = None
    # Pillow's own exif_transpose writes all tags again, and fails on any that is damaged.
    with suppress(Exception):
        turn = _TURNS.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    if image.mode.startswith(("I", "F")):
        image = _deep_grey(image)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if turn is None else image.transpose(turn)


def _deep_grey(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image)
    tags = getattr(image, "tag_v2", None)
    if tags and pixels.dtype == np.int32 and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,):
        pixels = pixels.view(np.uint32)  # Pillow has no unsigned mode.
    key = image.info.get("transparency")
    is_shown = np.ones(pixels.shape, bool) if key is None else pixels != key
    levels = np.full(pixels.shape, 255, np.uint8)
    levels[is_shown] = eight_bits(pixels[is_shown])
    is_negative = tags and tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return Image.fromarray(255 - levels if is_negative else levels)


def eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale deep `pixels` of any shape to uint8, by the range that they were recorded in."""
    sample = pixels.ravel()[:: 1 + 2 * (pixels.size // 10**6)]
    sample = sample[np.isfinite(sample)].astype(float)
    if len(sample) == 0:
        return np.zeros(pixels.shape, np.uint8)
    low, high = np.quantile(sample, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest")
    if low == high:
        low = sample.min()
        high = sample.max()
    white = next((each for each in _WHITES if high <= each), np.inf)
    if high <= _WHITES[-1] and low >= 0 and not (sample % 257).any():
        low = 0
        high = _WHITES[-1]  # 8 bits, widened.
    elif low == high or (low >= 0 and high - low >= _LEAST_CONTRAST * white):
        low = 0
        high = min(white, max(high, _WHITES[-1]))
    levels = (pixels.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low))
    return np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)
