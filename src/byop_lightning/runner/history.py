"""history.csv, which every run writes whatever its loggers."""

import contextlib
import logging
import time
import uuid
from pathlib import Path

from byop_lightning.io.tables.writing import write_csv
from byop_lightning.utils.history import Row

log = logging.getLogger(__name__)


class HistoryFile:
    """history.csv. It is written anew each time, because later stages add columns."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "history.csv"
        self._written_at = time.monotonic()

    def update(self, rows: list[Row]) -> None:
        if time.monotonic() - self._written_at > 10:
            # Windows refuses to replace a file that is open in a spreadsheet.
            with contextlib.suppress(PermissionError):
                _write(self._path, rows)
            self._written_at = time.monotonic()

    def conclude(self, rows: list[Row]) -> None:
        try:
            _write(self._path, rows)
        except PermissionError:
            spare = self._path.with_stem(f"history-{uuid.uuid4().hex[:6]}")
            _write(spare, rows)
            log.warning("%s is in use, so the whole history is in %s.", self._path, spare.name)


def _write(path: Path, rows: list[Row]) -> None:
    header = list(dict.fromkeys(key for row in rows for key in row))
    write_csv(path, header, ([row.get(key) for key in header] for row in rows))
