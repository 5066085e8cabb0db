"""The one importer of projects that are not in today's format. It leaves their files as they are.

Project formats 1 to 3 are a `project.json` with two NumPy files for each batch. Before them, and on
a benchmark to this day, a run has only its checkpoint. Actions lay in `review.sqlite`, with the
guesses after the last of them. Those become the guesses at the head, as another learner's.
"""

import csv
import io
import itertools
import json
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.embedding.extraction import Extraction
from byop_lightning.io.own_columns import REVISION, OwnColumns
from byop_lightning.project.answers.steps import Draft
from byop_lightning.project.batches.first import Start, create_store
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.labels import Labels
from byop_lightning.project.store import actions as kinds
from byop_lightning.project.store.catalog import Catalog, seen_from
from byop_lightning.project.store.database import APPLICATION_ID, read_arrays, set_fact
from byop_lightning.project.store.guesses import Guesses
from byop_lightning.project.store.settings import Notes, Settings
from byop_lightning.project.store.state import JUNK, Sample
from byop_lightning.project.store.store import Fit, Store, note_sides
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ownership import DATABASE, PROJECT, REVIEW

log = logging.getLogger(__name__)

EARLIER_LEARNER = 0
TABLE_CONFIDENCE = 0.7
"""The confidence in a guess whose table no longer says what it was."""
Arrays = dict[str, np.ndarray]


class OldAction(NamedTuple):
    id: int
    status: str
    """`done`, `undone`, or `dropped` for an undone action whose place another has taken."""
    summary: str
    change: dict[str, Any]
    time: str


@dataclass(kw_only=True)
class OldProject:
    """What was stored beside the actions.

    Attributes:
        fits: The first guesses and the arrays of each batch, and of each choice of features.
        changes: The change that brought each of them in, if that was stored with it.
        folder: Where the project lay when it was saved.
    """

    fits: list[Start]
    settings: Settings
    notes: Notes
    changes: list[dict[str, Any]] = field(default_factory=list)
    sides: dict[str, str] = field(default_factory=dict)
    folder: str | None = None


def import_project(folder: RunFolder, trust: str | None) -> Store:
    """Read the project of a finished run that has no database, into a store in memory."""
    table = folder.path / "dataset.csv"
    review = _Review(folder.path / REVIEW)
    # Once there has been a database, the older files lack all that was done since.
    has_older_files = (folder.path / PROJECT).exists() or review.path.exists()
    require(not (has_older_files and REVISION in _rows_in(table, 1)[0]), _missing(folder))
    file = folder.path / PROJECT / "project.json"
    old = _in_json(file) if file.exists() else _in_checkpoint(folder, review, trust)
    actions = review.actions()
    if not actions and table.is_file():
        actions = _actions_of_batches(old, num_images=len(_rows_in(table)) - 1)
    store, new_ids = _replay(folder.path, old, actions, review)

    head = store.history.head
    refit = review.refit()
    refit_at = new_ids.get(int(refit["action_id"])) if refit else None
    if refit and refit_at in [each.id for each in store.history.done]:
        _attach(store, refit_at, refit)
    elif table.is_file() and (head.id > 1 or not review.path.exists()):
        _take_table(store, table, has_lost_actions=not review.path.exists())
    store.commit([set_fact("written", store.history.head.id)])
    return store


def _missing(folder: RunFolder) -> str:
    return (
        f"{folder.path / DATABASE} is missing, and so is its backup. Restore either, or copy the "
        "run's whole folder. Failing that, start a new run with dataset.csv as data=table, which "
        "keeps the given and confirmed labels."
    )


def _rows_in(table: Path, count: int | None = None) -> list[list[str]]:
    """Return the first `count` rows of a table that we wrote, or one empty row without a table."""
    if not table.is_file():
        return [[]]
    with table.open(encoding="utf-8", errors="replace", newline="") as file:
        return list(itertools.islice(csv.reader(file), count)) or [[]]


# The actions


