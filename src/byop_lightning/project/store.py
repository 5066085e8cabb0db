"""review.sqlite: every action on a project, and the latest guesses."""

import io
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from byop_lightning.project.state import Change
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import replacing

FORMAT_VERSION = 2
APPLICATION_ID = 0x42594F50
DONE = "done"
UNDONE = "undone"
DROPPED = "dropped"
"""An undone action is dropped once another takes its place. It stays in the file."""

_SCHEMA = f"""
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE actions (
        id INTEGER PRIMARY KEY, status TEXT NOT NULL, summary TEXT NOT NULL, change TEXT NOT NULL,
        time TEXT NOT NULL
    );
    CREATE TABLE derived (name TEXT PRIMARY KEY, arrays BLOB NOT NULL);
"""


class Action(NamedTuple):
    """One step of a project's history. The first is its start, and cannot be undone."""

    id: int
    status: str
    summary: str
    change: Change
    time: str


class Store:
    """The database. Each call is one transaction, which is on the disk when it returns."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, actions: Sequence[Action]) -> None:
        """Make the file afresh, with these `actions`."""
        with replacing(self.path) as draft, closing(sqlite3.connect(draft)) as database, database:
            database.executescript(_SCHEMA)
            for action in actions:
                _insert(database, action)

    def actions(self) -> list[Action]:
        with self.transaction() as database:
            rows = database.execute("SELECT * FROM actions ORDER BY id").fetchall()
        return [
            Action(number, status, summary, json.loads(change), time)
            for number, status, summary, change, time in rows
        ]

    def statuses(self) -> list[str]:
        """Return each action's status, which is enough to tell whether anyone has acted."""
        with self.transaction() as database:
            return [row[0] for row in database.execute("SELECT status FROM actions ORDER BY id")]

    def add(self, action: Action) -> None:
        with self.transaction() as database:
            database.execute("UPDATE actions SET status = ? WHERE status = ?", [DROPPED, UNDONE])
            _insert(database, action)

    def set_status(self, action: Action) -> None:
        with self.transaction() as database:
            query = "UPDATE actions SET status = ? WHERE id = ?"
            database.execute(query, [action.status, action.id])

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        """Keep `arrays` that took long to work out."""
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)  # type: ignore[arg-type]
        with self.transaction() as database:
            database.execute("REPLACE INTO derived VALUES (?, ?)", [name, buffer.getvalue()])

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        """Return the arrays that were saved, or None if they have to be worked out again."""
        with self.transaction() as database:
            row = database.execute("SELECT arrays FROM derived WHERE name = ?", [name]).fetchone()
        try:
            return dict(np.load(io.BytesIO(row[0]))) if row else None
        except Exception:  # A flipped bit in a zip file can raise nearly anything.
            return None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        require(self.path.is_file(), f"{self.path} is gone. Restore it, or open the project again.")
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                owner = database.execute("PRAGMA application_id").fetchone()[0]
                version = database.execute("PRAGMA user_version").fetchone()[0]
                require(owner == APPLICATION_ID, f"{self.path} is no review's file. Move it away.")
                require(
                    version <= FORMAT_VERSION,
                    f"{self.path} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade byop-lightning.",
                )
                yield database
        except sqlite3.Error as error:
            raise InputError(f"Cannot use {self.path}: {error}.") from error


def _insert(database: sqlite3.Connection, action: Action) -> None:
    summary = action.summary.encode(errors="replace").decode()
    values = [action.id, action.status, summary, json.dumps(action.change), action.time]
    database.execute("INSERT INTO actions VALUES (?, ?, ?, ?, ?)", values)
