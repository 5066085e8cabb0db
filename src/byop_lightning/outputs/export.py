"""Laying the clusters out as folders."""

import re
import shutil
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from byop_lightning.data.decoding import ImageSource
from byop_lightning.outputs.tables import Assignment
from byop_lightning.progress import progress_bar


def export_clusters(
    target: Path, assignments: Sequence[Assignment], images: Sequence[ImageSource], mode: str
) -> None:
    """Make a folder for each cluster and each known class, as `links` or as `copies`.

    Images that have no file are written as PNG. `target` appears only once it is whole.
    """
    draft = target.with_name(f".{target.name}-unfinished")
    shutil.rmtree(draft, ignore_errors=True)
    taken: dict[str, int] = {}
    with progress_bar("Exporting", len(assignments), "image") as bar:
        for assignment, image in zip(assignments, images, strict=True):
            source = image if isinstance(image, Path) else Path(assignment.id)
            has_file = source.is_absolute()
            path = _free_path(draft / _folder_name(assignment), source, has_file, taken)
            path.parent.mkdir(parents=True, exist_ok=True)
            if not has_file:
                pixels = np.asarray(image)
                Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(path)
            elif mode == "links":
                path.symlink_to(source)
            else:
                shutil.copy2(source, path)
            bar.update()
    draft.rename(target)


def _folder_name(assignment: Assignment) -> str:
    if assignment.known_class is None:
        return f"cluster_{assignment.cluster:03d}"
    return "known_" + re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", assignment.known_class)[:60]


def _free_path(folder: Path, source: Path, has_file: bool, taken: dict[str, int]) -> Path:
    """Files of one name get a number, also where the file system ignores case."""
    name = source.name if has_file else f"{source.name}.png"
    key = unicodedata.normalize("NFC", str(folder / name)).casefold()
    taken[key] = taken.get(key, 0) + 1
    if taken[key] == 1:
        return folder / name
    return _free_path(folder, Path(f"{source.stem}_{taken[key]}{source.suffix}"), has_file, taken)
