"""The true classes of a user's unlabelled images, for scoring alone."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from byop_lightning.data.table import locate, normal_name, read_table
from byop_lightning.utils.errors import require

log = logging.getLogger(__name__)


def read_truth(file: Path, images: Sequence[Path]) -> list[str | None]:
    """The label of each of `images` in the table `file`, or None.

    A row names an image by its path from the table, or by any ending of its path that only one
    image has, such as its file name, with or without the suffix.
    """
    places = {image: place for place, image in enumerate(images)}
    by_name = defaultdict(list)
    for image in images:
        for name in {image.name, image.stem}:
            by_name[normal_name(name)].append(image)
    labels: list[str | None] = [None] * len(images)
    for entry in read_table(file):
        where, typed = f"Line {entry.line} of {file}", Path(normal_name(entry.path))
        matches = [locate(entry, file)]
        if not matches[0].is_file():
            folders = typed.parts[:-1]
            matches = [
                image
                for image in by_name.get(typed.name, [])
                if Path(normal_name(str(image))).parts[-len(folders) - 1 : -1] == folders
            ]
        require(len(matches) < 2, f"{where} fits {len(matches)} images. Give the image's path.")
        if entry.label and matches and (place := places.get(matches[0])) is not None:
            require(labels[place] in (None, entry.label), f"{where} gives an image a second label.")
            labels[place] = entry.label
    scored = len(labels) - labels.count(None)
    require(scored, f"No row of {file} names one of the unlabelled images. Check its paths.")
    if scored < len(images):
        log.info("The truth covers %d of the %d unlabelled images.", scored, len(images))
    return labels
