"""`Project`: a run on your own data, and all that a person can do with it."""

import logging
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from byop_lightning.io.images.decoding import UnreadableImage
from byop_lightning.project import actions
from byop_lightning.project.breakdown import fields_in
from byop_lightning.project.check import Interval, estimates_of
from byop_lightning.project.core import ProjectCore
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.history import History, Step
from byop_lightning.project.labels import Labels
from byop_lightning.project.outputs import export, summaries, tables
from byop_lightning.project.outputs.results import Results
from byop_lightning.project.outputs.tables import Assignment
from byop_lightning.project.state import brings_first_guesses
from byop_lightning.project.store import Store
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.labels import is_missing
from byop_lightning.utils.ownership import REVIEW, REVIEW_TABLES
from byop_lightning.utils.storage import absolute
from byop_lightning.utils.text import normal_name

if TYPE_CHECKING:
    import pandas as pd

    from byop_lightning.project.forecast import Threshold
    from byop_lightning.project.rechoosing import FeatureAdvice

log = logging.getLogger(__name__)

ImageId = str | Path | int


class Added(NamedTuple):
    """What a batch has brought."""

    num_images: int
    """How many of its images were new to the project."""
    new_classes: list[str]
    """The labels of the clusters that no earlier image is in."""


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


class Project(ProjectCore):
    """A run's folder: its images, their features, every answer, and the labels that follow.

    Open one with `Project.open`. An image goes by its `id` in `table()`, and a class or a cluster
    by its `label` there. Each change is on the disk when its call returns, and can be undone. The
    guesses and the tables in the folder are up to date by then, too. The review page may be open
    at the same time.

    Bad input raises `InputError`, and changes nothing.
    """

    _suggested: frozenset[str] = frozenset()

    @classmethod
    def open(
        cls, folder: str | Path, *, images: str | Path | None = None, trust: str | None = None
    ) -> Self:
        """Open the run in `folder`, of this release or of an earlier one.

        Args:
            images: A folder in which to find the images by their content, if they have moved.
            trust: Packages of your own, separated by commas, whose classes the run may name.
        """
        run = RunFolder(absolute(folder))
        run.check_finished()
        project = cls.load(run, trust)
        if images is not None:
            project.find_images(absolute(images))
        if project.has_lost_review:
            project._restore()
        project._tell_of_fork()
        return project

    def _restore(self) -> None:
        from byop_lightning.project.joining import restore

        table = self.folder.path / REVIEW_TABLES[0]
        log.warning("%s is gone, so the names and answers are taken from %s.", REVIEW, table)
        try:
            self._act(lambda history, labels: restore(history, labels, table))
        except InputError as error:
            log.warning("That failed, and the table will be kept. %s", error)

    def _tell_of_fork(self) -> None:
        """Warn if the run that this one was copied from has had answers since."""
        previous = self.folder.read_config()["previous"]
        store = Store(absolute(previous or self.folder.path) / REVIEW)
        if not previous or not store.path.is_file():
            return
        own = self.history.actions
        shared = {(action.time, action.summary) for action in own}
        joined = max(action.change.get("joined", "") for action in self.history.done)
        with suppress(InputError):
            later = [x for x in History(store.actions()).done[1:] if x.time > joined]
            if any((action.time, action.summary) not in shared for action in later):
                log.warning(
                    "%s has had answers since this run was made from it. To take them in: "
                    "python -m byop_lightning.review run=%s join=%s",
                    previous,
                    shlex.quote(str(self.folder.path)),
                    shlex.quote(previous),
                )

    def __repr__(self) -> str:
        return f"Project({str(self.folder.path)!r}: {summaries.headline(self.labels)})"

    # Looking

    def table(self) -> "pd.DataFrame":
        """Return a row for each image, with the columns of `dataset.csv`. Yours come last."""
        labels = self.current_labels()
        frame = tables.data_frame(tables.label_columns(labels), labels.catalog.columns)
        return frame.astype({"cluster": "Int64"})

    def counts(self, by: str | Sequence[str] | None = None) -> "pd.DataFrame":
        """Return each label's unlabelled images, in all and by batch, as in `counts.csv`.

        Args:
            by: Columns of `table()`, or periods such as `week`. With them, there is a row for each
                mix of a label and their values. It counts all `images`, the labelled ones too, and
                says how many of them are `guessed`.
        """
        import pandas as pd

        labels = self.current_labels()
        if by is None:
            return pd.DataFrame(tables.counts_columns(labels))
        fields = fields_in(by, labels.catalog)
        frame = tables.data_frame(*tables.counts_by(labels, fields))
        return frame[["label", *fields, "images", "guessed"]]

    def scores(self) -> dict[str, float]:
        """Score the labels as they are now against the run's `data.truth`, if it had one."""
        return Results(labels=self.current_labels()).scores

    def members(self, label: str) -> list[str]:
        """List the images of a class or a cluster, from the most typical to the least."""
        labels = self.current_labels()
        rows = np.flatnonzero(labels.group == _group_of(labels, label))
        return _ids_of(labels, self.by_typicality(rows))

    def file(self, image: ImageId) -> Path | None:
        """Return where an image's file is now, or None if it is gone, has changed or never was."""
        self.sync()
        (row,) = _rows_of(self.labels, {image: ""})
        try:
            source = self.files.source(row)
        except UnreadableImage:
            return None
        return source if isinstance(source, Path) else None

    def suggest(self, n: int = 10) -> list[str]:
        """Return the `n` images of the latest batch whose answers teach the most, the best first.

        The answer to a typical one also names its cluster, if that has no name yet.
        """
        require(n >= 0, f"n must be a whole number from 0 up, not {n!r}.")
        labels = self.current_labels()
        rows = self.prepare_refit(num_questions=n)().questions
        self._suggested |= {labels.catalog.keys[row] for row in rows}
        return _ids_of(labels, rows)

    def suggest_merges(self, n: int = 10) -> list[tuple[str, str]]:
        """Return the `n` pairs of labels that look most alike, for `merge` or `keep_apart`."""
        labels = self.current_labels()
        pairs = self.likely_merges(n)
        return [(labels.names[first], labels.names[second]) for first, second in pairs]

    def slips(self) -> dict[str, str]:
        """Return the images whose label the other labels contradict most, the worst first.

        Each comes with its likelier label. Answering it again, either way, takes it off the list.
        """
        labels = self.current_labels()
        return {labels.catalog.ids[row]: labels.names[group] for row, group in self.doubted()}

    def followers(self) -> dict[str, str]:
        """Return the other images whose label the last action changed, with their new labels."""
        labels = self.current_labels()
        rows = self.following_rows()
        return {labels.catalog.ids[row]: labels.names[labels.group[row]] for row in rows}

    def search(self, text: str) -> list[str]:
        """List the images whose id holds `text`, in any letter case."""
        self.sync()
        return _ids_of(self.labels, self.labels.catalog.search(text))

    def similar(self, image: ImageId, n: int = 40) -> list[str]:
        """List the `n` images that are most like `image`, the nearest first."""
        self.sync()
        (row,) = _rows_of(self.labels, {image: ""})
        return _ids_of(self.labels, self.rows_like(row, n))

    # Acting

    def name(self, label: str, name: str) -> None:
        """Name a cluster, or rename a class. A name that exists merges the two.

        A cluster's name vouches for the typical images among its first 40 `members`.
        """

        def step(history: History, labels: Labels) -> Step:
            group = _group_of(labels, label)
            return actions.name(history, labels, group, str(name), shown=self.first_page(group))

        self._act(step)

    def merge(self, label: str, into: str) -> None:
        """Put all images of one class or cluster into another."""

        def step(history: History, labels: Labels) -> Step:
            group = _group_of(labels, label)
            other = _group_of(labels, into)
            return actions.merge(history, labels, group, other, shown=self.first_page(group))

        self._act(step)

    def keep_apart(self, first: str, second: str) -> None:
        """Say that two classes or clusters differ, so that they are not suggested again."""

        def step(history: History, labels: Labels) -> Step:
            pair = _group_of(labels, first), _group_of(labels, second)
            return actions.keep_apart(history, labels, *pair)

        self._act(step)

    def split(self, label: str, parts: int = 2) -> list[str]:
        """Divide a class or a cluster, and return the labels of its parts.

        The first part keeps the label, and all images that were given or confirmed.
        """

        def step(history: History, labels: Labels) -> Step:
            group = _group_of(labels, label)
            return actions.split(history, labels, group, self.split_parts(group, parts))

        labels = self._act(step)
        made = [group for group, _, _ in self.history.done[-1].change["groups"]]
        return [labels.names[group] for group in [_group_of(labels, label), *made]]

    def answer(self, answers: Mapping[Any, Any]) -> None:
        """Give images their classes, as one action.

        Args:
            answers: A label for each image. It may be a new name, a cluster, or `"(junk)"`.
        """

        def step(history: History, labels: Labels) -> Step:
            accepted = _rows_of(labels, _checked(answers))
            asked = [row for row in accepted if labels.catalog.keys[row] in self._suggested]
            return actions.answer(history, labels, accepted=accepted, rejected={}, asked=asked)

        if len(answers):
            self._act(step)

    def reject(self, rejections: Mapping[Any, Any]) -> None:
        """Say, for each of some images, one class or cluster that it is not in."""

        def step(history: History, labels: Labels) -> Step:
            rejected = _rows_of(labels, _checked(rejections))
            return actions.answer(history, labels, accepted={}, rejected=rejected)

        if len(rejections):
            self._act(step)

    def accept(self, label: str, images: Iterable[Any], *, but: Iterable[Any] = ()) -> None:
        """Accept a page of `images` as members of `label`, `but` for those that are unticked.

        The ticked ones count as confirmed. They teach less than answers that were given one by one.
        """

        def step(history: History, labels: Labels) -> Step:
            group = _group_of(labels, label)
            rejected = dict.fromkeys(_rows_of(labels, dict.fromkeys(but, label)), group)
            rows = _rows_of(labels, dict.fromkeys(images, label))
            accepted = {row: group for row in rows if row not in rejected}
            return actions.answer(history, labels, accepted, rejected, are_ticks=True)

        self._act(step)

    def skip(self, images: Iterable[Any]) -> None:
        """Set images aside, so that `suggest` does not return them again."""

        def step(history: History, labels: Labels) -> Step:
            return actions.skip(history, labels, list(_rows_of(labels, dict.fromkeys(images, ""))))

        self._act(step)

    def read_answers(self, file: str | Path, *, encoding: str = "utf-8") -> None:
        """Take the corrections in an edited copy of the table, as one action."""
        from byop_lightning.project.corrections import read_corrections

        self._act(
            lambda history, labels: read_corrections(history, labels, absolute(file), encoding)
        )

    def join(self, folder: str | Path) -> None:
        """Take the names and answers of another copy of the project, as one action.

        Where the two have answered differently, this one's answer stands, and a warning says so.
        """
        from byop_lightning.project.joining import join

        other = Project.open(folder, trust=self.trust)
        theirs = other.current_labels()
        name = other.folder.path.name
        self._act(lambda history, labels: join(history, labels, other.history, theirs, name))
        log.info("%s.", self.history.done[-1].summary)

    def undo(self) -> str:
        """Take back the last action, which may be the adding of a batch, and say what it was."""
        with self.changing():
            action = self.step_back()
            self.write_files(with_report=brings_first_guesses(action.change))
        return action.summary

    def redo(self) -> str:
        """Take the action that was undone last again, and say what it was."""
        with self.changing():
            action = self.step_forward()
            self.write_files(with_report=brings_first_guesses(action.change))
        return action.summary

    def _act(self, make_step: Callable[[History, Labels], Step | None]) -> Labels:
        with self.changing():
            labels = self.current_labels()
            step = make_step(self.history, labels)
            if step:
                self.do(step)
                self.write_files(with_report=False)
        return self.labels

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
        from byop_lightning.project.rechoosing import Rechooser

        with self.changing():
            embedder = self.embedder(model=model, accelerator=accelerator, cache_dir=cache_dir)
            rechooser = Rechooser(self, embedder)
            advice = rechooser.advise()
            log.info("%s", advice.text)
            if advice.features != advice.current and not dry_run:
                batch = rechooser.batch_with(advice.features)
                contents = replace(
                    self.contents,
                    catalog=self.labels.catalog,
                    batches=[*self.batches, batch],
                    settings=embedder.settings_now(),
                )
                self.take_contents(contents, batch.step)
                self.write_files(with_report=True)
        return advice

    # Checking

    def start_check(self, size: int = 300) -> list[str]:
        """Draw a random sample of the unlabelled images. Label it, unguided, with `check`."""
        labels = self._act(lambda history, labels: actions.start_check(history, labels, size))
        assert labels.state.check
        return _ids_of(labels, np.array(labels.state.check["rows"]))

    def check(self, answers: Mapping[Any, Any] | None = None) -> CheckResult | None:
        """Give the true classes of images of the sample, and return what it says so far.

        The accuracy is that of the labels as they stood when the check began. Its interval is
        wider until the whole sample is answered, to allow for looking. The result is None until
        the check has an answer.
        """
        if answers is not None and len(answers):
            truths = _checked(answers)
            self._act(
                lambda history, labels: actions.check(history, labels, _rows_of(labels, truths))
            )
        self.sync()
        estimates = estimates_of(self.labels)
        if estimates is None:
            return None
        shares = {self.labels.names[group]: share for group, share in estimates.shares.items()}
        return CheckResult(
            size=estimates.size,
            accuracy=estimates.accuracy,
            shares=shares,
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
                `group_column` or `group_pattern`, which by default are the project's own.
        """
        from byop_lightning.project.adding import read_batch

        with self.changing():
            embedder = self.embedder(model=model, accelerator=accelerator, cache_dir=cache_dir)
            listing = read_batch(
                images,
                labeled=labeled,
                labels=labels,
                truth=truth,
                cache_dir=embedder.cache_dir,
                not_labels=list(self.labels.catalog.columns.cells),
                **self.contents.settings.with_groups(table_options),
            )
            size_before = len(self.labels.catalog)
            has_new_images = self.add_listing(listing, embedder)
            self.write_files(with_report=True)
        now = self.labels
        if not has_new_images:
            return Added(num_images=0, new_classes=[])
        log.info("\n%s", summaries.batch_text(now))
        drift = self.drift()
        if drift:
            log.warning("%s", drift)
        new_classes = [now.names[group] for group in now.new_clusters]
        return Added(num_images=len(now.catalog) - size_before, new_classes=new_classes)

    def predict(
        self,
        images: Any,
        *,
        open_pool: bool | None = None,
        model: str | Path | None = None,
        accelerator: str | None = None,
        cache_dir: str | Path | None = None,
    ) -> list[Assignment]:
        """Label images without adding them. The arguments are those of `predict_images`."""
        from byop_lightning.project.predicting import Predictor, list_new, voters_of

        embedder = self.embedder(model=model, accelerator=accelerator, cache_dir=cache_dir)
        listing = list_new(images, embedder.cache_dir)
        labels = self.current_labels()
        settings = self.contents.settings
        asks_heads = self.asks_heads
        has_voters = not asks_heads or (settings.marks_doubts and not settings.has_backbone)
        predictor = Predictor(
            embedder=embedder,
            state=labels.state,
            anchors=tables.cluster_anchors(labels),
            voters=voters_of(self.index, labels) if has_voters else None,
            asks_heads=asks_heads,
            forecaster=None if asks_heads else self.forecaster(open_pool),
        )
        return predictor.predict(listing, open_pool)

    def expected_accuracy(self) -> Interval:
        """Estimate the share of new images that `predict` gets right, with a 95% interval.

        It holds for images like the project's own, from other groups. Unlike a check, which is
        about today's labels, it needs no sample.
        """
        return self.forecaster().accuracy

    def threshold(self, precision: float) -> "Threshold":
        """Return the `confidence` from which a share `precision` of the predictions is right.

        Its other field, `left_to_person`, is the expected share of new images below it.
        """
        return self.forecaster().threshold(precision)

    # Writing

    def export(
        self,
        out: str | Path,
        format: str = "folders",
        *,
        guessed: bool = True,
        links: bool = False,
        skip_missing: bool = False,
        split: float | None = None,
        by: str | Sequence[str] | None = None,
        model: str | Path | None = None,
    ) -> Path:
        """Write the images with their labels, their counts or a classifier, and return `out`.

        An image whose file has changed since it was labelled is named in a warning, and left out.

        Args:
            out: A path that does not exist yet.
            format: `folders`, `csv`, `counts`, `fiftyone`, `label_studio` or `model`.
            guessed: Whether to include the images whose label nobody has given or confirmed.
            links: Whether to link the images, in place of copying them.
            skip_missing: Whether to leave out images whose file is gone, in place of refusing.
            split: With it, the folders lie in `train` and `val`. It is the share of each class's
                given and confirmed images that goes to `val`. The project remembers the sides.
            by: The columns by which `counts` are divided.
            model: Where the pretrained model is now, if it has moved.
        """
        request = export.Request(
            out=absolute(out),
            format=format,
            guessed=guessed,
            links=links,
            skip_missing=skip_missing,
            split=split,
            by=by,
        )
        request.check()
        require(model is None or format == "model", "model.name goes with format=model.")
        if format == "model":
            from byop_lightning.project.outputs.model_export import export_model

            export_model(self, self.embedder(model=model, accelerator="cpu"), request.out)
        elif split is not None:
            from byop_lightning.project.outputs.split_export import export_split

            with self.changing():
                export_split(self, request)
        else:
            export.export_dataset(self.current_labels(), self.files, request)
        return request.out

    def write_report(self, by: str | Sequence[str] = ()) -> Path:
        """Bring `report.html` up to date, which takes a few seconds, and return its path.

        Args:
            by: The columns of its first grid of counts. By default it chooses them itself.
        """
        with self.changing():
            fields = fields_in(by, self.labels.catalog)
            if fields:
                self.counts(fields)  # It refuses a wrong name before any file is touched.
            self.write_files(with_report=True, by=fields)
        return self.folder.path / "report.html"


def _group_of(labels: Labels, label: str) -> int:
    group = labels.state.find(normal_name(str(label)).strip())
    if group is None:
        raise InputError(f"There is no class or cluster {label!r}. counts() lists the labels.")
    return group


def _checked(answers: Mapping[Any, Any]) -> dict[Any, str]:
    """Turn the labels of `answers` into text, and refuse any that is missing."""
    for image, label in answers.items():
        require(not is_missing(label), f"The label for {image} is {label!r}. Leave that image out.")
    return {image: str(label) for image, label in answers.items()}


def _rows_of(labels: Labels, by_image: Mapping[Any, str]) -> dict[int, str]:
    """Turn the keys of `by_image`, which are ids or the images' paths, into rows."""
    rows = {path: row for row, path in enumerate(labels.catalog.paths) if path}
    rows |= {name: row for row, name in enumerate(labels.catalog.ids)}
    found = {}
    for image, label in by_image.items():
        row = rows.get(str(image), rows.get(str(absolute(str(image)))))
        if row is None:
            raise InputError(f"The project has no image {image!r}. table() lists the ids.")
        found[row] = label
    return found


def _ids_of(labels: Labels, rows: np.ndarray) -> list[str]:
    return [labels.catalog.ids[row] for row in rows.tolist()]
