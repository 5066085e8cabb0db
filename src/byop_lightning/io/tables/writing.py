"""Writing a table as CSV, so that a spreadsheet runs none of its text."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from byop_lightning.utils.storage import write_text
from byop_lightning.utils.text import as_text


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]], delimiter: str = ","
) -> None:
    """Write `rows` below a `header`. None becomes an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(as_text, header))
    columns = map(_guarded, zip(*rows, strict=True))
    writer.writerows(zip(*columns, strict=True))
    write_text(path, text.getvalue())


def _guarded(cells: Sequence[Any]) -> Iterable[Any]:
    """Apply `as_text` to a column, unless its first letters show that no cell needs it."""
    firsts = {cell[:1] for cell in cells if isinstance(cell, str)}
    return cells if all(as_text(first) == first for first in firsts) else map(as_text, cells)
