"""One range of brightness for all the deep images of a data set."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from byop_lightning.io.images.decoding import UnreadableImage, deep_pixels, deep_type
from byop_lightning.io.images.viewing import PixelRanges, levels_of, shared_range
from byop_lightning.utils.logs import tracked

log = logging.getLogger(__name__)

MAX_MEASURED = 500
"""The number of images of each pixel type, spread evenly, that set the type's range."""
_ALWAYS_8_BITS = {".jpg", ".jpeg", ".webp", ".gif", ".bmp"}


def find_deep(images: Iterable[object]) -> dict[Path, str]:
    """Return the files among `images` that have more than 8 bits, each with its `deep_type`."""
    files = [x for x in images if isinstance(x, Path) and x.suffix.lower() not in _ALWAYS_8_BITS]
    types = {file: deep_type(file) for file in files}
    return {file: kind for file, kind in types.items() if kind}


def measure_ranges(deep: dict[Path, str], known: PixelRanges) -> PixelRanges:
    """Return the `known` ranges, and one for each other type of pixel among the `deep` files."""
    files_by_type = defaultdict(list)
    for file, kind in deep.items():
        files_by_type[kind].append(file)
    sample = [
        file
        for files in files_by_type.values()
        for file in files[:: 1 + len(files) // MAX_MEASURED]
    ]
    measured = defaultdict(list)
    for file in tracked(sample, "Measuring brightness", len(sample), "image"):
        with suppress(UnreadableImage):  # Decoding will name the unreadable file.
            pixels = deep_pixels(file)
            levels = levels_of(pixels)
            if levels and not levels.is_widened:
                measured[pixels.dtype.name].append(levels)

    ranges = dict(known)
    for name, images in measured.items():
        low, high = ranges.setdefault(name, shared_range(images))
        if name not in known:
            log.info("In images of the type %s, %g is black and %g is white.", name, low, high)
        num_clipped = sum(x.body_low < low or x.body_high > high for x in images)
        if num_clipped:
            log.warning(
                "%d of %d measured images pass the range %g to %g that the first batch has set. "
                "Those pixels count as black or white.",
                num_clipped,
                len(images),
                low,
                high,
            )
    return ranges