class _Review:
    """A `review.sqlite` of format 1 or 2, which need not exist."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.other_images = f"{path} is about other images. Restore the run's, or move it away."

    def query(self, sql: str) -> list[Any]:
        if not self.path.exists():
            return []
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as database:
                owner = database.execute("PRAGMA application_id").fetchone()[0]
                require(owner == APPLICATION_ID, f"{self.path} is no review's file. Move it away.")
                return database.execute(sql).fetchall()
        except sqlite3.Error as error:
            raise InputError(f"Cannot use {self.path}: {error}.") from error

    def actions(self) -> list[OldAction]:
        rows = self.query("SELECT id, status, summary, change, time FROM actions ORDER BY id")
        return [OldAction(*row[:3], json.loads(row[3]), row[4]) for row in rows]  # type: ignore[call-arg]

    def refit(self) -> Arrays | None:
        """Return the last guesses, unless they are missing or damaged."""
        stored = dict(self.query("SELECT * FROM derived WHERE name IN ('refit', 'guessed')"))
        with suppress(Exception):  # A flipped bit in a zip file can raise nearly anything.
            arrays = dict(np.load(io.BytesIO(stored.get("refit") or stored["guessed"])))
            arrays["action_id"] = arrays.get("action_id", arrays.get("serial"))
            return arrays
        return None


def _actions_of_batches(old: OldProject, num_images: int) -> list[OldAction]:
    """Stand in for a review that is gone. A batch that the table lacks had been undone."""
    actions = []
    count = 0
    for number, (start, change) in enumerate(zip(old.fits, old.changes, strict=False), start=1):
        count += len(start.fit.images or [])
        summary = f"Add batch {change['batch']}" if "batch" in change else "Choose the features"
        status = "done" if count <= num_images or number == 1 else "undone"
        actions.append(OldAction(number, status, summary, change, time=""))
    return actions


def _replay(
    run: Path, old: OldProject, actions: list[OldAction], review: _Review
) -> tuple[Store, dict[int, int]]:
    """Take the old `actions` in a new store. Also return the id that each has there."""
    start, *later_fits = old.fits
    if actions:
        start = start._replace(changes=[kinds.AddImages(1), *_changes_of(actions[0].change)])
    store = create_store(
        run, start, old.settings, old.notes, time=actions[0].time if actions else ""
    )
    store.commit([*note_sides(old.sides), set_fact("folders", [old.folder or str(run)])])
    new_ids = {actions[0].id: 1} if actions else {}
    fits = iter(later_fits)
    head = 1
    # Dropped actions go first, each on a branch of its own. Their names and numbers stay taken.
    for each in sorted(actions[1:], key=lambda each: each.status != "dropped"):
        changes = list(_changes_of(each.change))
        fit = None
        if each.status == "dropped":
            changes = [x for x in changes if isinstance(x, kinds.Name | kinds.Answer)]
        elif "batch" in each.change or "features" in each.change:
            fit = next(fits, None)
            require(fit, review.other_images)
        action = store.next_action(each.summary, changes)._replace(time=each.time)
        store.add(action, fit=fit and fit.fit)
        if fit:
            store.add_guesses(action, fit.guesses, EARLIER_LEARNER)
        new_ids[each.id] = action.id
        if each.status == "dropped":
            store.commit([set_fact("head", 1), set_fact("tip", 1)])
        elif each.status == "done":
            head = action.id
    store.commit([set_fact("head", head)])
    return store, new_ids


def _changes_of(old: dict[str, Any]) -> Iterator[kinds.Change]:
    """Turn an action's JSON into changes. A row was its image's number, as none had been undone."""
    if "batch" in old:
        yield kinds.AddImages(old["batch"])
    if "features" in old:
        yield kinds.ChooseFeatures(old["features"])
    yield from itertools.starmap(kinds.Name, old.get("groups", ()))
    yield from itertools.starmap(kinds.Merge, old.get("merged", ()))
    yield from itertools.starmap(kinds.KeepApart, old.get("apart", ()))
    yield from map(kinds.Question, old.get("question", ()))
    makers = {
        "moved": lambda pairs: kinds.Move(dict(pairs)),
        "vouched": lambda pairs: kinds.Vouch(dict(pairs)),
        "skipped": kinds.Skip,
        "allowed": kinds.Allow,
        "excluded": kinds.Reject,
        "answers": lambda pairs: kinds.Answer(
            dict(pairs), *(old.get(name, []) for name in ("asked", "ticked", "repeated"))
        ),
        "check": lambda check: kinds.StartCheck(
            Sample(
                numbers=check["rows"],
                guesses=check["guesses"],
                sizes=check["sizes"],
                guessed=check.get("guessed", []),
                num_guessed=check.get("num_guessed", 0),
            )
        ),
        "checked": lambda pairs: kinds.Check([row for row, _ in pairs]),
        "joined": kinds.Join,
    }
    for name, make in makers.items():
        if old.get(name):
            yield make(old[name])


# The guesses that a person saw


def _attach(store: Store, action_id: Any, refit: Arrays) -> None:
    """Store a `refit` with the earliest action whose labels it gave."""
    labels = Labels.at(store, store.history.actions[action_id])
    state = labels.state
    if len(refit["choices"]) != len(labels.catalog):
        return
    best, runner_up = refit["choices"][:, :2].T
    guesses = replace(
        labels.first,
        best=best,
        runner_up=runner_up,
        confidence=refit["confidence"],
        slips=refit.get("slips", labels.first.slips),
    )
    earliest = action_id if state.taught_by == state.fitted_by else state.taught_by
    store.add_guesses(store.history.actions[earliest], guesses, EARLIER_LEARNER)


def _take_table(store: Store, file: Path, has_lost_actions: bool) -> None:
    """Take the labels in the project's own table, and its names and answers if those are lost."""
    from byop_lightning.clustering.evidence import Kind
    from byop_lightning.project.answers.joining import Theirs, carry_over
    from byop_lightning.project.answers.spreadsheet import read_rows

    labels = Labels.at(store, store.history.head)
    try:
        rows = list(read_rows(store, labels.catalog, file, encoding="utf-8"))
    except InputError as error:
        log.warning("%s is not as it was written, and is passed over. %s", file, error)
        return
    written = {row.key: row for row in rows if row.written_as}
    keys = labels.catalog.keys
    if has_lost_actions:
        draft = Draft(store, labels)
        images = {
            key: Theirs(row.written_as or "", Kind.MOVED if row.source == "confirmed" else None)
            for key, row in written.items()
        }
        carry_over(draft, images)
        if draft.changes:
            log.warning("%s is gone, so the names and answers are taken from %s.", REVIEW, file)
            store.add(store.next_action(f"Restore from {file.name}", draft.changes))
            labels = Labels.at(store, store.history.head)

    found = {name: labels.state.find_ever(name) for name in {x.written_as or "" for x in rows}}
    best = labels.class_ids.copy()
    confidence = labels.confidence.copy()
    for place in np.flatnonzero(labels.answer < 0).tolist():
        row = written.get(keys[place])
        if row and found[row.written_as or ""] is not None:
            best[place] = found[row.written_as or ""]
            confidence[place] = TABLE_CONFIDENCE if row.confidence is None else row.confidence
    if not labels.is_current or (best != labels.class_ids).any():
        runner_up = np.where(best == JUNK, labels.closest, best)
        guesses = replace(labels.first, best=best, runner_up=runner_up, confidence=confidence)
        store.add_guesses(labels.action, guesses, EARLIER_LEARNER)


