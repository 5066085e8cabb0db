"""The table of the whole data set, and reading a corrected copy of it back as answers."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.io.sheets import column_of, read_sheet
from byop_lightning.project.actions import group_for
from byop_lightning.project.check import estimates_of
from byop_lightning.project.collection import Collection
from byop_lightning.project.labels import Labels
from byop_lightning.project.outputs.tables import write_csv
from byop_lightning.project.review import Review
from byop_lightning.project.state import Change
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.text import as_typed, normal_name

log = logging.getLogger(__name__)
COLUMNS = ("id", "label", "source", "confidence", "cluster", "batch", "written_as", "key")
"""`written_as` repeats the label, so that a copy shows its own corrections, however old it is."""


def write_table(path: Path, images: Collection, labels: Labels, rows: np.ndarray) -> None:
    groups = [labels.state.groups[each] for each in labels.group[rows].tolist()]
    columns = (labels.sources[rows], labels.confidence[rows].round(4), images.batch[rows], rows)
    lines = (
        (
            images.ids[row],
            g.label,
            source,
            confidence,
            g.number,
            batch,
            g.label,
            f"k{images.keys[row]}",
        )
        for g, source, confidence, batch, row in zip(
            groups, *(c.tolist() for c in columns), strict=True
        )
    )
    write_csv(path, COLUMNS, lines)


def write_counts(path: Path, images: Collection, labels: Labels) -> None:
    """Count the pool's images of each label and batch, with the shares that a check gives."""
    pool = images.pool
    batches = range(1, images.batch.max() + 1)
    counts = np.zeros((labels.count, len(batches)), int)
    np.add.at(counts, (labels.group[pool], images.batch[pool] - 1), 1)
    shares = found.shares if (found := estimates_of(labels.state)) else {}
    header = ["label", "images", *(f"batch_{each}" for each in batches)]
    lines = [
        [
            labels.state.groups[group].label,
            counts[group].sum(),
            *counts[group],
            *(np.round(shares[group], 4) if group in shares else [None] * 3),
        ]
        for group in np.argsort(-counts.sum(axis=1), kind="stable").tolist()
        if counts[group].any() or group in shares
    ]
    write_csv(path, [*header, "true_share", "low", "high"], lines)


def read_answers(review: Review, file: Path) -> None:
    """Take the corrections in `file` as one action. A table without `written_as` is all answers."""
    change: Change = {"answers": [], "excluded": []}
    said: dict[str, tuple[int, int]] = {}
    new: dict[str, int] = {}
    for line, key, cells in _lines(review.images, file):
        label = cells["label"]
        before = cells.get("written_as")
        is_confirmed = cells.get("source", "").casefold() == "confirmed"
        if before is not None and label == before:
            if not is_confirmed or key in review.state.answers:
                continue
        elif not label:
            if before and (group := review.state.find(before, or_merged=True)) is not None:
                change["excluded"].append([key, group])
            continue
        group = review.state.find(label, or_merged=label == before)
        if group is None:
            require(
                label != before, f"Line {line} of {file} confirms {label}, which is no class now."
            )
            if label.casefold() not in new:
                try:
                    new[label.casefold()] = group_for(review, label, change)[0]
                except InputError as error:
                    raise InputError(f"Line {line} of {file}: {error}") from error
            group = new[label.casefold()]
        other, first = said.setdefault(key, (group, line))
        require(other == group, f"Lines {first} and {line} of {file} give one image two labels.")
    change["answers"] = [[key, group] for key, (group, _) in said.items()]
    count = len(said) + len(change["excluded"])
    log.info("Read %d answers from %s.", count, file)
    if new:
        log.info("New classes: %s", ", ".join(entry[1] for entry in change["groups"]))
    if count:
        review.do(f"Read {count:,} answers from {file.name}", change)


def _lines(images: Collection, file: Path) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Yield each line's number, the key of its image, and its cells."""
    sheet = read_sheet(
        file,
        lambda header: {"id", "label"} <= set(header),
        "the columns id and label",
    )
    header = [re.sub("[ -]", "_", cell) for cell in sheet.header]
    places = {name: column_of(file, header, name, ()) for name in COLUMNS}
    require(
        "written_as" in header or not {"source", "key"} & set(header),
        f"{file} has lost its column written_as, which tells your changes from our guesses. "
        "Restore it or, if every label is yours, keep only the columns id and label.",
    )
    by_key = {f"k{key}": key for key in images.keys}
    by_id = {normal_name(name): key for name, key in zip(images.ids, images.keys, strict=True)}
    for line, row in sheet.rows.items():
        cells = {
            name: normal_name(as_typed(row[place])).strip()
            for name, place in places.items()
            if place is not None
        }
        key = by_key.get(cells.get("key", "")) or by_id.get(cells.get("id", ""))
        if key:
            yield line, key, cells
        elif any(row):
            image = cells.get("id") or "no image"
            raise InputError(f"Line {line} of {file} names {image}, which is not of this run.")
