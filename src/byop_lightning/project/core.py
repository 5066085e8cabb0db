"""A project's state on the disk and in memory: opening, changing, refitting and saving it.

`Project` adds the verbs that people use. The page and the runs call the methods here as well.

Axes: N images, D features.
"""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import lazy_loader
import numpy as np

from byop_lightning.io.images.framing import Framing
from byop_lightning.io.listing import Listing
from byop_lightning.project.actions import PAGE
from byop_lightning.project.catalog import JUNK
from byop_lightning.project.contents import Batch, Contents, Notes, load_contents, project_file
from byop_lightning.project.embedder import Embedder
from byop_lightning.project.files import ImageFiles, find_by_content, follow_folder
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.history import History, Step
from byop_lightning.project.labels import Labels, Refit, labels_of
from byop_lightning.project.outputs.results import Results, Writers, write_again
from byop_lightning.project.state import brings_first_guesses
from byop_lightning.project.store import DONE, UNDONE, Action, Store
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ownership import REVIEW, REVIEW_TABLES, Ledger
from byop_lightning.utils.storage import replacing, write_json
from byop_lightning.utils.text import counted

if TYPE_CHECKING:
    from byop_lightning.clustering.index import NeighborIndex
    from byop_lightning.project import learning
    from byop_lightning.project.forecast import Forecaster
else:
    # It imports scikit-learn, which takes longer than all else that opening a project needs.
    learning = lazy_loader.load("byop_lightning.project.learning", suppress_warning=True)

log = logging.getLogger(__name__)

NUM_QUESTIONS = 50
"""How many questions a refit chooses for the page."""
LOCK_SECONDS = 10
"""How long a change waits for that of another process."""


