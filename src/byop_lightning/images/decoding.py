"""Turning one image, as people store it, into upright 8-bit pixels."""

import hashlib
import threading
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from byop_lightning.utils.storage import digest

ImageSource = Path | np.ndarray
"""A file, or uint8 pixels [height, width, 1 or 3]."""

MAX_PIXELS = 500_000_000
HEIC_SUFFIXES = {".heic", ".heif"}
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF"]

if find_spec("pillow_heif"):
    from pillow_heif import register_heif_opener

    register_heif_opener()
    FORMATS.append("HEIF")


class UnreadableImage(Exception):
    """The message is the reason, without the file's name."""


class _OwnPixelLimit:
    """Swaps in our limit while any thread reads an image.

    Pillow's own refuses the photos of 200-megapixel phones, and it is global to the process.
    """

    def __init__(self) -> None:
        self._lock, self._readers = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._readers == 0:
                self._before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            self._readers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._readers -= 1
            if self._readers == 0:
                Image.MAX_IMAGE_PIXELS = self._before


_own_limit = _OwnPixelLimit()


def is_image(path: Path) -> bool:
    """Whether the file's first bytes are those of a format that we read."""
    try:
        with _own_limit, Image.open(path, formats=FORMATS):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def content_key(source: ImageSource) -> str:
    """A name for the image that changes when its content does."""
    if isinstance(source, np.ndarray):
        return digest(source)
    try:
        with source.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        raise UnreadableImage(error.strerror) from error


def decode(source: ImageSource, side: int, channels: int = 3) -> np.ndarray:
    """Return uint8 pixels [side, side, channels]. The image is squeezed, never cropped."""
    image = as_picture(source, side, channels)
    image = image.resize((side, side), Image.Resampling.BICUBIC, reducing_gap=3)
    return np.asarray(image).reshape(side, side, channels)


def as_picture(source: ImageSource, side: int | None = None, channels: int = 3) -> Image.Image:
    """Return the upright image in its own shape. With `side`, it may be shrunk towards that."""
    if isinstance(source, np.ndarray):
        image = Image.fromarray(source[..., 0] if source.shape[-1] == 1 else source)
    else:
        image = _read(source, side)
    return image.convert("RGB" if channels == 3 else "L")


def _read(path: Path, side: int | None) -> Image.Image:
    too_large = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        with _own_limit, Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImage(too_large)
            if side:  # A JPEG then decodes at down to an eighth of its size.
                image.draft(None, (side, side))
            return upright(image)
    except Image.DecompressionBombError as error:
        raise UnreadableImage(too_large) from error
    except UnidentifiedImageError as error:
        if path.suffix.lower() in HEIC_SUFFIXES and "HEIF" not in FORMATS:
            raise UnreadableImage('HEIC needs the extra "heic": pip install ".[heic]"') from error
        empty = path.stat().st_size == 0
        raise UnreadableImage("the file is empty" if empty else "not an image") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or f"damaged: {error}") from error


def upright(image: Image.Image) -> Image.Image:
    """Apply the EXIF rotation, bring deep pixels to 8 bits, and lay transparent ones on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        white = 1 if image.mode == "F" else 65535
        levels = np.asarray(image, dtype=np.float32) * (255 / white)
        return Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
