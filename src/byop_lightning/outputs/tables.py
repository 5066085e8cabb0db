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

_FORMULA_STARTS = tuple("=+-@\t\r")


class Assignment(NamedTuple):
    """Where one image went. Exactly one of `cluster` and `known_class` is not None."""

    id: str
    cluster: int | None
    known_class: str | None
    confidence: float


def assignments_of(
    ids: Sequence[str], choices: np.ndarray, confidences: np.ndarray, base_names: Sequence[str]
) -> list[Assignment]:
    """Make a row for each image. `choices` holds its base class, or Cb plus its cluster."""
    split = len(base_names)
    return [
        Assignment(name, choice - split, None, round(confidence, 4))
        if choice >= split
        else Assignment(name, None, base_names[choice], round(confidence, 4))
        for name, choice, confidence in zip(
            ids, choices.tolist(), confidences.tolist(), strict=True
        )
    ]


def read_assignments(path: Path) -> list[Assignment]:
    """Read back the `assignments.csv` of a run."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return [
                Assignment(
                    _as_typed(row["id"]),
                    None if row["known_class"] else int(row["cluster"]),
                    _as_typed(row["known_class"]) or None,
                    float(row["confidence"]),
                )
                for row in csv.DictReader(file)
            ]
    except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
        raise InputError(f"{path} is not as the run wrote it. Restore it.") from error


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([_as_text(cell) for cell in row] for row in (header, *rows))
    write_text(path, text.getvalue())


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _as_typed(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


def write_prior(path: Path, estimated: np.ndarray, true: np.ndarray) -> None:
    """Write prior.csv. Both priors are descending, and pair up by rank."""
    header = ["cluster", "estimated", "true"] if len(true) else ["cluster", "estimated"]
    rows = zip_longest(range(len(estimated)), estimated, true[: len(estimated)], fillvalue=0.0)
    write_csv(path, header, ([row[0], *map(float, row[1 : len(header)])] for row in rows))
