"""Finding the images in a folder."""

import os
from pathlib import Path

from byop_lightning.data.decoding import HEIC_SUFFIXES, is_image
from byop_lightning.errors import InputError, require
from byop_lightning.storage import RUN_MARKER, absolute

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"}
# Made by archivers and file servers, and full of thumbnails or deleted files.
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "#recycle", "System Volume Information"}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def existing_folder(path: str | Path, key: str) -> Path:
    folder = absolute(path)
    require(folder.is_dir(), f"{key} must be a folder, and {folder} is not one. Check the path.")
    return folder


def find_images(folder: Path, leave_out: Path | None = None) -> list[Path]:
    """The images at any depth, sorted.

    A file counts if its suffix or its content says so. A damaged image is thus reported later, and
    other files are passed over. Links are followed, but no folder is entered twice. Neither are
    `leave_out` and the folders of our own runs.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read the folder {error.filename}: {error.strerror}.")

    found, seen = [], {os.path.realpath(leave_out)} if leave_out else set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen or (
            RUN_MARKER in names and parent != str(folder)
        ):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        for path in (Path(parent, name) for name in names if not is_clutter(name)):
            by_name = path.suffix.lower() in IMAGE_SUFFIXES | HEIC_SUFFIXES
            if by_name or (path.is_file() and is_image(path)):
                found.append(path)
    return sorted(found, key=str)


def find_classes(folder: Path) -> dict[str, list[Path]]:
    """The images of each subfolder that has any, in order of name."""
    children = sorted(p for p in folder.iterdir() if p.is_dir() and not is_clutter(p.name))
    return {child.name: images for child in children if (images := find_images(child))}
