"""Making a decoded image look as it does in a viewer: upright, opaque and in 8 bits."""

from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

from byop_lightning.io.images.levels import PixelRanges, eight_bits

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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
