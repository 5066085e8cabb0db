"""What an image's file says about it: the folder that it lies in, and when it was taken."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from byop_lightning.io.images.decoding import time_of_capture
from byop_lightning.io.own_columns import CAPTURED, FOLDER, TIME, OwnColumns
from byop_lightning.utils.progress import tracked
from byop_lightning.utils.text import normal_name, printable


def add_folders(
    columns: OwnColumns, images: Sequence[Any], *, roots: Sequence[Path | None], hidden: Path
) -> None:
    """Give each file its folder, from the nearest of the `roots` that holds it.

    So `week1/north` and `week2/north` are both `north`, if each week was given by itself.

    Args:
        hidden: A folder of ours, whose names mean nothing to the user.
    """
    nearest_first = sorted(filter(None, roots), key=lambda root: -len(root.parts))

    @cache
    def name_of(folder: Path) -> str:
        if folder.is_relative_to(hidden):
            return ""
        root = next((root for root in nearest_first if folder.is_relative_to(root)), None)
        if root:
            folder = Path(root.name) if folder == root else folder.relative_to(root)
        return printable(normal_name(folder.as_posix()))

    folders = [name_of(image.parent) if isinstance(image, Path) else "" for image in images]
    if any(folders):
        columns.fill(range(columns.size), OwnColumns(size=columns.size, cells={FOLDER: folders}))


def with_times(columns: OwnColumns, images: Sequence[Any]) -> OwnColumns:
    """Return the `columns` with each file's time of capture. That reads every file's header."""
    times = [""] * columns.size
    files = {row: image for row, image in enumerate(images) if isinstance(image, Path)}
    for row, file in tracked(files.items(), "Reading times", len(files), "image"):
        times[row] = time_of_capture(file)
    columns = columns.copy()
    if any(times):
        found = OwnColumns(size=columns.size, cells={CAPTURED: times}, types={CAPTURED: TIME})
        columns.fill(range(columns.size), found)
    return columns
