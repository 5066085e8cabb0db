"""Where each epoch's numbers go."""

import contextlib
import logging
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from byop_lightning.io.tables.writing import write_csv
from byop_lightning.utils.history import Row

log = logging.getLogger(__name__)


class RunLog(Protocol):
    """What the `logger` group builds."""

    def open(
        self, config: dict[str, Any], folder: Path, group: str | None
    ) -> contextlib.AbstractContextManager[None]:
        """Spans the run. An exception means that the run has failed."""

    def log(self, rows: list[Row]) -> None:
        """Takes all rows so far, of which the last is new."""

    def conclude(self, rows: list[Row], scores: dict[str, float]) -> None:
        """Takes the whole history and the final scores."""


class HistoryFile:
    """history.csv. It is written anew each time, because later stages add columns."""

    @contextlib.contextmanager
    def open(self, config: dict[str, Any], folder: Path, group: str | None) -> Iterator[None]:
        self._path = folder / "history.csv"
        self._written_at = time.monotonic()
        yield

    def log(self, rows: list[Row]) -> None:
        if time.monotonic() - self._written_at > 10:
            # Windows refuses to replace a file that is open in a spreadsheet.
            with contextlib.suppress(PermissionError):
                _write(self._path, rows)
            self._written_at = time.monotonic()

    def conclude(self, rows: list[Row], scores: dict[str, float]) -> None:
        try:
            _write(self._path, rows)
        except PermissionError:
            spare = self._path.with_stem(f"history-{uuid.uuid4().hex[:6]}")
            _write(spare, rows)
            log.warning("%s is in use, so the whole history is in %s.", self._path, spare.name)


def _write(path: Path, rows: list[Row]) -> None:
    header = list(dict.fromkeys(key for row in rows for key in row))
    write_csv(path, header, ([row.get(key) for key in header] for row in rows))
