"""project.sqlite with its backup, and the write-once arrays beside them."""

import json
import logging
import sqlite3
import threading
import uuid
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ownership import DATABASE
from byop_lightning.utils.storage import replacing

log = logging.getLogger(__name__)

FORMAT_VERSION = 4
APPLICATION_ID = 0x42594F50

Statement = tuple[str, Sequence[Any]]
Blob = np.ndarray | dict[str, np.ndarray]

_SCHEMA = f"""
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE actions (
        id INTEGER PRIMARY KEY, parent INTEGER, revision TEXT NOT NULL, summary TEXT NOT NULL,
        time TEXT NOT NULL, changes TEXT NOT NULL
    );
    CREATE TABLE images (
        action INTEGER PRIMARY KEY, first_number INTEGER NOT NULL, size INTEGER NOT NULL,
        catalog BLOB NOT NULL
    );
    CREATE TABLE guesses (
        action INTEGER PRIMARY KEY, learner INTEGER NOT NULL, base INTEGER, packed BLOB NOT NULL
    );
    CREATE INDEX guesses_without_arrays ON guesses (action, learner, base);
    CREATE TABLE blobs (action INTEGER, kind TEXT, name TEXT NOT NULL, PRIMARY KEY (action, kind));
    CREATE TABLE asked (key TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE sides (key TEXT PRIMARY KEY, side TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE paths (number INTEGER PRIMARY KEY, path TEXT NOT NULL);
"""
_STAMP = "SELECT value FROM facts WHERE name = 'stamp'"


def set_fact(name: str, value: Any) -> Statement:
    return "REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)]


