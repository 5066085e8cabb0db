"""Where each epoch's numbers go."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from byop_lightning.outputs.tables import write_csv

Row = dict[str, Any]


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
        self._path, self._written_at = folder / "history.csv", time.monotonic()
        yield

    def log(self, rows: list[Row]) -> None:
        if time.monotonic() - self._written_at > 10:
            self.conclude(rows, {})

    def conclude(self, rows: list[Row], scores: dict[str, float]) -> None:
        header = list(dict.fromkeys(key for row in rows for key in row))
        write_csv(self._path, header, ([row.get(key) for key in header] for row in rows))
        self._written_at = time.monotonic()
