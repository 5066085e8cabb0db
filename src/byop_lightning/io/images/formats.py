"""Which files count as images, and the limits under which Pillow opens them."""

import threading
from importlib.util import find_spec

from PIL import Image, PngImagePlugin

MAX_PIXELS = 500_000_000
MAX_METADATA_BYTES = 64 * 2**20
HEIC_SUFFIXES = {".heic", ".heif"}
# These formats need another program, or hold films or data.
_NOT_STILL_IMAGES = {"BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}

if find_spec("pillow_heif"):
    from pillow_heif import register_heif_opener

    register_heif_opener()
Image.init()

FORMATS = sorted(
    Image.OPEN.keys() - _NOT_STILL_IMAGES, key=lambda name: (not Image.OPEN[name][1], name)
)
SIGNED_FORMATS = [name for name in FORMATS if Image.OPEN[name][1]]
"""The formats that have a signature in their first bytes. The others would match some non-
images."""
_SUFFIXES = HEIC_SUFFIXES | {
    suffix for suffix, name in Image.registered_extensions().items() if name in (*FORMATS, "MPO")
}


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _SUFFIXES


class _OwnLimits:
    """Swaps in our limits while any thread reads an image, since Pillow's are global.

    Those refuse the photos of 200-megapixel phones, and a PNG with a large colour profile.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._readers == 0:
                self._before = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
                Image.MAX_IMAGE_PIXELS = MAX_PIXELS
                PngImagePlugin.MAX_TEXT_CHUNK = MAX_METADATA_BYTES
            self._readers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._readers -= 1
            if self._readers == 0:
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = self._before


own_limits = _OwnLimits()