class Database:
    """The files in the folder `byop-project` of a `run`.

    Args:
        is_saved: If False, the database is a new one in memory, until `save` writes it.
    """

    def __init__(self, run: Path, is_saved: bool) -> None:
        self.path = run / DATABASE
        self.backup = self.path.with_name("backup.sqlite")
        self.blob_folder = self.path.with_name("blobs")
        self._lock = threading.RLock()
        self._unsaved_blobs: dict[str, Callable[[], Blob]] = {}
        self._memory = None
        if not is_saved:
            self._memory = sqlite3.connect(":memory:", check_same_thread=False)
            self._memory.executescript(_SCHEMA)

    @property
    def is_saved(self) -> bool:
        return self._memory is None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Read or write as one step. Nothing is kept if the block fails."""
        if self._memory:
            with self._lock, self._memory:
                yield self._memory
            return
        require(self.path.is_file(), f"{self.path} is gone. Open the project again to restore it.")
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as connection, connection:
                connection.execute("BEGIN")
                yield connection
        # The disk is full or read-only, or another process holds the file.
        except sqlite3.OperationalError as error:
            raise InputError(f"Cannot use {self.path}: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise self.damaged() from error

    def query(self, sql: str, *values: Any) -> list[Any]:
        with self.transaction() as connection:
            return connection.execute(sql, values).fetchall()

    def damaged(self) -> InputError:
        return InputError(
            f"{self.path} is damaged, or is no project's file. Move it away and open the project "
            f"again, which restores it from {self.backup.name}."
        )

    def check_format(self) -> None:
        """Restore a database that is gone, and refuse one that this release cannot read."""
        if not self.path.exists():
            log.warning("%s is gone, and is restored from %s.", self.path, self.backup.name)
            self._copy(self.backup, to=self.path)
        ((owner,),) = self.query("PRAGMA application_id")
        ((version,),) = self.query("PRAGMA user_version")
        if owner != APPLICATION_ID:
            raise self.damaged()
        require(
            version <= FORMAT_VERSION,
            f"{self.path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade byop-lightning.",
        )

    def commit(self, statements: Sequence[Statement]) -> None:
        """Run the `statements` as one transaction, and then on the backup."""
        statements = [*statements, set_fact("stamp", uuid.uuid4().hex)]
        with self.transaction() as connection:
            # Take the write lock before reading.
            connection.execute("UPDATE facts SET value = value WHERE 0")
            stamp = connection.execute(_STAMP).fetchall()
            for statement in statements:
                connection.execute(*statement)
        if self.is_saved:
            self._back_up(stamp, statements)

    def _back_up(self, stamp: list[Any], statements: Sequence[Statement] = ()) -> None:
        """Run `statements` on a backup that has this `stamp`, and replace any other with a copy."""
        try:
            with closing(sqlite3.connect(self.backup, timeout=60)) as backup, backup:
                backup.execute("BEGIN IMMEDIATE")
                if backup.execute(_STAMP).fetchall() == stamp:
                    for statement in statements:
                        backup.execute(*statement)
                    return
        except sqlite3.DatabaseError:
            log.debug("%s cannot be brought up to date, and is made afresh.", self.backup)
        try:
            self._copy(self.path, to=self.backup)
        except InputError as error:
            log.warning("The project is saved, but its backup is out of date. %s", error)

    def _copy(self, source: Path | sqlite3.Connection, to: Path) -> None:
        try:
            with replacing(to) as draft, closing(sqlite3.connect(draft)) as copy:
                copy.execute("PRAGMA journal_mode = OFF")
                if isinstance(source, Path):
                    with closing(sqlite3.connect(source, timeout=60)) as original:
                        original.backup(copy)
                else:
                    source.backup(copy)
                # SQLite would roll the new file back by the journal of an earlier one.
                Path(f"{to}-journal").unlink(missing_ok=True)
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"Cannot write {to}: {error}.") from error

    def save(self) -> None:
        """Write an in-memory database to the disk. The blobs come first, and the file last."""
        assert self._memory
        for name in self._blob_names():
            self._write_blob(name, self._unsaved_blobs[name]())
        self._copy(self._memory, to=self.path)
        self._memory = None
        self._unsaved_blobs = {}
        self._copy(self.path, to=self.backup)

    def copied_to(self, run: Path) -> "Database":
        """Return a copy in memory, which `save` will put into the folder `run`."""
        copy = Database(run, is_saved=False)
        assert copy._memory
        with self.transaction() as connection:
            connection.backup(copy._memory)
        copy._unsaved_blobs = {name: partial(self.read_blob, name) for name in self._blob_names()}
        return copy

    def sweep(self) -> None:
        """Delete the arrays that nothing refers to. No other process may be adding any."""
        names = self._blob_names()
        for file in self.blob_folder.glob(f"{'[0-9a-f]' * 32}.np[yz]"):
            if file.name not in names:
                with suppress(OSError):  # Windows keeps a file that is mapped.
                    file.unlink()

    def update_backup(self) -> None:
        """Make the backup again if it is gone, or if a killed process has left it behind."""
        self._back_up(self.query(_STAMP))

    def add_blob(self, suffix: str, make: Callable[[], Blob]) -> str:
        """Store arrays under a new name, before the commit that refers to them."""
        name = f"{uuid.uuid4().hex}{suffix}"
        if self.is_saved:
            self._write_blob(name, make())
        else:
            self._unsaved_blobs[name] = make
        return name

    def read_blob(self, name: str) -> Any:
        if not self.is_saved:
            return self._unsaved_blobs[name]()
        return read_arrays(self.blob_folder / Path(name).name)

    def _blob_names(self) -> set[str]:
        return {name for (name,) in self.query("SELECT name FROM blobs")}

    def _write_blob(self, name: str, blob: Blob) -> None:
        with replacing(self.blob_folder / name) as draft:
            if isinstance(blob, dict):
                np.savez(draft, **blob)  # type: ignore[arg-type]
            else:
                np.save(draft, blob)


def read_arrays(file: Path) -> Any:
    """Map the array of a `.npy` file, or read those of a `.npz` file by their names."""
    try:
        if file.suffix == ".npy":
            return np.load(file, mmap_mode="r")
        with file.open("rb") as stream:
            return dict(np.load(stream))
    except (ValueError, LookupError, EOFError, OSError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{file} is missing or damaged. Restore it, or copy the run's whole folder."
        ) from error
