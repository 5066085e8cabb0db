"""Finding the images in a folder, and counting all else that lies there."""

import logging
import os
from collections import defaultdict
from pathlib import Path

from byop_lightning.io.images.decoding import is_image
from byop_lightning.io.images.formats import has_image_suffix
from byop_lightning.utils.blocks import check_count
from byop_lightning.utils.errors import require
from byop_lightning.utils.ownership import is_run_output
from byop_lightning.utils.storage import RUN_MARKER, absolute

log = logging.getLogger(__name__)
# Made by archivers and file servers, and full of thumbnails or deleted files.
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "#recycle", "System Volume Information"}


class PassedOver:
    """The files and folders that a search for images did not take."""

    def __init__(self) -> None:
        self._paths: dict[tuple[str, str], list[Path]] = defaultdict(list)

    def add(self, path: Path, reason: str) -> None:
        self._paths["folder" if path.is_dir() else "file", reason].append(path)

    def sentences(self) -> list[str]:
        """One for each reason, with a count and an example."""
        return [
            f"Passed over 1 {noun} ({reason}): {paths[0]}"
            if len(paths) == 1
            else f"Passed over {len(paths):,} {noun}s ({reason}), such as {min(paths)}"
            for (noun, reason), paths in sorted(self._paths.items())
        ]

    def tell(self) -> None:
        for sentence in self.sentences():
            log.info("%s", sentence)


def existing_folder(path: str | Path, key: str) -> Path:
    folder = absolute(path)
    require(folder.is_dir(), f"{key} must be a folder, and {folder} is not one. Check the path.")
    return folder


def find_images(
    folder: Path,
    leave_out: Path | None = None,
    passed_over: PassedOver | None = None,
    is_strict: bool = True,
) -> list[Path]:
    """The images at any depth, sorted.

    A file counts if its suffix or its content says so. A damaged image is thus reported later.
    Links are followed last, and no folder is entered twice, so a link takes no folder's name.

    Args:
        leave_out: A folder that is read elsewhere.
        passed_over: Receives everything else that is not taken.
        is_strict: Whether a folder that cannot be read is an error.
    """

    def refuse(error: OSError) -> None:
        require(not is_strict, f"Cannot read the folder {error.filename}: {error.strerror}.")

    passed_over = passed_over or PassedOver()
    found = []
    seen = set()
    elsewhere = leave_out and os.path.realpath(leave_out)
    tops = [folder]
    for top in tops:  # The list grows as links are met.
        for parent, folders, names in os.walk(top, onerror=refuse):
            real = os.path.realpath(parent)
            if real in seen or real == elsewhere:
                if real != elsewhere:
                    passed_over.add(Path(parent), "already read through another path")
                folders.clear()
                continue
            seen.add(real)
            here = Path(parent)
            in_run = RUN_MARKER in names and parent != str(folder)
            folders[:] = _wanted(parent, folders, in_run, passed_over)
            tops += filter(Path.is_symlink, map(here.joinpath, folders))
            for name in _wanted(parent, names, in_run, passed_over):
                if has_image_suffix(name) or is_image(here / name):
                    found.append(here / name)
                else:
                    passed_over.add(here / name, "not in an image format that is read")
            check_count(len(found), f"images in {folder}")
    return sorted(found, key=str)


def _wanted(
    parent: str | Path, names: list[str], in_run: bool, passed_over: PassedOver
) -> list[str]:
    """`names` in order, without hidden ones and what a run wrote."""
    wanted = []
    for name in sorted(names):
        if in_run and is_run_output(name):
            passed_over.add(Path(parent, name), "written by a run")
        elif name.startswith(".") or name in _SYSTEM_FOLDERS:
            passed_over.add(Path(parent, name), "hidden, or made by the system")
        else:
            wanted.append(name)
    return wanted


def find_classes(folder: Path, passed_over: PassedOver | None = None) -> dict[str, list[Path]]:
    """The images of each subfolder that has any, in order of name."""
    passed_over = passed_over or PassedOver()
    classes = {}
    for name in _wanted(folder, [each.name for each in folder.iterdir()], False, passed_over):
        if not (folder / name).is_dir():
            passed_over.add(folder / name, "in no class's folder")
            continue
        images = find_images(folder / name, passed_over=passed_over)
        if images:
            classes[name] = images
    return classes
