"""`Project`: a run on your own data, and all that a person can do with it."""

import logging
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from byop_lightning.project.answers import steps
from byop_lightning.project.estimates.breakdown import Breakdown, fields_in
from byop_lightning.project.estimates.check import Interval, estimates_of
from byop_lightning.project.export import tables
from byop_lightning.project.export.dataset import Request, export_dataset
from byop_lightning.project.export.tables import Assignment
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.report.files import finish_interrupted_work, update_files
from byop_lightning.project.report.results import Results, batch_text, headline
from byop_lightning.project.store.actions import Join, Name, changes_in
from byop_lightning.project.workspace import Workspace, learning
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.labels import is_missing
from byop_lightning.utils.storage import absolute, remove_drafts
from byop_lightning.utils.text import counted, normal_name

if TYPE_CHECKING:
    import pandas as pd

    from byop_lightning.project.batches.features import FeatureAdvice
    from byop_lightning.project.estimates.forecast import Threshold
    from byop_lightning.project.export.planning import SplitPlan

log = logging.getLogger(__name__)

ImageId = str | Path | int


class Added(NamedTuple):
    """What a batch has brought."""

    num_images: int
    """How many of its images were new to the project."""
    new_classes: list[str]
    """The labels of the clusters that no earlier image is in. They are to be named, and many
    turn out to be further parts of earlier classes."""


class CheckResult(NamedTuple):
    """What a random sample says. Each figure has a `value`, and a 95% interval."""

    size: int
    accuracy: Interval
    shares: dict[str, Interval]
    """Each label's share of the pool, corrected for the mistakes that the sample shows."""
    of_guesses: Interval | None
    """The accuracy of the labels that nobody had confirmed, if the sample has any."""
    of_latest_batch: Interval | None
    """That of the latest batch, if there are several."""


