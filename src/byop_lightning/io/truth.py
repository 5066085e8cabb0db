"""The true classes of a user's unlabelled images, for scoring alone."""

import logging
from collections.abc import Sequence
from pathlib import Path

from byop_lightning.io.table import Entry
from byop_lightning.utils.errors import InputError, require

log = logging.getLogger(__name__)


def truth_of(images: Sequence[Path], entries: Sequence[Entry], file: Path) -> list[str | None]:
    """Return the label of each of `images` among the `entries` of the table `file`, or None."""
    places = {image: place for place, image in enumerate(images)}
    labels: list[str | None] = [None] * len(images)
    for entry in entries:
        if entry.label and (place := places.get(entry.path)) is not None:
            if labels[place] not in (None, entry.label):
                raise InputError(
                    f"Line {entry.line} of {file} gives {entry.path} a second label. Keep one row."
                )
            labels[place] = entry.label
    scored = len(labels) - labels.count(None)
    require(
        scored,
        f"No row of {file} gives a label to one of the unlabelled images, such as {images[0]}. "
        "Check its paths, or set data.path_column and data.label_column.",
    )
    if scored < len(images):
        log.info("The truth covers %d of the %d unlabelled images.", scored, len(images))
    others = [each.line for each in entries if each.path not in places]
    if others:
        message = "%d rows of %s name no unlabelled image, such as line %d."
        log.info(message, len(others), file.name, others[0])
    return labels
