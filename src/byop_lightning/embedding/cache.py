"""Files of features, each under the key of its image's content."""

import errno
import logging
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from filelock import FileLock

log = logging.getLogger(__name__)
Result = TypeVar("Result")
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_KEYS_PER_QUERY = 500


class FeatureCache:
    """An SQLite file for each share of the work. A rank writes its own, and reads them all.

    Several jobs may share a file. A damaged one is started again.
    """

    def __init__(self, folder: Path, name: str, share: str) -> None:
        self.file = folder / f"{name}.{share}.sqlite"
        self._pattern = f"{name}.*.sqlite"
        self._writing = threading.Lock()

    def fill(
        self, keys: dict[int, str], features: np.ndarray, only_own: bool = False
    ) -> dict[int, str]:
        """Copy the cached rows into `features` [N, D], and return the `keys` of the other rows."""
        for file in sorted(self.file.parent.glob(self._pattern), key=lambda x: x != self.file):
            if keys and (file == self.file or not only_own):
                try:
                    keys = _transaction(file, partial(_read, keys, features))
                except sqlite3.DatabaseError:
                    self._start_again(file)
        return keys

    def add(self, features: dict[str, np.ndarray]) -> None:
        entries = [(key, feature.tobytes()) for key, feature in features.items()]

        def write(database: sqlite3.Connection) -> None:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", entries)

        with self._writing:
            try:
                _transaction(self.file, write)
            except sqlite3.DatabaseError:
                self._start_again(self.file)
                _transaction(self.file, write)

    @staticmethod
    def _start_again(file: Path) -> None:
        with FileLock(file.with_suffix(".repair.lock")):
            with suppress(sqlite3.DatabaseError):  # Another process may have been first.
                if _transaction(file, lambda x: x.execute("PRAGMA quick_check").fetchone()) == (
                    "ok",
                ):
                    return
            log.warning("The feature cache %s is damaged, so it is built again.", file)
            for suffix in (".sqlite", ".sqlite-journal"):
                file.with_suffix(suffix).unlink(missing_ok=True)


def _read(
    keys: dict[int, str], features: np.ndarray, database: sqlite3.Connection
) -> dict[int, str]:
    missing = {}
    rows = list(keys)
    for start in range(0, len(rows), _KEYS_PER_QUERY):
        wanted = {row: keys[row] for row in rows[start : start + _KEYS_PER_QUERY]}
        query = f"SELECT key, value FROM features WHERE key IN ({','.join('?' * len(wanted))})"
        found = dict(database.execute(query, list(wanted.values())))
        for row, key in wanted.items():
            value = found.get(key)
            if isinstance(value, bytes) and len(value) == features[row].nbytes:
                features[row] = np.frombuffer(value, np.float32)
            else:
                missing[row] = key
    return missing


def _transaction(file: Path, work: Callable[[sqlite3.Connection], Result]) -> Result:
    """Raises `sqlite3.DatabaseError` for a damaged file, and `OSError` for other faults."""
    try:
        with closing(sqlite3.connect(file, timeout=600)) as database, database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, value BLOB)"
            )
            return work(database)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
            raise
        failure = OSError(errno.EIO, f"Cannot use the feature cache ({error})", str(file))
        failure.add_note("Free some space there, or choose another cache_dir.")
        raise failure from error
