"""The image files of a project, which may have moved or changed since it saw them."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from byop_lightning.io.images.decoding import ImageSource, UnreadableImage, as_picture, content_key
from byop_lightning.io.images.levels import PixelRanges
from byop_lightning.io.packed import unpack_images
from byop_lightning.io.walking import existing_folder, find_images
from byop_lightning.project.catalog import Catalog
from byop_lightning.utils.errors import require
from byop_lightning.utils.progress import tracked
from byop_lightning.utils.text import counted

log = logging.getLogger(__name__)


class MissingImage(UnreadableImage):
    """The image has no file, or its file is gone."""


class ChangedImage(UnreadableImage):
    """The image's file now holds something else."""


class ImageFiles:
    """Gives each row's image, and never another that has taken its place."""

    def __init__(
        self,
        catalog: Catalog,
        ranges: PixelRanges | None,
        read_pixels: Callable[[], Sequence[Any]] | None,
    ) -> None:
        self.catalog = catalog
        self.ranges = ranges
        self._read_pixels = read_pixels

    @cached_property
    def _pixels(self) -> Sequence[Any]:
        return self._read_pixels() if self._read_pixels else []

    def source(self, row: int) -> ImageSource:
        """Return the file or the pixels of a row.

        Raises:
            MissingImage: If there are neither.
            ChangedImage: If the file's content is not what the project saw.
        """
        typed = self.catalog.paths[row]
        path = Path(typed) if typed and Path(typed).is_file() else None
        if row < len(self._pixels) and isinstance(self._pixels[row], np.ndarray):
            return path or self._pixels[row]
        if path is None:
            raise MissingImage("it has no file")
        if content_key(path) != self.catalog.keys[row]:
            raise ChangedImage("its file now holds another image")
        return path

    def picture(self, row: int, side: int | None = None) -> Image.Image:
        """Return a row's upright picture. With `side`, it may be shrunk towards that."""
        return as_picture(self.source(row), side, ranges=self.ranges)

    def missing_rows(self) -> list[int]:
        """List the rows that have neither a file nor pixels. No file is read for this."""
        paths = enumerate(self.catalog.paths)
        without_file = [row for row, path in paths if not (path and Path(path).is_file())]
        return [row for row in without_file if row >= len(self._pixels)]


def follow_folder(catalog: Catalog, before: Path, now: Path) -> None:
    """Find the images that have moved along with the project's folder, from `before` to `now`."""
    new_homes: dict[str, str] = {}
    for row, path in enumerate(catalog.paths if before != now else []):
        if path is None:
            continue
        parent, name = os.path.split(path)
        if parent not in new_homes:
            new_homes[parent] = parent
            with suppress(ValueError):  # On Windows, no relative path leads to another drive.
                moved = os.path.normpath(now / os.path.relpath(parent, before))
                if not Path(path).exists() and Path(moved, name).exists():
                    new_homes[parent] = moved
        if new_homes[parent] != parent:
            catalog.paths[row] = str(Path(new_homes[parent], name))


def find_by_content(catalog: Catalog, place: Path, cache_dir: str | None) -> dict[int, str]:
    """Return the file for each row whose image lies in the folder or the Parquet file `place`."""
    packed = unpack_images(place, cache_dir) if place.is_file() else None
    files = packed.files if packed else find_images(existing_folder(place, "images"))
    files_by_key = defaultdict(list)
    for file in tracked(files, "Reading", len(files), "image"):
        with suppress(UnreadableImage):
            files_by_key[content_key(file)].append(file)

    found = {}
    for row, (key, path) in enumerate(zip(catalog.keys, catalog.paths, strict=True)):
        if key in files_by_key:
            # Exact copies are told apart by their names.
            name = Path(path or "").name
            found[row] = str(max(files_by_key[key], key=lambda file: file.name == name))
    require(
        found,
        f"None of the project's images is among the {counted(len(files), 'image')} in {place}. "
        "They are known by their content, so copies that were resized or saved again do not count.",
    )
    log.info("Found %s of the %s in %s", f"{len(found):,}", counted(len(catalog), "image"), place)
    return found