# The images


def _in_json(file: Path) -> OldProject:
    try:
        record = json.loads(file.read_bytes())
        model = record["settings"]["model"]
        if model:
            model.setdefault("extraction", asdict(Extraction()))  # Format 1 names no output.
        settings = Settings.of_json(record["settings"])
        catalog = record["catalog"]
        columns = OwnColumns(**catalog.get("columns", {"size": len(catalog["ids"])}))
        names = [columns.find(x.strip()) for x in str(settings.group_column).strip("[]").split(",")]
        columns.grouped_by = names if settings.group_column and all(names) else []  # type: ignore[assignment]
        fits = []
        start = 0
        for number, batch in enumerate(record["batches"], start=1):
            rows = slice(start, start + batch["size"])
            start = rows.stop
            images = Catalog(
                numbers=np.arange(rows.start, rows.stop),
                **{name: catalog[name][rows] for name in ("ids", "keys", "truth")},
                paths=seen_from(Path(record["folder"]), catalog["paths"][rows]),
                given=np.array(catalog["given"][rows], int),
                batch=np.array(catalog["batch"][rows], int),
                listed_groups=catalog.get("shot_with", [])[rows] or [""] * batch["size"],
                columns=columns.take(range(rows.start, rows.stop)),
            )
            arrays = read_arrays(file.with_name(f"guesses-{number}.npz"))
            fit = Fit(
                images=images if batch["size"] else None,
                read_features=partial(read_arrays, file.with_name(f"features-{number}.npy")),
                index=arrays if "stand_ins" in arrays else None,
            )
            changes = [kinds.AddImages(1), *_changes_of(batch["change"])]
            fits.append(Start(changes, _first_guesses(arrays), fit))
        return OldProject(
            fits=fits,
            settings=settings,
            notes=Notes(**record["notes"]),
            changes=[batch["change"] for batch in record["batches"]],
            sides=record.get("sides", {}),
            folder=record["folder"],
        )
    except InputError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{file} is damaged. Restore it, or copy the run's whole folder."
        ) from error


def _first_guesses(arrays: Arrays) -> Guesses:
    return Guesses(
        best=arrays["group"],
        runner_up=arrays["closest"],
        confidence=arrays["confidence"],
        originals=arrays["original"],
        suspects=arrays["suspects"],
    )


def _in_checkpoint(folder: RunFolder, review: _Review, trust: str | None) -> OldProject:
    from byop_lightning.migrations.runs import finished_record, settings_in, start_of_run

    require(folder.checkpoint.is_file(), _missing(folder))
    record = finished_record(folder)
    require(not record["result"]["has_project"], _missing(folder))
    start, notes = start_of_run(folder, record, trust)
    images = start.fit.images
    assert images is not None
    old = OldProject(fits=[start], settings=settings_in(record), notes=notes)
    # A review of format 1 has the first guesses, which for a run with previous= are nowhere else.
    for (text,) in review.query("SELECT columns FROM images"):
        columns = json.loads(text)
        require(columns["keys"] == images.keys, review.other_images)
        arrays = {name: np.array(values) for name, values in columns.items()}
        suspects = np.flatnonzero(arrays["likelier"] >= 0)
        arrays |= {
            "group": arrays["belief"],
            "suspects": np.c_[suspects, arrays["likelier"][suspects]],
        }
        images.given = arrays["given"]
        images.batch = arrays["batch"]
        old.fits = [start._replace(guesses=_first_guesses(arrays))]
        if record["config"]["previous"]:  # Its classes are an earlier run's, and not its heads'.
            old.settings.has_heads = False
            old.notes.count = None
    return old
