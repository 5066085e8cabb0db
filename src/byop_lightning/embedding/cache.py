"""Files of features, each under the key of its image's content."""

import errno
import logging
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from filelock import FileLock
from numpy.lib.recfunctions import unstructured_to_structured

from byop_lightning.embedding.extraction import POOLED

log = logging.getLogger(__name__)
Result = TypeVar("Result")
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_KEYS_PER_QUERY = 500


class Entries:
    """How the outputs of a pass lie in a cache's entry, and which of them are read back.

    An entry has them in the order of the pass. One from a longer pass serves a shorter one too.

    Args:
        widths: The length of each output that the pass gives, in its order.
        wanted: The outputs to read. They are put side by side.
    """

    def __init__(self, widths: dict[str, int], wanted: Sequence[str]) -> None:
        self.widths = widths
        self.wanted = wanted
        # The inner outputs are at unit length, where half precision is enough.
        fields = [(x, np.float32 if x == POOLED else np.float16, (n,)) for x, n in widths.items()]
        self.dtype = np.dtype(fields)

    @property
    def width(self) -> int:
        return sum(self.widths[name] for name in self.wanted)

    def pack(self, outputs: np.ndarray) -> bytes:
        """Make the entry for one image's `outputs`, which lie side by side."""
        return unstructured_to_structured(outputs, self.dtype).tobytes()

    def unpack(self, entry: object) -> np.ndarray | None:
        """Return the wanted outputs, or None if the `entry` lacks them."""
        if not isinstance(entry, bytes) or len(entry) < self.dtype.itemsize:
            return None
        (record,) = np.frombuffer(entry, self.dtype, count=1)
        return np.concatenate([record[name] for name in self.wanted])


class FeatureCache:
    """An SQLite file for each share of the work. A rank writes its own, and reads them all.

    Several jobs may share a file. A damaged one is started again.
    """

    def __init__(self, folder: Path, name: str, share: str) -> None:
        self.file = folder / f"{name}.{share}.sqlite"
        self._pattern = f"{name}.*.sqlite"
        self._writing = threading.Lock()

    def fill(
        self, keys: dict[int, str], features: np.ndarray, entries: Entries, only_own: bool = False
    ) -> dict[int, str]:
        """Copy the cached rows into `features` [N, D], and return the `keys` of the other rows."""
        for file in sorted(self.file.parent.glob(self._pattern), key=lambda x: x != self.file):
            if keys and (file == self.file or not only_own):
                try:
                    keys = _transaction(file, partial(_read, keys, features, entries))
                except sqlite3.DatabaseError:
                    self._start_again(file)
        return keys

    def add(self, entries: dict[str, bytes]) -> None:
        def write(database: sqlite3.Connection) -> None:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", entries.items())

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
    keys: dict[int, str], features: np.ndarray, entries: Entries, database: sqlite3.Connection
) -> dict[int, str]:
    missing = {}
    rows = list(keys)
    for start in range(0, len(rows), _KEYS_PER_QUERY):
        wanted = {row: keys[row] for row in rows[start : start + _KEYS_PER_QUERY]}
        query = f"SELECT key, value FROM features WHERE key IN ({','.join('?' * len(wanted))})"
        found = dict(database.execute(query, list(wanted.values())))
        for row, key in wanted.items():
            feature = entries.unpack(found.get(key))
            if feature is None:
                missing[row] = key
            else:
                features[row] = feature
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
