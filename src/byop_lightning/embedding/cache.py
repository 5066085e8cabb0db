"""A file of features, each under the key of its image's content."""

import errno
import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import numpy as np
from filelock import FileLock

log = logging.getLogger(__name__)
Result = TypeVar("Result")
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class FeatureCache:
    """An SQLite file that several processes may share. A damaged one is started again."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def fill(self, keys: dict[int, str], features: np.ndarray) -> dict[int, str]:
        """Copy the cached rows into `features` [N, D], and return the `keys` of the other rows."""

        def read(database: sqlite3.Connection) -> dict[int, str]:
            missing = {}
            for row, key in keys.items():
                found = database.execute("SELECT value FROM features WHERE key = ?", (key,))
                (value,) = found.fetchone() or (None,)
                if isinstance(value, bytes) and len(value) == features[row].nbytes:
                    features[row] = np.frombuffer(value, np.float32)
                else:
                    missing[row] = key
            return missing

        return self._use(read)

    def add(self, features: dict[str, np.ndarray]) -> None:
        entries = [(key, feature.tobytes()) for key, feature in features.items()]
        statement = "INSERT OR REPLACE INTO features VALUES (?, ?)"
        self._use(lambda database: database.executemany(statement, entries))

    def _use(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        # SQLite's own lock would not keep others out while a damaged file is deleted.
        with FileLock(self.file.with_suffix(".open.lock")):
            try:
                return self._transaction(work)
            except sqlite3.DatabaseError:
                log.warning("The feature cache %s is damaged, so it is built again.", self.file)
                for suffix in (".sqlite", ".sqlite-journal"):
                    self.file.with_suffix(suffix).unlink(missing_ok=True)
                return self._transaction(work)

    def _transaction(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Raises `sqlite3.DatabaseError` for a damaged file, and `OSError` for other faults."""
        try:
            with closing(sqlite3.connect(self.file, timeout=600)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, value BLOB)"
                )
                return work(database)
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
                raise
            failure = OSError(errno.EIO, f"Cannot use the feature cache ({error})", str(self.file))
            failure.add_note("Free some space there, or choose another cache_dir.")
            raise failure from error
