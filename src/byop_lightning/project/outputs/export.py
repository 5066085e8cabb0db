"""Laying the clusters out as folders."""

import itertools
import logging
import os
import shutil
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from byop_lightning.io.images.decoding import ImageSource
from byop_lightning.project.outputs.tables import Assignment
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.ownership import EXPORT, Ledger
from byop_lightning.utils.progress import progress_bar
from byop_lightning.utils.storage import draft_of
from byop_lightning.utils.text import known_folder

log = logging.getLogger(__name__)


def check_links_work(run: Path) -> None:
    """Refuse a folder that cannot hold links, as on Windows outside developer mode."""
    probe = draft_of(run / EXPORT)
    try:
        probe.symlink_to("config.yaml")
    except OSError as error:
        raise InputError(
            f"Cannot make links in {run}: {error.strerror}. Use export=copies."
        ) from error
    probe.unlink()


def check_images_exist(ids: Sequence[str], images: Sequence[ImageSource | None]) -> None:
    """Refuse to export rows that are features alone."""
    missing = [name for name, image in zip(ids, images, strict=True) if image is None]
    if missing:
        raise InputError(
            f"export needs the image files, and {len(missing)} rows have none, such as "
            f"{missing[0]}. Give their paths in data.labels, and their folder as data.images."
        )


def export_clusters(
    run: Path, assignments: Sequence[Assignment], images: Sequence[ImageSource | None], mode: str
) -> None:
    """Make a folder for each cluster and each known class, as `links` or as `copies`.

    They take the place of an earlier export in the folder `run`, once they are whole.
    """
    draft = draft_of(run / EXPORT)
    try:
        _lay_out(draft, assignments, images, mode)
        retire_export(run)
        draft.rename(run / EXPORT)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    Ledger(run).add(EXPORT)
    log.info("Folders of the clusters: %s", run / EXPORT)


def retire_export(run: Path) -> None:
    """Delete the export in the folder `run`, or set it aside if someone may have worked on it."""
    export = run / EXPORT
    if not os.path.lexists(export):
        return
    if Ledger(run).is_unchanged(EXPORT):
        shutil.rmtree(export.rename(draft_of(export)))
        return
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    places = (run / f"{EXPORT}-edited{ending}" for ending in endings)
    kept = export.rename(next(place for place in places if not os.path.lexists(place)))
    log.warning("The earlier export may hold your changes, so it is kept as %s", kept)


def _lay_out(
    draft: Path, assignments: Sequence[Assignment], images: Sequence[ImageSource | None], mode: str
) -> None:
    """Put each image into its cluster's folder. One that has no file is written as PNG."""
    taken: dict[str, int] = {}
    with progress_bar("Exporting", len(assignments), "image") as bar:
        for assignment, image in zip(assignments, images, strict=True):
            source = image if isinstance(image, Path) else Path(assignment.id)
            has_file = source.is_absolute()
            name = (source.stem, source.suffix) if has_file else (source.name, ".png")
            path = free_path(draft / _folder_name(assignment), *name, taken)
            path.parent.mkdir(parents=True, exist_ok=True)
            if not has_file:
                pixels = np.asarray(image)
                Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(path)
            elif mode == "links":
                path.symlink_to(source)
            else:
                shutil.copy2(source, path)
            bar.update()


def _folder_name(assignment: Assignment) -> str:
    if assignment.known_class is None:
        return f"cluster_{assignment.cluster:03d}"
    return known_folder(assignment.known_class)


def free_path(folder: Path, stem: str, suffix: str, taken: dict[str, int]) -> Path:
    """Find an unused name in `folder`, by adding a number. Letter case does not count."""
    name = stem + suffix
    key = unicodedata.normalize("NFC", str(folder / name)).casefold()
    taken[key] = taken.get(key, 0) + 1
    if taken[key] == 1:
        return folder / name
    return free_path(folder, f"{stem}_{taken[key]}", suffix, taken)
