"""The image files of a project, which may have moved or changed since it saw them."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from byop_lightning.io.containers import unpack_images
from byop_lightning.io.images.decoding import ImageSource, UnreadableImage, as_picture
from byop_lightning.io.images.keys import content_key
from byop_lightning.io.images.viewing import PixelRanges
from byop_lightning.io.walking import existing_folder, find_images
from byop_lightning.project.store.catalog import Catalog
from byop_lightning.utils.errors import require
from byop_lightning.utils.logs import tracked
from byop_lightning.utils.text import counted

log = logging.getLogger(__name__)


class MissingImage(UnreadableImage):
    """The image has no file, or its file is gone."""


class ChangedImage(UnreadableImage):
    """The image's file now holds something else."""


class ImageFiles:
    """Gives each row's image, and never another that has taken its place.

    Args:
        folders: Where the project lies and has lain, the latest first.
        found_paths: Where images were found after they had moved, by their numbers.
        read_pixels: Gives the images of the first rows, where those are not files.
    """

    def __init__(
        self,
        catalog: Catalog,
        *,
        folders: Sequence[Path],
        found_paths: Mapping[int, str],
        ranges: PixelRanges | None,
        read_pixels: Callable[[], Sequence[Any]],
    ) -> None:
        self.catalog = catalog
        self.ranges = ranges
        self._folders = folders
        self._found_paths = found_paths
        self._read_pixels = read_pixels

    def places(self, row: int) -> Iterator[Path]:
        """Yield the files that may be a row's, as seen from each place where the project has lain.

        So a project that was copied with its images uses its own, and one that has moved alone
        still finds them.
        """
        path = self._found_paths.get(int(self.catalog.numbers[row]), self.catalog.paths[row])
        if path is not None:
            files = (Path(os.path.normpath(folder / path)) for folder in self._folders)
            yield from filter(Path.is_file, files)

    def source(self, row: int) -> ImageSource:
        """Return the file or the pixels of a row.

        Raises:
            MissingImage: If there are neither.
            ChangedImage: If the file's content is not what the project saw.
        """
        pixels = self._read_pixels()
        if row < len(pixels) and isinstance(pixels[row], np.ndarray):
            return next(self.places(row), None) or pixels[row]
        error: UnreadableImage = MissingImage("it has no file")
        for file in self.places(row):
            if content_key(file) in self.catalog.hashes_of(row):
                return file
            error = ChangedImage("its file now holds another image")
        raise error

    def file(self, row: int) -> Path | None:
        """Return a row's file, or None if that is gone, has changed or never was."""
        try:
            source = self.source(row)
        except UnreadableImage:
            return None
        return source if isinstance(source, Path) else None

    def picture(self, row: int, side: int | None = None) -> Image.Image:
        """Return a row's upright picture, which may be shrunk towards `side` pixels."""
        return as_picture(self.source(row), side, ranges=self.ranges)

    def missing_rows(self) -> list[int]:
        """List the rows that have neither a file nor pixels. No file is read for this."""
        without_file = [row for row in range(len(self.catalog)) if not any(self.places(row))]
        return [row for row in without_file if row >= len(self._read_pixels())]


def find_by_content(catalog: Catalog, place: Path, cache_dir: str | None) -> dict[int, Path]:
    """Return the file for each row whose image lies in the folder or the Parquet file `place`."""
    packed = unpack_images(place, cache_dir)
    files = packed.files if packed else find_images(existing_folder(place, "images"))
    files_by_key = defaultdict(list)
    for file in tracked(files, "Reading", len(files), "image"):
        with suppress(UnreadableImage):
            files_by_key[content_key(file)].append(file)

    found = {}
    for row, path in enumerate(catalog.paths):
        copies = [file for key in sorted(catalog.hashes_of(row)) for file in files_by_key[key]]
        if copies:
            # Exact copies are told apart by their names.
            name = Path(path or "").name
            found[row] = max(copies, key=lambda file: file.name == name)
    require(
        found,
        f"None of the project's images is among the {counted(len(files), 'image')} in {place}. "
        "They are known by their content, so copies that were resized or saved again do not count.",
    )
    log.info("Found %s of the %s in %s", f"{len(found):,}", counted(len(catalog), "image"), place)
    return found
