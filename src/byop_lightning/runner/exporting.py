"""Writing a run's labelled images as a data set for other tools."""

import logging
import os
import shutil
from pathlib import Path

import numpy as np

from byop_lightning.project.collection import JUNK
from byop_lightning.project.outputs import datasets
from byop_lightning.project.table import write_table
from byop_lightning.runner.reviewed import ReviewedRun
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import draft_of

log = logging.getLogger(__name__)


def export_dataset(run: ReviewedRun, kind: str, out: Path, guessed: bool, links: bool) -> None:
    """Write `out`, which does not exist yet, in the format `kind`.

    Args:
        guessed: Whether to include the images whose label nobody has confirmed.
    """
    run.catch_up(may_write=False)
    labels = run.review.labels
    rows = np.flatnonzero(guessed | (labels.answer >= 0))
    if kind == "csv":
        write_table(out, run.review.images, labels, rows)
    else:
        junk = (labels.group[rows] == JUNK).sum()
        if junk:
            log.info("%d images are junk, and left out.", junk)
        rows = rows[labels.group[rows] != JUNK]
        items = _items(run, rows)
        _write_tasks(out, items) if kind == "label_studio" else _write_folder(
            out, kind, items, links
        )
    log.info("Wrote %d images to %s", len(rows), out)


def _items(run: ReviewedRun, rows: np.ndarray) -> list[datasets.Item]:
    require(len(rows), "There is no image to export.")
    labels = run.review.labels
    items = []
    for row in rows.tolist():
        name = run.inventory.ids[row]
        image = run.inventory.sources[row]
        if image is None or (isinstance(image, Path) and not image.is_file()):
            raise InputError(
                f"This format needs the image files, and {name} has none. Use format=csv."
            )
        label = labels.state.groups[labels.group[row]].label
        confidence = labels.confidence[row]
        items.append(
            datasets.Item(name, image, label, str(labels.sources[row]), round(float(confidence), 4))
        )
    return items


def _write_folder(out: Path, kind: str, items: list[datasets.Item], links: bool) -> None:
    write = datasets.write_folders if kind == "folders" else datasets.write_fiftyone
    try:
        draft = draft_of(out)
        write(draft, items, links)
        if out.is_dir():
            out.rmdir()  # It is empty, and Windows renames onto nothing.
        draft.rename(out)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write_tasks(out: Path, items: list[datasets.Item]) -> None:
    files = [each.image for each in items if isinstance(each.image, Path)]
    require(len(files) == len(items), "Label Studio needs image files. Use format=folders.")
    root = Path(os.path.commonpath([each.parent for each in files]))
    config = out.with_name(f"{out.stem}-config.xml")
    require(not os.path.lexists(config), f"{config} is in the way. Choose another out.")
    datasets.write_labeling_config(config, items)
    datasets.write_tasks(out, items, root)
    log.info("Its labelling config is %s", config)
    log.info("Label Studio must serve local files, with %s as their document root.", root)
