"""`Store`: reading and changing what a project keeps. One change is one transaction.

Actions, with their images and guesses, are only ever added. The questions that were asked, the
sides of a split, the places of files and the snapshots are facts about the outside world, which
undo leaves alone.

Axes: N images, D features.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.project.store.actions import (
    Action,
    AddImages,
    Change,
    ChooseFeatures,
    EditImages,
    History,
)
from byop_lightning.project.store.catalog import Catalog
from byop_lightning.project.store.database import Database, Statement, set_fact
from byop_lightning.project.store.guesses import LEARNER_VERSION, Guesses
from byop_lightning.project.store.settings import Notes, Settings
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import digest

MAX_CHAIN = 8
"""Guesses are stored whole after this many differences, which bounds the time to read them."""
Arrays = dict[str, np.ndarray]


@dataclass(kw_only=True)
class Fit:
    """What an action brings that adds images, or gives all of them new features.

    Attributes:
        images: The new images, if there are any.
        read_features: Gives the features of the new images or else of all, [N, D].
        index: The `arrays` of a `NeighborIndex` of all images, if one has been built.
    """

    images: Catalog | None
    read_features: Callable[[], np.ndarray]
    index: Arrays | None


class Guessed(NamedTuple):
    """What is known of some stored guesses without reading them."""

    learner: int
    base: int | None
    """The action whose guesses these are stored as a difference to."""


class Store:
    """A project's database, as it was at the last `sync`.

    Args:
        pinned: The action to take for the head, whatever has followed it.

    Attributes:
        history: Every action, and which of them count.
        guessed: The actions that have guesses, by their ids.
    """

    history: History

    def __init__(self, database: Database, pinned: int | None = None) -> None:
        self.database = database
        self.pinned = pinned
        self.run = database.path.parents[1]
        self.guessed: dict[int, Guessed] = {}
        self._facts: dict[str, Any] = {}
        self._actions: dict[int, Action] = {}
        self._catalog = lru_cache(maxsize=2)(self._read_catalog)
        self.guesses = lru_cache(maxsize=4)(self._read_guesses)
        self.sync()

    # Reading

    def sync(self) -> None:
        """Take in what has been committed since, by this process or by another."""
        last = self._actions.get(len(self._actions))
        with self.database.transaction() as connection:
            rows = connection.execute("SELECT name, value FROM facts").fetchall()
            facts = {name: json.loads(value) for name, value in rows}
            if facts.get("stamp") == self._facts.get("stamp"):
                return
            query = "SELECT * FROM actions WHERE id >= ? ORDER BY id"
            rows = connection.execute(query, [len(self._actions)]).fetchall()
            guessed = connection.execute("SELECT action, learner, base FROM guesses").fetchall()
        require(
            last is None or (rows and rows[0][2] == last.revision),
            f"Another run, or an older copy, has replaced the one in {self.run}. Open it again.",
        )
        try:
            self._actions = self._actions | {row[0]: _action_of(*row) for row in rows}
            head, tip = (self.pinned or facts[name] for name in ("head", "tip"))
            self.history = History(self._actions, head, tip)
        except (ValueError, LookupError, TypeError) as error:
            raise self.database.damaged() from error
        self.guessed = {action: Guessed(learner, base) for action, learner, base in guessed}
        self._facts = facts

    @property
    def settings(self) -> Settings:
        """The settings at the start, with the place where the model was last found."""
        return Settings.of_json(self._facts["settings"])

    @property
    def notes(self) -> Notes:
        return Notes(**self._facts["notes"])

    @property
    def folders(self) -> list[Path]:
        """The places where the project lies or has lain, the latest first."""
        return list(dict.fromkeys([self.run, *map(Path, self._facts.get("folders", []))]))

    @property
    def written(self) -> Action | None:
        """The action that the tables in the run's folder show, once they have been written."""
        return self._actions.get(self._facts.get("written", 0))

    @property
    def snapshots(self) -> dict[str, int]:
        """The action that each snapshot holds, by its name."""
        return self._facts.get("snapshots", {})

    @property
    def next_number(self) -> int:
        """The first number that no image has ever had."""
        return self.database.query("SELECT max(first_number + size) FROM images")[0][0] or 0

    def catalog(self, line: Sequence[Action]) -> Catalog:
        """Return the images after the actions of a `line`."""
        return self._catalog(tuple(x.id for x in line if x.has(AddImages | EditImages)))

    def _read_catalog(self, action_ids: tuple[int, ...]) -> Catalog:
        catalog = self._read_images(action_ids[0])
        for action_id in action_ids[1:]:
            for change in self._actions[action_id].changes:
                if isinstance(change, EditImages):
                    change.edit(catalog)
                elif isinstance(change, AddImages):
                    catalog.extend(self._read_images(action_id))
        return catalog

    def _read_images(self, action_id: int) -> Catalog:
        query = "SELECT first_number, catalog FROM images WHERE action = ?"
        ((first_number, packed),) = self.database.query(query, action_id)
        try:
            record = json.loads(zlib.decompress(packed))
        except zlib.error as error:
            raise self.database.damaged() from error
        return Catalog.of_json(record, first_number)

    def _read_guesses(self, action_id: int) -> Guesses:
        query = "SELECT packed FROM guesses WHERE action = ?"
        with self.database.transaction() as connection:
            chain = [connection.execute(query, [x]).fetchone()[0] for x in self._chain(action_id)]
        try:
            return Guesses.unpacked(chain[::-1])
        except zlib.error as error:
            raise self.database.damaged() from error

    def _chain(self, action_id: int | None) -> list[int]:
        """List an action, and then those whose guesses its own are based on."""
        return [] if action_id is None else [action_id, *self._chain(self.guessed[action_id].base)]

    def features(self, line: Sequence[Action]) -> Iterable[np.ndarray]:
        """Yield the parts of the features after the actions of a `line`, in float16."""
        chosen = max((x.id for x in line if x.has(ChooseFeatures)), default=0)
        names = self._blobs("features")
        for action in line:
            if action.id >= chosen and action.id in names:
                yield self.database.read_blob(names[action.id])

    def index(self, action_id: int) -> Arrays | None:
        """Return the index of a fit, unless it has to be built again."""
        with suppress(KeyError, InputError):
            return self.database.read_blob(self._blobs("index")[action_id])
        return None

    def chances(self, action_id: int) -> Arrays:
        """Return what the estimated counts of a snapshot rest on."""
        return self.database.read_blob(self._blobs("chances")[action_id])

    def _blobs(self, kind: str) -> dict[int, str]:
        return dict(self.database.query("SELECT action, name FROM blobs WHERE kind = ?", kind))

    def asked(self) -> set[str]:
        """Return the keys of the images that have ever been suggested as questions."""
        return {key for (key,) in self.database.query("SELECT key FROM asked")}

    def sides(self) -> dict[str, str]:
        """Return whether an export has put an image into `train` or into `val`, by its key."""
        return dict(self.database.query("SELECT key, side FROM sides"))

    def found_paths(self) -> dict[int, str]:
        """Return where images were found after they had moved, by their numbers."""
        rows = self.database.query("SELECT number, path FROM paths")
        return {number: json.loads(path) for number, path in rows}

    # Changing

    def next_action(self, summary: str, changes: Sequence[Change], *contents: Any) -> Action:
        """Make the action that would follow the head. `contents` also go into its revision."""
        parent = self.history.head if self._actions else None
        revision = digest(parent and parent.revision, _json_of(changes), *contents)
        return Action(
            id=len(self._actions) + 1,
            parent=parent and parent.id,
            # The letter keeps a spreadsheet from reading a revision as a number.
            revision=f"r{revision[:12]}",
            summary=summary.encode(errors="replace").decode(),
            time=datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S"),
            changes=changes,
        )

    def add(
        self,
        action: Action,
        *,
        guesses: Guesses | None = None,
        fit: Fit | None = None,
        also: Sequence[Statement] = (),
    ) -> None:
        """Commit an action that `next_action` has made, with its guesses and its images."""
        values = [*action[:-1], _json_of(action.changes)]
        statements = [("INSERT INTO actions VALUES (?, ?, ?, ?, ?, ?)", values), *also]
        statements += [set_fact("head", action.id), set_fact("tip", action.id)]
        if guesses:
            statements.append(self._insert_guesses(action, guesses, LEARNER_VERSION))
        if self._actions:  # The undone actions can no longer be redone, and so need no arrays.
            held = (self.history.line_to(self._actions[x]) for x in self.snapshots.values())
            unused = {x.id for x in self.history.undone} - {x.id for line in held for x in line}
            statements += [
                ("DELETE FROM blobs WHERE action = ?", [each]) for each in sorted(unused)
            ]
        if fit:
            statements += self._insert_fit(action.id, fit)
        self.commit(statements)

    def _insert_fit(self, action_id: int, fit: Fit) -> list[Statement]:
        insert = "INSERT INTO blobs VALUES (?, ?, ?)"
        name = self.database.add_blob(".npy", lambda: np.asarray(fit.read_features(), np.float16))
        statements: list[Statement] = [(insert, [action_id, "features", name])]
        if fit.images is not None:
            images = fit.images
            packed = zlib.compress(json.dumps(images.as_json()).encode())
            values = [action_id, self.next_number, len(images), packed]
            statements.append(("INSERT INTO images VALUES (?, ?, ?, ?)", values))
        if fit.index:
            # An index is as large as many small batches. All but the first can be built again.
            name = self.database.add_blob(".npz", fit.index.copy)
            statements.append(("DELETE FROM blobs WHERE kind = 'index' AND action > 1", []))
            statements.append((insert, [action_id, "index", name]))
        return statements

    def add_snapshot(self, name: str, chances: Arrays) -> None:
        """Name the head. Its `chances` are stored, as another processor would round them anew."""
        head = self.history.head.id
        statements = [set_fact("snapshots", self.snapshots | {name: head})]
        if head not in self._blobs("chances"):
            blob = self.database.add_blob(".npz", chances.copy)
            statements.append(("INSERT INTO blobs VALUES (?, ?, ?)", [head, "chances", blob]))
        self.commit(statements)

    def add_guesses(self, action: Action, guesses: Guesses, learner: int = LEARNER_VERSION) -> None:
        """Store the guesses after an earlier `action`, unless it has some already."""
        self.commit([self._insert_guesses(action, guesses, learner)])
        if learner != LEARNER_VERSION:
            self.guesses.cache_clear()

    def _insert_guesses(self, action: Action, guesses: Guesses, learner: int) -> Statement:
        base = action.parent
        while base is not None and base not in self.guessed:
            base = self._actions[base].parent
        if len(self._chain(base)) >= MAX_CHAIN:
            base = None
        packed = guesses.packed(None if base is None else self.guesses(base))
        # Another process may have stored the same meanwhile. Only the importer replaces any.
        conflict = "IGNORE" if learner == LEARNER_VERSION else "REPLACE"
        query = f"INSERT OR {conflict} INTO guesses VALUES (?, ?, ?, ?)"
        return query, [action.id, learner, base, packed]

    def commit(self, statements: Sequence[Statement]) -> None:
        folders = [str(folder) for folder in self.folders]
        self.database.commit([set_fact("folders", folders), *statements])
        self.sync()


def describe(settings: Settings, notes: Notes) -> list[Statement]:
    return [set_fact("settings", asdict(settings)), set_fact("notes", asdict(notes))]


def note_asked(keys: Iterable[str]) -> list[Statement]:
    return [("INSERT OR IGNORE INTO asked VALUES (?)", [key]) for key in keys]


def note_sides(sides: Mapping[str, str], replaces: bool = False) -> list[Statement]:
    forgetting: list[Statement] = [("DELETE FROM sides", [])] if replaces else []
    return forgetting + [("INSERT OR IGNORE INTO sides VALUES (?, ?)", x) for x in sides.items()]


def note_paths(paths: Mapping[int, str]) -> list[Statement]:
    # JSON also holds the name of a file that is not UTF-8.
    return [("REPLACE INTO paths VALUES (?, ?)", [x, json.dumps(paths[x])]) for x in paths]


def _json_of(changes: Sequence[Change]) -> str:
    return json.dumps([[type(change).__name__, vars(change)] for change in changes])


def _action_of(*row: Any) -> Action:
    changes = [Change.KINDS[kind](**fields) for kind, fields in json.loads(row[-1])]
    return Action(*row[:-1], changes)  # type: ignore[call-arg]
