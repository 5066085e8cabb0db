"""The CSV files of a run."""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.storage import write_text


class Assignment(NamedTuple):
    """Where one image went. Exactly one of `cluster` and `known_class` is not None."""

    id: str
    cluster: int | None
    known_class: str | None
    confidence: float


def assignments_of(
    ids: Sequence[str], choices: np.ndarray, confidences: np.ndarray, base_names: Sequence[str]
) -> list[Assignment]:
    """`choices` holds a base class, or Cb plus a cluster."""
    split = len(base_names)
    return [
        Assignment(name, choice - split, None, round(confidence, 4))
        if choice >= split
        else Assignment(name, None, base_names[choice], round(confidence, 4))
        for name, choice, confidence in zip(
            ids, choices.tolist(), confidences.tolist(), strict=True
        )
    ]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([_as_text(cell) for cell in row] for row in (header, *rows))
    write_text(path, text.getvalue())


def _as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def write_prior(path: Path, estimated: np.ndarray, true: np.ndarray) -> None:
    """Both priors are descending, and pair up by rank."""
    header = ["cluster", "estimated", *["true"] * bool(len(true))]
    rows = zip_longest(range(len(estimated)), estimated, true[: len(estimated)], fillvalue=0.0)
    write_csv(path, header, ([row[0], *map(float, row[1 : len(header)])] for row in rows))