class Project:
    """Holds a finished run's images, their features, every answer, and the labels that follow.

    Open one with `Project.open`. An image goes by its `id` in `table()`, and a class or a cluster
    by its `label` there. Each change is on the disk when its call returns, and can be undone. The
    guesses and the tables in the folder are up to date by then, too. The review page may be open
    at the same time.

    Bad input raises `InputError`, and changes nothing.

    Examples:
        >>> project = Project.open("run")  # doctest: +SKIP
        >>> project.name("cluster_004", "pineapple")  # doctest: +SKIP
        >>> project.answer({image: "melon" for image in project.suggest(1)})  # doctest: +SKIP
        >>> project.table()  # doctest: +SKIP
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @classmethod
    def open(
        cls,
        folder: str | Path,
        *,
        at: str | None = None,
        images: str | Path | None = None,
        trust: str | None = None,
    ) -> Self:
        """Open the run in `folder`, of this release or of an earlier one.

        Args:
            at: The name of a `snapshot`. The project is then as it was, and read-only.
            images: A folder in which to find the images by their content, if they have moved.
            trust: Packages of your own, separated by commas, whose classes the run may name.
        """
        run = RunFolder(absolute(folder))
        config = run.check_finished()
        workspace = Workspace.open(run, trust)
        if at is not None:
            workspace = workspace.at_snapshot(normal_name(str(at)).strip())
        if images is not None:
            workspace.find_images(absolute(images))
        if workspace.store.database.is_saved:
            finish_interrupted_work(workspace)
        if config["previous"]:
            _tell_of_fork(workspace, config["previous"])
        return cls(workspace)

    def __repr__(self) -> str:
        workspace = self._workspace
        return f"Project({str(workspace.folder.path)!r}: {headline(workspace.labels)})"

    # Looking

    def table(self) -> "pd.DataFrame":
        """Return a row for each image, as in `dataset.csv`. Your own columns come last."""
        labels = self._workspace.current_labels()
        frame = tables.data_frame(tables.label_columns(labels), labels.catalog.columns)
        return frame.astype({"cluster": "Int64"})

    def counts(
        self,
        by: str | Sequence[str] | None = None,
        *,
        effort: str | None = None,
        samples: str | Path | None = None,
        taxa: str | Path | Mapping[str, str] | None = None,
        since: str | None = None,
    ) -> "pd.DataFrame":
        """Return each label's unlabelled images, in all and by batch, as in `counts.csv`.

        Args:
            by: Columns of `table()`, or periods such as `week`. With them, each label has a row for
                each mix of their values. It tallies all `images`, says how many are `guessed`, and
                gives an `estimate` of the true count. Its 95% interval from `low` to `high` is
                empty until a check covers the guesses. The other arguments need `by`.
            effort: A column by which the counts are divided, as `rate`, `rate_low` and `rate_high`.
            samples: A table with a row for each sample. Its effort is summed, and a sample without
                images counts as zeros.
            taxa: The coarser taxon under which to count each label, or a table of those.
            since: A snapshot. It adds the columns `images_then`, `estimate_then` and `change`.
        """
        import pandas as pd

        from byop_lightning.project.export.counts import Query, count_table

        if by is None:
            require(not (effort or samples or taxa or since), "That needs by, as in by=site,week.")
            return pd.DataFrame(tables.counts_columns(self._workspace.current_labels()))
        query = Query(by=by, effort=effort, samples=samples, taxa=taxa, since=since)
        return count_table(self._workspace, query).frame()

    def scores(self) -> dict[str, float]:
        """Score the labels as they are now against the run's `data.truth`, if it had one."""
        return Results(labels=self._workspace.current_labels()).scores

    def members(self, label: str) -> list[str]:
        """List the images of a class or a cluster, from the most typical to the least."""
        labels = self._workspace.current_labels()
        rows = np.flatnonzero(labels.class_ids == self._class_of(label))
        return self._ids_of(learning.by_typicality(self._workspace.index, rows))

    def file(self, image: ImageId) -> Path | None:
        """Return where an image's file is now, or None if it is gone, has changed or never was."""
        self._workspace.sync()
        (row,) = self._rows_of([image])
        return self._workspace.files.file(row)

    def suggest(self, n: int = 10) -> list[str]:
        """Return the `n` images of the latest batch whose answers teach the most, the best first.

        The answer to a typical one also names its cluster, if that has no name yet.
        """
        require(n >= 0, f"n must be a whole number from 0 up, not {n!r}.")
        labels = self._workspace.current_labels()
        index = self._workspace.index
        rows = learning.suggest(index, labels, learning.infer(index, labels), count=n).rows.tolist()
        ids = self._ids_of(rows)
        self._workspace.note_questions(rows)
        return ids

    def suggest_merges(self, n: int = 10) -> list[tuple[str, str]]:
        """Return the `n` pairs of labels that look most alike, for `merge` or `keep_apart`."""
        labels = self._workspace.current_labels()
        pairs = learning.likely_merges(self._workspace.index, labels, n)
        return [(labels.names[first], labels.names[second]) for first, second in pairs]

    def slips(self) -> dict[str, str]:
        """Return the images whose label the other labels contradict most, the worst first.

        Each comes with its likelier label. Answering it again, either way, takes it off the list.
        """
        labels = self._workspace.current_labels()
        return {labels.catalog.ids[row]: labels.names[likelier] for row, likelier in labels.doubts}

    def followers(self) -> dict[str, str]:
        """Return the other images whose label the last action changed, with their new labels."""
        labels = self._workspace.current_labels()
        rows = self._workspace.followers()
        return {labels.catalog.ids[row]: labels.names[labels.class_ids[row]] for row in rows}

    def search(self, text: str) -> list[str]:
        """List the images whose id holds `text`, in any letter case. File names match first."""
        self._workspace.sync()
        return self._ids_of(self._workspace.labels.catalog.search(text))

    def similar(self, image: ImageId, n: int = 40) -> list[str]:
        """List the `n` images that are most like `image`, the nearest first."""
        self._workspace.sync()
        (row,) = self._rows_of([image])
        return self._ids_of(learning.rows_like(self._workspace.index, row, n))

    # Acting

    def name(self, label: str, name: str) -> None:
        """Name a cluster, or rename a class. A name that exists merges the two.

        A cluster's name vouches for the typical images among its first 40 `members`.
        """
        with self._acting() as draft:
            class_id = self._class_of(label)
            shown = learning.first_page(self._workspace.index, draft.labels, class_id)
            steps.name(draft, class_id, str(name), shown)

    def merge(self, label: str, into: str) -> None:
        """Put all images of one class or cluster into another."""
        with self._acting() as draft:
            class_id = self._class_of(label)
            shown = learning.first_page(self._workspace.index, draft.labels, class_id)
            steps.merge(draft, class_id, self._class_of(into), shown)

    def keep_apart(self, first: str, second: str) -> None:
        """Say that two classes or clusters differ, so that they are not suggested again."""
        with self._acting() as draft:
            steps.keep_apart(draft, self._class_of(first), self._class_of(second))

    def split(self, label: str, parts: int = 2) -> list[str]:
        """Divide a class or a cluster, and return the labels of its parts.

        The first part keeps the label, and all images that were given or confirmed.
        """
        with self._acting() as draft:
            class_id = self._class_of(label)
            rows = learning.split_parts(self._workspace.index, draft.labels, class_id, parts)
            steps.split(draft, class_id, rows)
        made = [each.class_id for each in draft.changes if isinstance(each, Name)]
        return [self._workspace.labels.names[each] for each in [class_id, *made]]

    def answer(self, answers: Mapping[Any, Any], *, seen: Iterable[Any] = ()) -> None:
        """Give images their classes, as one action.

        Args:
            answers: A label for each image. It may be a new name, a cluster, or `"(junk)"`.
            seen: The images among which these were picked out, such as a page of a class. The
                others of them keep their labels, as guesses, and follow no later answer.
        """
        if len(answers):
            with self._acting() as draft:
                steps.answer(draft, accepted=self._by_row(answers), rejected={})
                class_ids = draft.labels.class_ids
                steps.keep(draft, {row: int(class_ids[row]) for row in self._rows_of(seen)})

    def reject(self, rejections: Mapping[Any, Any]) -> None:
        """Say, for each of some images, one class or cluster that it is not in."""
        if len(rejections):
            with self._acting() as draft:
                steps.answer(draft, accepted={}, rejected=self._by_row(rejections))

    def accept(self, label: str, images: Iterable[Any], *, but: Iterable[Any] = ()) -> None:
        """Accept a page of `images` as members of `label`, `but` for those that are unticked.

        The ticked ones count as confirmed. They teach less than answers that were given one by one.
        """
        with self._acting() as draft:
            class_id = self._class_of(label)
            rejected = dict.fromkeys(self._rows_of(but), class_id)
            accepted = {row: class_id for row in self._rows_of(images) if row not in rejected}
            steps.answer(draft, accepted, rejected, are_ticks=True)

    def skip(self, images: Iterable[Any]) -> None:
        """Set images aside, so that `suggest` does not return them again."""
        with self._acting() as draft:
            steps.skip(draft, list(dict.fromkeys(self._rows_of(images))))

    def read_answers(self, file: str | Path, *, encoding: str = "utf-8") -> None:
        """Take the corrections in an edited copy of the table, as one action."""
        from byop_lightning.project.answers.spreadsheet import read_answers

        with self._acting() as draft:
            read_answers(draft, absolute(file), encoding)

    def join(self, folder: str | Path) -> None:
        """Take the names and answers of another copy of the project, as one action.

        Where the two have answered differently, this one's answer stands, and a warning says so.
        """
        from byop_lightning.project.answers.joining import join

        other = workspace_of(Project.open(folder, trust=self._workspace.trust))
        theirs = other.current_labels()
        with self._acting() as draft:
            join(draft, other.history, theirs, name=other.folder.path.name)
        log.info("%s.", draft.summary)

    def undo(self) -> str:
        """Take back the last action, which may be the adding of a batch, and say what it was."""
        with self._workspace.changing():
            action = self._workspace.undo()
            self._show_restored_state()
        return action.summary

    def redo(self) -> str:
        """Take the action that was undone last again, and say what it was."""
        with self._workspace.changing():
            action = self._workspace.redo()
            self._show_restored_state()
        return action.summary

    def choose_features(
        self,
        *,
        dry_run: bool = False,
        model: str | Path | None = None,
        accelerator: str | None = None,
        cache_dir: str | Path | None = None,
    ) -> "FeatureAdvice":
        """Let the labels and the answers choose among the model's outputs again, as one action.

        It first logs what it expects to gain, and how long that takes. Names and answers stay, and
        the other images are grouped afresh. If no output is clearly better, nothing changes.

        Args:
            dry_run: Whether to return the advice alone. The other arguments are those of `add`.
        """
        from byop_lightning.project.batches.features import Rechooser

        workspace = self._workspace
        with workspace.changing():
            embedder = workspace.embedder(model=model, accelerator=accelerator, cache_dir=cache_dir)
            rechooser = Rechooser(workspace, embedder)
            advice = rechooser.advise()
            log.info("%s", advice.text)
            if advice.features != advice.current and not dry_run:
                rechooser.switch_to(advice.features)
                update_files(workspace)
        return advice

    # Checking

    def start_check(self, size: int = 300, where: Mapping[str, Any] | None = None) -> list[str]:
        """Draw a random sample of the unlabelled images, to be labelled blindly with `check`.

        Args:
            where: Limits it to the images with these values, as in `{"site": "north"}`. Any day
                stands for its `week`.
        """
        with self._acting() as draft:
            steps.start_check(draft, size, where)
        labels = self._workspace.labels
        sample, _ = labels.state.checks[-1]
        return self._ids_of(labels.catalog.rows_of(sample.numbers))

    def check(self, answers: Mapping[Any, Any] | None = None) -> CheckResult | None:
        """Give the true classes of images of a sample, and return what it says so far.

        The result is about the images that the sample was drawn from, as they were labelled then.
        Its intervals are wider until the whole sample is answered, to allow for looking. Without
        `answers` it is that of the latest check, and None until that has an answer.
        """
        numbers = []
        if answers is not None and len(answers):
            with self._acting() as draft:
                truths = self._by_row(answers)
                steps.check(draft, truths)
                numbers = draft.labels.catalog.numbers[list(truths)].tolist()
        self._workspace.sync()
        labels = self._workspace.labels
        estimates = estimates_of(labels, labels.state.check_with(numbers) or 0)
        if estimates is None:
            return None
        return CheckResult(
            size=estimates.size,
            accuracy=estimates.accuracy,
            shares={labels.names[each]: share for each, share in estimates.shares.items()},
            of_guesses=estimates.of_guesses,
            of_latest_batch=estimates.of_latest_batch,
        )

    # New images

    def add(
        self,
        images: Any = None,
        *,
        labeled: Any = None,
        labels: Any = None,
        truth: Any = None,
        model: str | Path | None = None,
        accelerator: str | None = None,
        cache_dir: str | Path | None = None,
        **table_options: Any,
    ) -> Added:
        """Take in the next batch. Only images that the project lacks are embedded.

        Earlier images keep their labels, and need not be at hand. A new one joins a class or a
        cluster, or starts a cluster with a new number.

        Args:
            images: A folder, a table of images, features in a file or a matrix, or a list.
            labeled: A folder with a folder for each class, or more images in memory.
            labels: A table of labels for a folder or a file of features. For `labeled` images in
                memory, their classes.
            truth: The true classes, for the scores alone, in the same form as `labels`.
            model: Where the pretrained model is now, if it has moved. Other weights are refused.
            accelerator: `auto`, `cpu`, `cuda` or `mps`. By default `cpu` if the run said so.
            cache_dir: Where features are cached. By default the run's own, if this machine has it.
            **table_options: `path_column`, `label_column` and `encoding`, for the tables. And
                `group_column`, `group_pattern` or `date_format`, by default the project's own.
        """
        from byop_lightning.io.sources import read_source, source_of
        from byop_lightning.project.batches.adding import add_listing

        require(images is not None or labeled is not None, "Give the next batch as images=DIR.")
        kind, arguments = source_of(images, labeled, labels)
        workspace = self._workspace
        with workspace.changing():
            embedder = workspace.embedder(model=model, accelerator=accelerator, cache_dir=cache_dir)
            defaults = workspace.settings.grouping | {
                "cache_dir": embedder.cache_dir,
                "needs_pool": False,
                "not_labels": list(workspace.labels.catalog.columns.cells),
                "earlier_date_format": workspace.labels.catalog.columns.date_format,
            }
            listing = read_source(kind, arguments | table_options | {"truth": truth}, defaults)
            count = add_listing(workspace, listing, embedder, table_options)
            update_files(workspace, with_report=True)
        if count == 0:
            return Added(num_images=0, new_classes=[])
        now = workspace.labels
        log.info("\n%s", batch_text(now))
        if workspace.bursts.notice:
            log.info("%s", workspace.bursts.notice)
        if workspace.drift():
            log.warning("%s", workspace.drift())
        return Added(
            num_images=count, new_classes=[now.names[each] for each in now.latest_clusters]
        )

    def predict(
        self,
        images: Any,
        *,
        open_pool: bool | None = None,
        adapt: bool = False,
        model: str | Path | None = None,
        accelerator: str | None = None,
        cache_dir: str | Path | None = None,
        **table_options: Any,
    ) -> list[Assignment]:
        """Label images without adding them. The other arguments are those of `predict_images`.

        Args:
            adapt: Whether to take the images as one batch, and to bootstrap its prior. Otherwise
                each image's result depends on that image alone.
        """
        from byop_lightning.project.predict import Predictor

        predictor = Predictor(
            self._workspace, open_pool, model=model, accelerator=accelerator, cache_dir=cache_dir
        )
        return predictor.predict(images, adapt, **table_options)

    def expected_accuracy(self) -> Interval:
        """Estimate the share of the next batch that `predict` gets right, with a 95% interval.

        The value is for today's mix of classes. The interval allows for another mix, and for an
        unseen class. It narrows as the project's batches turn out to be alike.
        """
        return self._workspace.forecaster().accuracy

    def threshold(self, precision: float) -> "Threshold":
        """Return the `confidence` from which a share `precision` of the predictions is right.

        Its other field, `left_to_person`, is the expected share of new images below it. It holds
        for images of the project's own kinds. The command `predict` also tests a batch for others.
        """
        return self._workspace.forecaster().threshold(precision)

    # Writing

    def snapshot(self, name: str) -> None:
        """Name the project as it is now, so that `open(at=name)` gives the same tables for good."""
        name = normal_name(str(name)).strip()
        require(name and name.isprintable(), "A snapshot needs a name, on one line.")
        with self._workspace.changing():
            self._workspace.take_snapshot(name)

    def snapshots(self) -> list[str]:
        """List the names of the snapshots, from the first."""
        self._workspace.sync()
        return list(self._workspace.store.snapshots)

    def export(
        self,
        out: str | Path,
        format: str = "folders",
        *,
        guessed: bool = True,
        links: bool = False,
        skip_missing: bool = False,
        split: float | None = None,
        afresh: bool = False,
        by: str | Sequence[str] | None = None,
        effort: str | None = None,
        samples: str | Path | None = None,
        taxa: str | Path | Mapping[str, str] | None = None,
        since: str | None = None,
        size: int | None = None,
        where: Mapping[str, Any] | None = None,
        model: str | Path | None = None,
    ) -> Path:
        """Write the images with their labels, their counts or a classifier, and return `out`.

        An image whose file has changed since it was labelled is named in a warning, and left out.

        Args:
            out: A path that does not exist yet.
            format: `folders`, `csv`, `counts`, `fiftyone`, `label_studio`, `ecotaxa` or `model`.
                Or `questions` or `check`, a table to fill in and to give to `read_answers`.
            guessed: Whether to include the images whose label nobody has given or confirmed.
            links: Whether to link the images, in place of copying them.
            skip_missing: Whether to leave out images whose file is gone, in place of refusing.
            split: With it, the folders lie in `train` and `val`. It is the share of each class that
                goes to `val`, as far as its given and confirmed images reach. See `plan_split`.
            afresh: Whether to forget the sides of earlier splits, which images otherwise keep.
            by: As in `counts`, and so are `effort`, `samples` and `taxa`.
            since: A snapshot. `counts` then say what has changed, and `csv` gains `label_then`.
            size: The number of `questions`, 50 by default, or the size of a `check`, 300.
            where: As in `start_check`. Without it and `size`, an unfinished check goes on.
            model: Where the pretrained model is now, if it has moved.
        """
        request = Request(
            out=absolute(out),
            format=format,
            guessed=guessed,
            links=links,
            skip_missing=skip_missing,
            split=split,
            afresh=afresh,
            by=by,
            effort=effort,
            samples=samples,
            taxa=taxa,
            since=since,
            size=size,
            where=where,
        )
        request.check()
        require(model is None or format == "model", "model.name goes with format=model.")
        from byop_lightning.project.export.sheets import export_ecotaxa, write_sheet

        remove_drafts(request.out.parent)
        workspace = self._workspace
        if format == "model":
            from byop_lightning.project.export.model import export_model

            export_model(workspace, workspace.embedder(model=model, accelerator="cpu"), request.out)
        elif split is not None:
            from byop_lightning.project.export.split import export_split

            export_split(workspace, request)
        elif format in ("questions", "check"):
            images = self._sample_for(request) if format == "check" else self.suggest(size or 50)
            require(images, "Every image has its answer, so there is nothing to ask.")
            write_sheet(workspace, self._rows_of(images), request.out, is_blind=format == "check")
        elif format == "ecotaxa":
            export_ecotaxa(workspace.current_labels(), workspace.files, request)
        else:
            export_dataset(workspace, request)
        return request.out

    def plan_split(
        self, split: float = 0.2, *, guessed: bool = True, afresh: bool = False
    ) -> "SplitPlan":
        """Say what `export` would write with these arguments, and which answers would mend it.

        The result has `num_train`, `num_val`, the labels `without_val`, the images `left_out` by
        reason, and the ids `to_confirm`. Answer those, and plan again.
        """
        from byop_lightning.project.export.split import plan_split

        require(0 < split < 1, f"split is the share for validation, and cannot be {split}.")
        return plan_split(self._workspace, split, guessed, afresh)

    def write_report(self, by: str | Sequence[str] = ()) -> Path:
        """Bring `report.html` up to date, which takes a few seconds, and return its path.

        Args:
            by: The columns of its first grid of counts. By default it chooses them itself.
        """
        workspace = self._workspace
        with workspace.changing():
            fields = fields_in(by, workspace.labels.catalog)
            breakdown = Breakdown.of(workspace.labels.catalog)
            for field in fields:  # Refuse a wrong name before any file is touched.
                breakdown.cells(field)
            update_files(workspace, with_report=True, by=fields)
        return workspace.folder.path / "report.html"

    @contextmanager
    def _acting(self) -> Iterator[steps.Draft]:
        """Take what the block adds to a draft as one action, with the guesses that follow."""
        workspace = self._workspace
        with workspace.changing():
            workspace.current_labels()
            draft = workspace.draft()
            yield draft
            if draft.changes:
                labels = workspace.preview(draft)
                has_learnt = labels.guessed_at == labels.action.id
                workspace.do(draft, labels.guesses if has_learnt else None)
                update_files(workspace)
                num_junk = len(workspace.newly_junk())
                if num_junk:
                    images = counted(num_junk, "rejected image")
                    log.warning("No other class fits %s, so the label is (junk).", images)

    def _sample_for(self, request: Request) -> list[str]:
        """Return what the latest check still lacks or else, and if asked to, a new sample."""
        labels = self._workspace.current_labels()
        for sample, checked in labels.state.checks[-1:]:
            lacking = [number for number in sample.numbers if number not in checked]
            if lacking and not (request.size or request.where):
                return self._ids_of(labels.catalog.rows_of(lacking))
        return self.start_check(request.size or 300, request.where)

    def _show_restored_state(self) -> None:
        if not self._workspace.labels.is_current:
            log.info("No guesses were stored for this state, so they are worked out again.")
        update_files(self._workspace)

    def _class_of(self, label: str) -> int:
        class_id = self._workspace.labels.state.find(normal_name(str(label)).strip())
        if class_id is None:
            raise InputError(f"There is no class or cluster {label!r}. counts() lists the labels.")
        return class_id

    def _by_row(self, answers: Mapping[Any, Any]) -> dict[int, str]:
        """Turn the images of `answers` into rows, and their labels into text."""
        by_image = dict(answers.items())
        for image, label in by_image.items():
            if is_missing(label):
                raise InputError(f"The label for {image} is {label!r}. Leave that image out.")
        return dict(zip(self._rows_of(by_image), map(str, by_image.values()), strict=True))

    def _rows_of(self, images: Iterable[Any]) -> list[int]:
        """Find the rows of `images`, which are ids or the paths of files."""
        workspace = self._workspace
        row_of_id = workspace.labels.catalog.row_of_id
        typed = list(map(str, images))
        names = [name if name in row_of_id else str(absolute(name)) for name in typed]
        if not row_of_id.keys() >= set(names):
            places = workspace.files.places
            row_of_id = {str(x): row for row in row_of_id.values() for x in places(row)} | row_of_id
        for image, name in zip(typed, names, strict=True):
            require(
                name in row_of_id, f"The project has no image {image!r}. table() lists the ids."
            )
        return [row_of_id[name] for name in names]

    def _ids_of(self, rows: Iterable[int]) -> list[str]:
        ids = self._workspace.labels.catalog.ids
        return [ids[row] for row in rows]


def workspace_of(project: Project) -> Workspace:
    """Return what a `project` works through, for the page and the runs."""
    return project._workspace


def _tell_of_fork(workspace: Workspace, previous: str) -> None:
    """Warn if the run that this one was copied from has had answers since."""
    folder = RunFolder(absolute(previous))
    shared = {(action.time, action.summary) for action in workspace.history.actions.values()}
    joined = max((each.time for each in changes_in(workspace.history.done, Join)), default="")
    with suppress(InputError):
        theirs = Workspace.open(folder, workspace.trust).history.done if folder.holds_review else []
        if any(x.time > joined and (x.time, x.summary) not in shared for x in theirs[1:]):
            log.warning(
                "%s has had answers since this run was made from it. To take them in: "
                "python -m byop_lightning.review run=%s join=%s",
                previous,
                shlex.quote(str(workspace.folder.path)),
                shlex.quote(previous),
            )