class ProjectCore:
    """Contents and history, and the labels that follow. It is for one thread at a time.

    Attributes:
        is_detached: Whether it lives in memory alone, while the run that holds its folder makes it.
    """

    def __init__(
        self,
        folder: RunFolder,
        contents: Contents,
        history: History | None = None,
        *,
        trust: str | None = None,
        is_detached: bool = True,
    ) -> None:
        self.folder = folder
        self.contents = contents
        self.history = history or History.of_steps([batch.step for batch in contents.batches])
        self.trust = trust
        self.is_detached = is_detached
        self.refit: Refit | None = None
        self._store = Store(folder.path / REVIEW)
        self._stamp: tuple[int, int] | None = None
        self._found_files: dict[int, str] = {}
        self._labels: Labels | None = None
        self._before: Labels | None = None
        self._indexed: tuple[Batch, NeighborIndex] | None = None
        self._forecast: tuple[object, Forecaster] | None = None
        self._drift: tuple[Batch, str | None] | None = None

    # Reading

    @classmethod
    def load(cls, folder: RunFolder, trust: str | None = None) -> Self:
        """Read the project in `folder`, and write nothing."""
        stamp = _stamp_of(project_file(folder.path))
        store = Store(folder.path / REVIEW)
        history = History(store.actions(), store) if store.path.exists() else None
        if stamp:
            contents, saved_in = load_contents(folder.path)
            follow_folder(contents.catalog, before=saved_in, now=folder.path)
            arrays = store.load("refit") if history else None
            refit = None
            with suppress(TypeError):  # Guesses that are missing or damaged are made again.
                refit = Refit(**arrays or {})
            if contents.settings.is_benchmark:
                from byop_lightning.runner.trained import benchmark_pixels

                contents.read_pixels = lambda: benchmark_pixels(folder, contents.catalog, trust)
        else:
            from byop_lightning.migrations.projects import project_of_run

            contents, refit = project_of_run(folder, store if history else None, trust)
        project = cls(folder, contents, history, trust=trust, is_detached=False)
        require(
            project.history.state.num_added < len(contents.batches),
            f"{store.path} is about other images than the run's. Restore them, or move it away.",
        )
        project.refit = refit
        project._stamp = stamp
        project._mend_guesses()
        return project

    def _mend_guesses(self) -> None:
        """Make the first guesses again if their file is damaged, lest it lock the answers out."""
        batch = self.batches[-1]
        table = self.folder.path / REVIEW_TABLES[0]
        try:
            batch.first_guesses  # noqa: B018  Reading them is the test.
        except (InputError, KeyError):
            if not table.is_file():
                raise
            from byop_lightning.project.recovery import guesses_in_table

            catalog = self.contents.catalog.head(sum(each.size for each in self.batches))
            batch.arrays = vars(guesses_in_table(table, catalog, self.history.state))
            batch.is_saved = False
            with suppress(InputError, OSError):  # The folder may be read-only.
                self._save_contents()

    def sync(self) -> None:
        """Take in what another process, or another object, has changed since."""
        if self.is_detached:
            return
        require(
            self.folder.config_file.exists(),
            f"{self.folder.path} has moved or is gone. Open the project where it is now.",
        )
        is_stored = self._store.path.exists()
        statuses = self._store.statuses() if is_stored else None
        own_statuses = [x.status for x in self.history.actions] if self.history.store else None
        if statuses == own_statuses and _stamp_of(project_file(self.folder.path)) == self._stamp:
            return
        fresh = self.load(self.folder, self.trust)
        size = self.contents.batches[0].size
        require(
            fresh.contents.catalog.keys[:size] == self.contents.catalog.keys[:size]
            and fresh.contents.batches[0].change == self.contents.batches[0].change,
            f"Another run has replaced the one in {self.folder.path}. Open it again.",
        )
        if fresh._stamp != self._stamp:
            self.contents = fresh.contents
            self._place_found_files()
        self.history = fresh.history
        self.refit = fresh.refit
        self._stamp = fresh._stamp
        self._before = None
        self._labels = None

    @property
    def has_saved_actions(self) -> bool:
        """Whether the folder holds the project and its history in today's format."""
        return self._stamp is not None and self.history.store is not None

    @property
    def has_lost_review(self) -> bool:
        """Whether dataset.csv is the last copy of some answers, as review.sqlite is gone."""
        table = self.folder.path / REVIEW_TABLES[0]
        if self.history.store or not table.is_file():
            return False
        from_labels = self.labels.is_confirmed.sum()  # Images may come labelled as junk.
        return bool(table.read_bytes().count(b",confirmed,") > from_labels)

    @property
    def batches(self) -> list[Batch]:
        """The batches that count. One whose adding has been undone does not."""
        return self.contents.batches[: 1 + self.history.state.num_added]

    @property
    def labels(self) -> Labels:
        """The table, with every answer. Its guesses are those of the last refit."""
        if self._labels is None:
            first = self.batches[-1].first_guesses
            self._labels = labels_of(
                catalog=self.contents.catalog.head(len(first.group)),
                first=first,
                state=self.history.state.copy(),
                refit=self._usable_refit() or Refit.before_any(first),
                action_id=self.history.done[-1].id,
            )
        return self._labels

    def current_labels(self) -> Labels:
        """Return the table, with guesses that know every answer."""
        self.sync()
        if self.needs_refit:
            self.take_refit(self.prepare_refit()())
        return self.labels

    @property
    def files(self) -> ImageFiles:
        contents = self.contents
        return ImageFiles(self.labels.catalog, contents.settings.pixel_ranges, contents.read_pixels)

    @property
    def index(self) -> "NeighborIndex":
        """The images' features and neighbours."""
        batches = self.batches
        if self._indexed is None or self._indexed[0] is not batches[-1]:
            self._indexed = (batches[-1], learning.index_of(batches, self.labels.catalog))
        return self._indexed[1]

    def by_typicality(self, rows: np.ndarray) -> np.ndarray:
        return learning.by_typicality(self.index, rows)

    def first_page(self, group: int) -> list[int]:
        """List the rows that the page shows first for `group`."""
        labels = self.labels
        rows = self.by_typicality(np.flatnonzero(labels.group == group))
        return rows[labels.answer[rows] < 0][:PAGE].tolist()

    def rows_like(self, row: int, count: int) -> np.ndarray:
        return learning.rows_like(self.index, row, count)

    def doubted(self) -> list[tuple[int, int]]:
        """List the rows whose answer or given label looks wrong, with their likelier groups."""
        labels = self.labels
        refit = self._usable_refit()
        slips = [(row, labels.state.home(x)) for row, x in (refit.slips.tolist() if refit else [])]
        is_open = labels.is_confirmed & ~labels.is_among(labels.state.repeated)
        slips = [(row, x) for row, x in slips if is_open[row] and x in labels.names]
        slips = [(row, likelier) for row, likelier in slips if likelier != labels.group[row]]
        return slips + labels.suspects

    def following_rows(self) -> np.ndarray:
        """Return the rows that the last action has relabelled, though it did not name them."""
        if self._before is None or not self.has_current_refit:
            return np.zeros(0, int)
        return self.labels.changed_since(self._before)

    def likely_merges(self, count: int) -> list[tuple[int, int]]:
        return learning.likely_merges(self.index, self.labels, count)

    def split_parts(self, group: int, count: int) -> list[list[int]]:
        return learning.split_parts(self.index, self.labels, group, count)

    @property
    def questions(self) -> list[int]:
        """The rows that the last refit found most worth asking about."""
        refit = self._usable_refit()
        return refit.questions.tolist() if refit else []

    def embedder(self, **options: Any) -> Embedder:
        return Embedder(
            self.folder,
            self.contents.settings,
            features=self.history.state.features,
            trust=self.trust,
            **options,
        )

    # Predicting

    @property
    def asks_heads(self) -> bool:
        """Whether trained heads predict. They know neither a person's answers nor later batches."""
        state = self.history.state
        has_learnt_more = state.answers or state.excluded or state.moved or state.num_added
        return self.contents.settings.has_heads and not has_learnt_more

    def forecaster(self, open_pool: bool | None = None) -> "Forecaster":
        """Return the classifier of the labels as they are now. See `predict` for `open_pool`."""
        from byop_lightning.project.forecast import Forecaster, allowed_groups

        require(
            not self.asks_heads,
            "This run's trained heads predict, and nothing says how well. Answer some questions in "
            "a review first.",
        )
        labels = self.current_labels()
        is_allowed = allowed_groups(labels, self.contents.settings.open_pool, open_pool)
        key = (labels.action_id, is_allowed.tolist())
        if self._forecast is None or self._forecast[0] != key:
            self._forecast = (key, Forecaster(self.index, labels, is_allowed))
        return self._forecast[1]

    def drift(self) -> str | None:
        """Say how the latest batch is unlike the earlier ones, if it is."""
        if self.labels.latest_batch == 1:
            return None
        from byop_lightning.project.drift import drift_of

        batch = self.batches[-1]
        if self._drift is None or self._drift[0] is not batch:
            self._drift = (batch, drift_of(self.labels, self.features))
        return self._drift[1]

    # Refitting

    @property
    def is_as_first_guessed(self) -> bool:
        """Whether nobody has said anything since the latest images came in."""
        last = self.history.done[-1]
        # The first guesses on new features know of no rejection, so a refit follows them.
        return last.id == self.history.latest_batch.id and "features" not in last.change

    @property
    def has_current_refit(self) -> bool:
        return self.refit is not None and int(self.refit.action_id) == self.history.done[-1].id

    @property
    def needs_refit(self) -> bool:
        return not (self.is_as_first_guessed or self.has_current_refit)

    def prepare_refit(self, num_questions: int = NUM_QUESTIONS) -> Callable[[], Refit]:
        """Return the work of a refit. Another thread may do it, while more actions are taken."""
        index = self.index
        labels = self.labels
        keeps_first = self.is_as_first_guessed
        return lambda: learning.refit(
            index, labels, num_questions=num_questions, keeps_first=keeps_first
        )

    def take_refit(self, refit: Refit) -> None:
        self.refit = refit
        self._labels = None

    def _usable_refit(self) -> Refit | None:
        """Return the last refit, unless it is about other images or the first guesses stand."""
        refit = self.refit
        if refit is None or self.has_current_refit:
            return refit
        has_same_images = int(refit.action_id) >= self.history.latest_batch.id and len(
            refit.belief
        ) == len(self.batches[-1].first_guesses.group)
        return refit if has_same_images and not self.is_as_first_guessed else None

    # Changing

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the folder against other processes, with their changes taken in."""
        self.sync()
        with nullcontext() if self.is_detached else self.folder.locked(seconds=LOCK_SECONDS):
            self.sync()
            yield

    def do(self, step: Step) -> None:
        """Take an action, within `changing`. It is on the disk when this returns."""
        self._start_saving()
        # Actions that come quicker than the refits share their followers.
        if brings_first_guesses(step.change):
            self._before = None
        elif self._before is None or not self.needs_refit:
            self._before = self.labels
        self.history.do(step)
        self._labels = None

    def step_back(self) -> Action:
        """Undo the last action, within `changing`."""
        return self._set_status(self.history.next_to_undo, UNDONE, "There is nothing to undo.")

    def step_forward(self) -> Action:
        """Redo the action that was undone last, within `changing`."""
        return self._set_status(self.history.next_to_redo, DONE, "There is nothing to redo.")

    def _set_status(self, action: Action | None, status: str, refusal: str) -> Action:
        if action is None:
            raise InputError(refusal)
        self._start_saving()
        self.history.set_status(action, status)
        self._before = None
        self._labels = None
        return action

    def add_listing(self, listing: Listing, embedder: Embedder, renames: bool = False) -> bool:
        """Take in the images of `listing` that are new, within `changing`. Return whether any were.

        Args:
            renames: Whether the earlier images among them take the ids that they have there.
        """
        from byop_lightning.project import adding

        labels = self.current_labels()
        features = self.index.features
        arrivals = adding.sort_arrivals(listing, labels.catalog, features, embedder)
        log.info(
            "%s new, and %s in the project already.",
            f"{counted(len(arrivals.new), 'image')} {'is' if len(arrivals.new) == 1 else 'are'}",
            f"{len(arrivals.known):,}",
        )
        contents = replace(
            self.contents, catalog=self.contents.catalog.head(len(self.contents.catalog))
        )
        adding.update_known(contents.catalog, arrivals, self.files, renames=renames)
        contents.settings = embedder.settings_now()
        contents.notes = replace(
            contents.notes,
            skipped=contents.notes.skipped | listing.skipped,
            passed_over=listing.passed_over.sentences(),
        )
        if len(arrivals.new):
            earlier = contents.catalog.head(len(labels.catalog))
            rows, batch = adding.next_batch(
                arrivals,
                history=self.history,
                labels=replace(labels, catalog=earlier),
                features=features,
                settings=contents.settings,
            )
            contents.catalog = earlier.followed_by(rows)
            contents.batches = [*self.batches, batch]
            step: Step | None = batch.step
        else:
            step = adding.answers_only(arrivals, self.history, labels)

        self.take_contents(contents, step)
        return len(arrivals.new) > 0

    def take_contents(self, contents: Contents, step: Step | None) -> None:
        """Save new `contents`, and take the action that makes them count, within `changing`."""
        # The history says how many batches count, so it must exist before another is saved.
        self._start_saving()
        self.contents = contents
        self._labels = None
        self._save_contents()
        if step:
            self.do(step)

    def find_images(self, place: Path) -> None:
        """Look for the images in `place`. A project that is saved already remembers where."""
        cache_dir = self.contents.settings.cache_dir
        self._found_files |= find_by_content(self.contents.catalog, place, cache_dir)
        self._place_found_files()
        if self._stamp:
            with suppress(InputError), self.changing():  # The folder may be read-only.
                self._save_contents()

    def _place_found_files(self) -> None:
        paths = self.contents.catalog.paths
        for row, path in self._found_files.items():
            if row < len(paths):
                paths[row] = path
        self._labels = None

    # Writing

    def copied_to(self, folder: RunFolder) -> Self:
        """Return a detached copy, which `save_new` will put into `folder`."""
        batches = [replace(batch, is_saved=False) for batch in self.contents.batches]
        contents = replace(self.contents, batches=batches)
        copy = type(self)(folder, contents, History(self.history.actions), trust=self.trust)
        copy.refit = self.refit
        return copy

    def save_new(self, checkpoint: Path | None = None) -> None:
        """Write a detached project into its folder, with a copy of `checkpoint` if it needs one."""
        settings = self.contents.settings
        has_model = settings.model is not None and settings.model.is_in_checkpoint
        if checkpoint and (has_model or settings.has_heads or settings.has_backbone):
            with replacing(self.folder.checkpoint) as draft:
                shutil.copyfile(checkpoint, draft)
        if len(self.history.actions) > 1 or self.history.holds_work:
            self._store.write(self.history.actions)
            if self.refit and self.has_current_refit:
                self._store.save("refit", self.refit._asdict())
        self.contents.save(self.folder.path)

    def _start_saving(self) -> None:
        """Before the first change, give the project its files in today's format."""
        if self.is_detached or self.has_saved_actions:
            return
        if self.has_lost_review:
            Ledger(self.folder.path).disown(REVIEW_TABLES[0])
        self._save_contents()
        self._store.write(self.history.actions)
        self.history.store = self._store

    def _save_contents(self) -> None:
        if not self.is_detached:
            self.contents.save(self.folder.path)
            self._stamp = _stamp_of(project_file(self.folder.path))
            self._found_files = {}

    def write_files(self, with_report: bool, by: Sequence[str] = ()) -> None:
        """Bring the tables and the scores up to date, within `changing`."""
        results = Results(labels=self.current_labels())
        if with_report and self._would_blank_report():
            log.warning("The images are missing, so report.html stays. Find them with images=DIR.")
            with_report = False
        if self.has_saved_actions and self.refit:
            self._store.save("refit", self.refit._asdict())
        writers = self.writers(results, with_report, by) | results.project_tables()
        if any("checked" in action.change for action in self.history.actions):
            writers |= results.checks_table()
        if results.comparison:
            writers["metrics.json"] = lambda path: write_json(path, results.scores)
        write_again(self.folder.path, writers)

    def _would_blank_report(self) -> bool:
        """Whether a report exists, and most files of the latest batch have gone since."""
        catalog = self.labels.catalog
        missing = [row for row in self.files.missing_rows() if catalog.paths[row]]
        is_latest = catalog.batch == self.labels.latest_batch
        has_report = (self.folder.path / "report.html").exists()
        return has_report and bool(is_latest[missing].sum() > is_latest.sum() / 2)

    def writers(self, results: Results, with_report: bool, by: Sequence[str] = ()) -> Writers:
        """Return what writes the files that every run has."""
        settings = self.contents.settings
        notes = self._current_notes()
        writers = results.run_tables(settings.marks_doubts, notes.skipped)
        if with_report:
            from byop_lightning.project.outputs.report import write_report
            from byop_lightning.project.outputs.thumbnails import Thumbnails

            show = Thumbnails(
                self.files, Framing(*settings.model.framing) if settings.model else None
            )
            features = self.features
            drift = self.drift()
            has_classes = (results.labels.group != JUNK).any()
            has_outlook = self.history.holds_work and has_classes and not self.asks_heads
            outlook = self.forecaster().describe() if has_outlook else None
            writers["report.html"] = lambda path: write_report(
                path,
                results,
                features=features,
                show=show,
                notes=notes,
                by=by,
                outlook=outlook,
                drift=drift,
            )
        return writers

    def _current_notes(self) -> Notes:
        """Return the notes with today's features, and without what the run said of earlier ones."""
        notes = self.contents.notes
        if self.contents.settings.model is None:
            return notes
        extraction = self.embedder().extraction
        facts = {"features": extraction.features, "merging": extraction.merging}
        notes = replace(notes, settings=notes.settings | facts)
        return replace(notes, count=None, warning=None) if self.history.state.features else notes

    @property
    def features(self) -> np.ndarray:
        """Every image's feature at unit length, [N, D]."""
        batches = self.batches
        if self._indexed and self._indexed[0] is batches[-1]:
            return self._indexed[1].features
        return learning.features_of(batches)


def _stamp_of(file: Path) -> tuple[int, int] | None:
    """Return what changes whenever `file` is replaced, or None if there is no such file."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns
