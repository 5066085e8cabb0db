"""A project that is open: its store, the labels at its head, and the means to change them.

`Project`, the page and a run all work through a `Workspace`.

Axes: N images, D features.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import lazy_loader
import numpy as np

from byop_lightning.project.answers.steps import Draft
from byop_lightning.project.batches.embedder import Embedder
from byop_lightning.project.batches.files import ImageFiles, find_by_content
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.actions import Action, History, Reject, changes_in
from byop_lightning.project.store.catalog import seen_from
from byop_lightning.project.store.database import Database, Statement, set_fact
from byop_lightning.project.store.guesses import Guesses
from byop_lightning.project.store.settings import Settings
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.store.store import Arrays, Fit, Store, note_asked, note_paths
from byop_lightning.utils.errors import InputError, require

if TYPE_CHECKING:
    from byop_lightning.clustering.index import NeighborIndex
    from byop_lightning.project.answers import learning
    from byop_lightning.project.estimates.bursts import Bursts
    from byop_lightning.project.estimates.forecast import Forecaster
else:
    # Learning imports scikit-learn, which would take longer than the rest of opening a project.
    learning = lazy_loader.load("byop_lightning.project.answers.learning", suppress_warning=True)

log = logging.getLogger(__name__)

LOCK_SECONDS = 10
"""How long a change waits for that of another process."""
Value = TypeVar("Value")


class Workspace:
    """An open project, for one thread at a time.

    Args:
        trust: Packages whose classes the run's checkpoint may name, separated by commas.
        is_held: Whether the caller is the run that holds the folder, and saves the project itself.
        pixels: The images of the first rows, where those are not files.

    Attributes:
        miniatures: The tiny pictures by which a split finds copies, kept for the next one.
    """

    def __init__(
        self,
        folder: RunFolder,
        store: Store,
        *,
        trust: str | None = None,
        is_held: bool = False,
        pixels: Sequence[Any] | None = None,
    ) -> None:
        self.folder = folder
        self.store = store
        self.trust = trust
        self.is_held = is_held
        self.miniatures: dict[str, Any] = {}
        self._pixels = pixels
        self._found_paths: dict[int, str] = {}
        self._kept: dict[str, tuple[object, Any]] = {}

    @classmethod
    def open(cls, folder: RunFolder, trust: str | None = None, is_held: bool = False) -> Self:
        """Read the project in `folder`. One of an older format is brought up to date in memory."""
        database = Database(folder.path, is_saved=True)
        if database.path.exists() or database.backup.exists():
            database.check_format()
            return cls(folder, Store(database), trust=trust, is_held=is_held)
        from byop_lightning.migrations.projects import import_project

        return cls(folder, import_project(folder, trust), trust=trust, is_held=is_held)

    def at_snapshot(self, name: str) -> Self:
        """Return the project as it was when the snapshot `name` was taken. It takes no change."""
        self.sync()
        snapshots = self.store.snapshots
        require(
            name in snapshots,
            f"There is no snapshot {name}. The project has {', '.join(snapshots) or 'none'}.",
        )
        store = Store(self.store.database, pinned=snapshots[name])
        return type(self)(self.folder, store, trust=self.trust, is_held=self.is_held)

    def sync(self) -> None:
        """Take in what another process, or another object, has changed since."""
        if self.is_held:
            return
        require(
            self.folder.config_file.exists(),
            f"{self.folder.path} has moved or is gone. Open the project where it is now.",
        )
        database = self.store.database
        if not database.is_saved and database.path.exists():
            store = self.open(self.folder).store
            require(
                store.history.actions[1].revision == self.history.actions[1].revision,
                f"Another run has replaced the one in {self.folder.path}. Open it again.",
            )
            self.store = store
            self._kept = {}
        self.store.sync()

    def _keep(self, name: str, key: object, make: Callable[[], Value]) -> Value:
        """Return what `make` gave for this `key`, and call it again once the key changes."""
        if name not in self._kept or self._kept[name][0] != key:
            self._kept[name] = (key, make())
        return self._kept[name][1]

    # Reading

    @property
    def history(self) -> History:
        return self.store.history

    @property
    def labels(self) -> Labels:
        """The table, with every answer. Its guesses may lag behind the page's last answers."""
        return self._keep("labels", self._moment, lambda: Labels.at(self.store, self.history.head))

    @property
    def _moment(self) -> tuple[int, int]:
        return self.history.head.id, len(self.store.guessed)

    def current_labels(self) -> Labels:
        """Return the table, with guesses that know every answer."""
        self.sync()
        if not self.labels.is_current:
            self.take_guesses(self.labels, learning.refit(self.index, self.labels))
        return self.labels

    @property
    def settings(self) -> Settings:
        return replace(self.store.settings, **self.labels.state.settings)

    @property
    def features(self) -> np.ndarray:
        """Every image's feature at unit length, [N, D]."""
        return self._keep(
            "features",
            self.labels.state.fitted_by,
            lambda: learning.joined(
                self.store.features(self.history.done), len(self.labels.catalog)
            ),
        )

    @property
    def index(self) -> "NeighborIndex":
        """The images' features and neighbours."""
        fit = self.history.actions[self.labels.state.fitted_by]
        return self._keep(
            "index", fit.id, lambda: learning.index_at(self.store, fit, self.features)
        )

    @property
    def files(self) -> ImageFiles:
        self._keep("paths", self.history, self._read_found_paths)
        return ImageFiles(
            self.labels.catalog,
            folders=self.store.folders,
            found_paths=self._found_paths,
            ranges=self.settings.pixel_ranges,
            read_pixels=self._read_pixels,
        )

    def _read_found_paths(self) -> None:
        self._found_paths |= self.store.found_paths()

    def _read_pixels(self) -> Sequence[Any]:
        if self._pixels is None and self.settings.is_benchmark:
            from byop_lightning.training.trained import benchmark_pixels

            config = self.folder.read_config()
            self._pixels = benchmark_pixels(config, self.labels.catalog.ids, self.trust)
        return self._pixels or []

    def embedder(self, **options: Any) -> Embedder:
        features = self.labels.state.features
        return Embedder(self.folder, self.settings, features=features, trust=self.trust, **options)

    def followers(self) -> np.ndarray:
        """Return the rows that the last action has relabelled, though it did not name them."""
        labels = self.labels
        head = labels.action
        if not labels.is_current or head.parent is None or labels.state.fitted_by == head.id:
            return np.zeros(0, int)
        parent = self.history.actions[head.parent]
        return self._keep(
            "followers", self._moment, lambda: labels.changed_since(Labels.at(self.store, parent))
        )

    def newly_junk(self) -> np.ndarray:
        """Return the rows that the last action has rejected, and that fit no other class."""
        labels = self.labels
        keys = {key for each in changes_in([labels.action], Reject) for key, _ in each.pairs}
        if not keys or not labels.is_current:
            return np.zeros(0, int)
        is_junk = (labels.class_ids == JUNK) & (labels.answer < 0)
        return np.flatnonzero(is_junk & labels.catalog.is_among(keys))

    def drift(self) -> str | None:
        """Say how the latest batch is unlike the earlier ones, if it is."""
        labels = self.labels
        if labels.latest_batch == 1:
            return None
        from byop_lightning.project.estimates.drift import drift_of

        return self._keep("drift", labels.state.fitted_by, lambda: drift_of(labels, self.features))

    @property
    def bursts(self) -> "Bursts":
        """The images that belong together: by their groups, their names, their times, as copies."""
        from byop_lightning.project.estimates.bursts import bursts_of

        return self._keep(
            "bursts", self.labels.action.id, lambda: bursts_of(self.labels, self.index)
        )

    def chances(self) -> Arrays:
        """Return what estimated counts rest on: the `chances` [N, C], and the `bursts` [N]."""
        from byop_lightning.project.estimates.counts import chances_of

        labels = self.current_labels()
        if labels.action.id in self.store.snapshots.values():
            return self.store.chances(labels.action.id)

        def work_out() -> Arrays:
            chances = chances_of(self.index, labels, self.settings.open_pool)
            return {"chances": chances, "bursts": self.bursts.numbers}

        return self._keep("chances", labels.action.id, work_out)

    def take_snapshot(self, name: str) -> None:
        """Name the project's present state, within `changing`."""
        require(
            self.store.snapshots.get(name, self.history.head.id) == self.history.head.id,
            f"The snapshot {name} exists, and is never replaced. Choose another name.",
        )
        chances = self.chances()
        self._save()
        self.store.add_snapshot(name, chances)

    @property
    def asks_heads(self) -> bool:
        """Whether trained heads predict, which ends with a person's answers or a later batch."""
        state = self.labels.state
        has_learnt_more = state.answers or state.excluded or state.moved or state.fitted_by > 1
        return self.settings.has_heads and not has_learnt_more

    def forecaster(self, open_pool: bool | None = None) -> "Forecaster":
        """Return the classifier of the labels as they are now. See `predict` for `open_pool`."""
        from byop_lightning.project.estimates.forecast import Forecaster, allowed_classes

        labels = self.current_labels()
        require(
            not self.asks_heads,
            "This run's trained heads predict, and nothing says how well. Answer some questions in "
            "a review first.",
        )
        is_allowed = allowed_classes(labels, self.settings.open_pool, open_pool)
        key = (labels.action.id, is_allowed.tolist())
        return self._keep(
            "forecaster", key, lambda: Forecaster(self.index, labels, is_allowed, self.bursts)
        )

    # Changing

    @contextmanager
    def changing(self, seconds: float = LOCK_SECONDS) -> Iterator[None]:
        """Hold the folder against other processes, with their changes taken in."""
        require(not self.store.pinned, "A snapshot is read-only. Open the project without at=.")
        self.sync()
        with nullcontext() if self.is_held else self.folder.locked(seconds):
            self.sync()
            yield

    def draft(self) -> Draft:
        return Draft(self.store, self.labels)

    def preview(self, draft: Draft) -> Labels:
        """Return the labels that taking the `draft` would lead to."""
        labels = self.labels.after(self.store.next_action(draft.summary, draft.changes))
        if labels.is_current:
            return labels
        return labels.with_guesses(learning.refit(self.index, labels))

    def do(
        self,
        draft: Draft,
        guesses: Guesses | None = None,
        *,
        fit: Fit | None = None,
        also: Sequence[Statement] = (),
    ) -> None:
        """Take an action, within `changing`. Guesses that it lacks are added when they are made."""
        self._save()
        keys = fit.images.keys if fit and fit.images else []
        action = self.store.next_action(draft.summary, draft.changes, keys)
        self.store.add(action, guesses=guesses, fit=fit, also=also)
        if self.store.database.is_saved:
            self.store.database.sweep()

    def take_guesses(self, labels: Labels, guesses: Guesses) -> None:
        """Keep the `guesses` that were worked out for `labels`. More actions may have followed."""
        try:
            self.store.add_guesses(self.history.actions[labels.state.taught_by], guesses)
        except InputError:  # The folder may be read-only.
            if labels is self.labels:
                self._kept["labels"] = (self._moment, labels.with_guesses(guesses))

    def undo(self) -> Action:
        """Take back the last action, within `changing`, and return it."""
        action = self.history.head
        require(action.parent, "There is nothing to undo.")
        self.commit([set_fact("head", action.parent)])
        return action

    def redo(self) -> Action:
        """Take the action that was undone last again, within `changing`, and return it."""
        action = self.history.next_to_redo
        if action is None:
            raise InputError("There is nothing to redo.")
        self.commit([set_fact("head", action.id)])
        return action

    def commit(self, statements: Sequence[Statement]) -> None:
        """Store facts that belong to no action, within `changing`."""
        self._save()
        self.store.commit(statements)

    def note_questions(self, rows: Sequence[int]) -> None:
        """Remember that `rows` were suggested. Their answers then teach alike by every route."""
        keys = {self.labels.catalog.keys[row] for row in rows} - self.store.asked()
        if keys and not self.store.pinned:
            # Only the first change to an older project needs the folder to itself.
            lock = nullcontext() if self.store.database.is_saved else self.changing()
            with suppress(InputError), lock:  # A read-only folder takes no answers either.
                self.commit(note_asked(keys))

    def find_images(self, place: Path) -> None:
        """Look for the images in `place`, and remember where they are."""
        catalog = self.labels.catalog
        files = find_by_content(catalog, place, self.settings.cache_dir)
        statements = self.place_files(files)
        with suppress(InputError):  # The folder may be read-only.
            self.store.commit(statements)

    def place_files(self, files: dict[int, Path]) -> list[Statement]:
        """Use other `files` for some rows, and return the statements that store the change."""
        numbers = self.labels.catalog.numbers[list(files)].tolist()
        paths: dict[int, Any] = dict(
            zip(numbers, seen_from(self.folder.path, files.values()), strict=True)
        )
        self._found_paths |= paths
        return note_paths(paths)

    def _save(self) -> None:
        """Before the first change, give a project of an older format its files in today's."""
        if not (self.is_held or self.store.database.is_saved):
            self.store.database.save()
