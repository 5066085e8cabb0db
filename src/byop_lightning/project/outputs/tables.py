"""The CSV files of a run."""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.utils.errors import InputError
from byop_lightning.utils.storage import write_text
from byop_lightning.utils.text import as_text, as_typed


class _Place(NamedTuple):
    id: str
    cluster: int | None
    known_class: str | None
    confidence: float


class Assignment(_Place):
    """Where one image went. Exactly one of `cluster` and `known_class` is not None.

    It unpacks to `id`, `cluster`, `known_class` and `confidence`.

    Attributes:
        fits_nothing: Whether that place is only the closest. None if the run cannot tell.
        anchor: The id of the image that stands for its cluster.
        copy_of: The id of the first image that it is a copy or near-copy of.
        name: Of its known class, or the one that a review has given its cluster.
        source: `guessed`, or `confirmed` in a review.
    """

    fits_nothing: bool | None = None
    anchor: str | None = None
    copy_of: str | None = None
    name: str | None = None
    source: str = "guessed"


def assignments_of(
    ids: Sequence[str],
    choices: np.ndarray,
    confidences: np.ndarray,
    base_names: Sequence[str],
    anchors: Sequence[str | None] = (),
    fits_nothing: np.ndarray | None = None,
    cluster_names: dict[int, str] | None = None,
) -> list[Assignment]:
    """Make a row for each image. `choices` holds its base class, or Cb plus its cluster."""
    split = len(base_names)
    rows = []
    flags = [None] * len(ids) if fits_nothing is None else fits_nothing.tolist()
    columns = ids, choices.tolist(), confidences.tolist(), flags
    for name, choice, confidence, flag in zip(*columns, strict=True):
        cluster, known = (choice - split, None) if choice >= split else (None, base_names[choice])
        row = Assignment(name, cluster, known, 0.0 if flag else round(confidence, 4))
        rows.append(row)
        row.fits_nothing = flag
        if not flag:
            row.name = known if cluster is None else (cluster_names or {}).get(cluster)
        if cluster is not None and cluster < len(anchors):
            row.anchor = anchors[cluster]
    return rows


def write_assignments(path: Path, assignments: Iterable[Assignment]) -> None:
    flags = {True: 1, False: 0, None: None}
    rows = (
        (*each, flags[each.fits_nothing], each.anchor, each.copy_of, each.name, each.source)
        for each in assignments
    )
    write_csv(
        path, [*Assignment._fields, "fits_nothing", "anchor", "copy_of", "name", "source"], rows
    )


def read_assignments(path: Path) -> list[Assignment]:
    """Read back the first four columns of a run's `assignments.csv`."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return [
                Assignment(
                    as_typed(row["id"]),
                    None if row["known_class"] else int(row["cluster"]),
                    as_typed(row["known_class"]) or None,
                    float(row["confidence"]),
                )
                for row in csv.DictReader(file)
            ]
    except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
        raise InputError(f"{path} is not as the run wrote it. Restore it.") from error


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([as_text(cell) for cell in row] for row in (header, *rows))
    write_text(path, text.getvalue())


def write_prior(path: Path, numbers: np.ndarray, estimated: np.ndarray, true: np.ndarray) -> None:
    """Write prior.csv, for the clusters with these `numbers`. The priors pair up by rank."""
    header = ["cluster", "estimated", "true"] if len(true) else ["cluster", "estimated"]
    rows = zip_longest(numbers.tolist(), estimated[numbers], true[: len(numbers)], fillvalue=0.0)
    write_csv(path, header, ([row[0], *map(float, row[1 : len(header)])] for row in rows))
