"""review.sqlite: the images of a run, every action on them, and the latest guesses."""

import io
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

import numpy as np

from byop_lightning.project.collection import Collection
from byop_lightning.project.state import Change
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import replacing

FORMAT_VERSION = 1
APPLICATION_ID = 0x42594F50
DONE = "done"
UNDONE = "undone"
DROPPED = "dropped"
"""An undone action is dropped once another takes its place. It stays in the file."""
_COLUMNS = [each.name for each in fields(Collection)]
_SCHEMA = f"""
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE images (columns TEXT NOT NULL);
    CREATE TABLE actions (
        id INTEGER PRIMARY KEY, status TEXT NOT NULL, summary TEXT NOT NULL, change TEXT NOT NULL,
        time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
    );
    CREATE TABLE derived (name TEXT PRIMARY KEY, arrays BLOB NOT NULL);
"""


class Action(NamedTuple):
    """The first one is the state in which a review starts, and cannot be undone."""

    id: int
    status: str
    summary: str
    change: Change


class Store:
    """Each call is one transaction, which is on the disk when it returns."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self, collection: Collection, start: Change) -> None:
        columns = {name: np.array(getattr(collection, name), object).tolist() for name in _COLUMNS}
        with replacing(self.path) as draft, closing(sqlite3.connect(draft)) as database, database:
            database.executescript(_SCHEMA)
            database.execute("INSERT INTO images VALUES (?)", [json.dumps(columns)])
            _insert(database, "Start", start)

    def collection(self) -> Collection:
        with self._transaction() as database:
            columns = json.loads(database.execute("SELECT columns FROM images").fetchone()[0])
        ids, keys, *others = (columns[name] for name in _COLUMNS)
        return Collection(ids, keys, *map(np.array, others))

    def actions(self) -> list[Action]:
        with self._transaction() as database:
            rows = database.execute("SELECT id, status, summary, change FROM actions ORDER BY id")
            return [Action(id, status, summary, json.loads(c)) for id, status, summary, c in rows]

    def add(self, summary: str, change: Change) -> Action:
        with self._transaction() as database:
            database.execute("UPDATE actions SET status = ? WHERE status = ?", [DROPPED, UNDONE])
            return Action(_insert(database, summary, change), DONE, summary, change)

    def set_status(self, action: Action, status: str) -> None:
        with self._transaction() as database:
            database.execute("UPDATE actions SET status = ? WHERE id = ?", [status, action.id])

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        """Keep `arrays` that took long to work out."""
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)  # type: ignore[arg-type]
        with self._transaction() as database:
            database.execute("REPLACE INTO derived VALUES (?, ?)", [name, buffer.getvalue()])

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        with self._transaction() as database:
            row = database.execute("SELECT arrays FROM derived WHERE name = ?", [name]).fetchone()
        return dict(np.load(io.BytesIO(row[0]))) if row else None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        uri = f"{self.path.as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(uri, uri=True, timeout=60)) as database, database:
                owner, version = (
                    database.execute(f"PRAGMA {name}").fetchone()[0]
                    for name in ("application_id", "user_version")
                )
                require(owner == APPLICATION_ID, f"{self.path} is no review's file. Move it away.")
                require(
                    version <= FORMAT_VERSION,
                    f"{self.path} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade byop-lightning.",
                )
                yield database
        except sqlite3.Error as error:
            raise InputError(f"Cannot use {self.path}: {error}.") from error


def _insert(database: sqlite3.Connection, summary: str, change: Change) -> int:
    values = DONE, summary.encode(errors="replace").decode(), json.dumps(change)
    query = "INSERT INTO actions (status, summary, change) VALUES (?, ?, ?)"
    return database.execute(query, values).lastrowid or 0
