"""Turning one image, as people store it, into upright 8-bit pixels.

An exported model takes this file along, with `formats` and `viewing`. So the three import nothing
else of ours.
"""

import io
import logging
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from byop_lightning.io.images import formats
from byop_lightning.io.images.viewing import Framing, PixelRanges, eight_bits, grey_levels, upright

log = logging.getLogger(__name__)
ImageSource = Path | np.ndarray
"""A file, or uint8 pixels [height, width, 1 or 3]."""
DECODING_VERSION = 2
"""Part of the caches' names. Raise it when a file starts to give other pixels."""
_folders_with_stacks: set[Path] = set()


class UnreadableImage(Exception):
    """The message is the reason, without the file's name."""


def is_image(path: Path) -> bool:
    """Whether the file's first bytes are those of a format that we read."""
    return header_fault(path, formats.SIGNED_FORMATS) is None


def header_fault(path: Path, among: list[str] | None = None) -> str | None:
    """Say why the file cannot be read, if its header shows that."""
    try:
        with _opened(path, among):
            return None
    except UnreadableImage as error:
        return str(error)


def decode(
    source: ImageSource, side: int | Framing, channels: int = 3, ranges: PixelRanges | None = None
) -> np.ndarray:
    """Return uint8 pixels [side, side, channels]. A plain `side` squeezes, and never crops."""
    framing = side if isinstance(side, Framing) else Framing(side)
    image = framing(as_picture(source, framing.full_side, channels, ranges))
    return np.asarray(image).reshape(framing.side, framing.side, channels)


def as_picture(
    source: ImageSource,
    side: int | None = None,
    channels: int = 3,
    ranges: PixelRanges | None = None,
) -> Image.Image:
    """Return the upright image in its own shape, which may be shrunk towards `side` pixels."""
    mode = "RGB" if channels == 3 else "L"
    if isinstance(source, np.ndarray):
        return Image.fromarray(source[..., 0] if source.shape[-1] == 1 else source).convert(mode)
    with _opened(source) as image:
        if side:  # A JPEG then decodes at down to an eighth of its size.
            image.draft(None, (side, side))
        _warn_of_stack(image, source)
        return upright(_loaded(image, source, side, ranges), ranges).convert(mode)


def time_of_capture(path: Path) -> str:
    """Return the camera's time, as `2026-03-31 18:05:00`, or an empty string if it gave none.

    EXIF's plain `DateTime` is that of the last edit, and does not count.
    """
    try:
        with _opened(path) as image:
            exif = Image.Image.getexif(image)  # PNG's own method would decode all pixels.
            camera = exif.get_ifd(ExifTags.IFD.Exif)
    except UnreadableImage:
        return ""
    for tag in (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized):
        stamp = camera.get(tag, "")
        text = stamp.decode(errors="replace") if isinstance(stamp, bytes) else str(stamp)
        with suppress(ValueError):  # A camera without a clock writes blanks or zeros.
            year, month, day, hour, *rest = map(int, re.findall(r"\d+", text)[:6])
            # Some phones count the hours from 1 to 24, and so call a day's first hour 24.
            return str(datetime(year, month, day, 0 if hour == 24 else hour, *rest))  # type: ignore[arg-type]
    return ""


def deep_type(path: Path) -> str | None:
    """Return Pillow's mode of an image with more than 8 bits, by its header. Otherwise None."""
    try:
        with _opened(path) as image:
            if _has_deep_colour(image):
                return "RGB;16"
            return image.mode if image.mode.startswith(("I", "F")) else None
    except UnreadableImage:
        return None


def deep_pixels(path: Path) -> np.ndarray:
    """Return the pixels of an image that has a `deep_type`, as they are stored."""
    with _opened(path) as image:
        if _has_deep_colour(image):
            return _deep_colour(image, path)
        pixels, is_shown = grey_levels(image)
        return pixels[is_shown]


def check_is_file(path: Path) -> None:
    if not stat.S_ISREG(path.stat().st_mode):  # Reading a pipe would wait for ever.
        raise UnreadableImage("not a file")


@contextmanager
def _opened(path: Path, among: list[str] | None = None) -> Iterator[ImageFile.ImageFile]:
    """Open an image, and turn whatever goes wrong with it into `UnreadableImage`."""
    too_large = f"more than the limit of {formats.MAX_PIXELS // 10**6} megapixels"
    try:
        check_is_file(path)
        with formats.own_limits, Image.open(path, formats=among or formats.FORMATS) as image:
            if image.width * image.height > formats.MAX_PIXELS:
                raise UnreadableImage(too_large)
            yield image
    except UnreadableImage:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(too_large) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(_why_unknown(path)) from error
    except Exception as error:  # Each of Pillow's readers raises types of its own.
        raise UnreadableImage(getattr(error, "strerror", None) or f"damaged: {error}") from error


def _why_unknown(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(2)
    if not start:
        return "the file is empty"
    if path.suffix.lower() in formats.HEIC_SUFFIXES and "HEIF" not in formats.FORMATS:
        return "HEIC needs another package: pip install pillow-heif"
    if start in (b"II", b"MM"):
        return "a TIFF that is damaged, or of a kind that Pillow cannot decode: save it as PNG"
    return "not an image"


def _warn_of_stack(image: Image.Image, path: Path) -> None:
    # A camera's MPO is a photo with its preview.
    is_stack = image.format != "MPO" and getattr(image, "is_animated", False)
    if is_stack and path.parent not in _folders_with_stacks:
        _folders_with_stacks.add(path.parent)
        log.warning("Of files with several frames, such as %s, only the first is read.", path)


def _loaded(
    image: ImageFile.ImageFile, path: Path, side: int | None, ranges: PixelRanges | None
) -> Image.Image:
    has_deep_colour = _has_deep_colour(image)  # Loading drops the tiles that show it.
    try:
        image.load()
    except OSError:
        whole = _unended_jpeg(path, side) if image.format in ("JPEG", "MPO") else None
        if whole:
            return whole
        raise
    if has_deep_colour and (ranges or np.quantile(np.asarray(image), 0.9995) < 64):
        scaled = Image.fromarray(eight_bits(_deep_colour(image, path), ranges))
        scaled.info = image.info
        return scaled
    return image


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    return image.mode == "RGB" and ";16" in str(image.tile[:1])


def _deep_colour(image: Image.Image, path: Path) -> np.ndarray:
    return np.asarray(image).astype(np.uint16) << 8 | _low_bytes(path)


def _low_bytes(path: Path) -> np.ndarray:
    """Read 16-bit colour with its bytes swapped. Pillow keeps the high ones, which may be empty."""

    def swapped(mode: str) -> str:
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    with Image.open(path) as image:
        for place, tile in enumerate(image.tile):
            args = (tile.args,) if isinstance(tile.args, str) else tile.args or ()
            image.tile[place] = tile._replace(args=(swapped(args[0]), *args[1:]))
        return np.asarray(image)


def _unended_jpeg(path: Path, side: int | None) -> Image.Image | None:
    """Read a JPEG that lacks its end marker. It has all its pixels if no filler changes any."""
    content = path.read_bytes().removesuffix(b"\xff")

    def ended(filler: bytes) -> Image.Image:
        return Image.open(io.BytesIO(content + filler * 64 + b"\xff\xd9"))

    if ended(b"\0").tobytes() != ended(b"\xa5").tobytes():
        return None
    image = ended(b"")
    if side:
        image.draft(None, (side, side))
    return image
