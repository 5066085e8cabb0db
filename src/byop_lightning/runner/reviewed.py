"""A finished run together with its review, and the files that show the two."""

import csv
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from byop_lightning.config.build import require_trusted
from byop_lightning.config.settings import Config
from byop_lightning.embedding.pretrained import preprocessing_in
from byop_lightning.io.images.framing import Framing
from byop_lightning.migrations.configs import migrated
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.labels import Labels
from byop_lightning.project.outputs.report import write_report
from byop_lightning.project.outputs.result import Result
from byop_lightning.project.outputs.tables import read_assignments, write_assignments, write_prior
from byop_lightning.project.reporting import result_of
from byop_lightning.project.review import Review
from byop_lightning.project.space import Space
from byop_lightning.project.store import Store
from byop_lightning.project.table import write_counts, write_table
from byop_lightning.runner.inference import TrainedRun
from byop_lightning.runner.inventory import Inventory
from byop_lightning.runner.preparation import embed_data, plan_run
from byop_lightning.training.checkpoints import RECORD, read_checkpoint
from byop_lightning.training.verdict import Verdict
from byop_lightning.utils.errors import require
from byop_lightning.utils.ownership import REVIEW, REVIEW_TABLES, Ledger

log = logging.getLogger(__name__)


@dataclass
class ReviewedRun:
    """`inventory` and `review` have the same images, in the same order."""

    folder: RunFolder
    inventory: Inventory
    review: Review
    framing: Framing | None = None

    @classmethod
    def open(cls, folder: RunFolder, trust: str | None = None) -> "ReviewedRun":
        """Read a finished run, and write nothing. One without a review gets one in memory."""
        folder.read_config()
        require(folder.is_finished, f"This run has not finished. To go on: {folder.resume_command}")
        record = read_checkpoint(folder.checkpoint)[RECORD]
        verdict = Verdict.among(record["findings"])
        result = record["result"]
        store = Store(folder.path / REVIEW)
        review = Review.stored_in(store) if store.path.exists() else None
        if "inventory" in result:
            inventory = Inventory.unpacked(result["inventory"], verdict)
        else:
            inventory = _taken_again(folder, migrated(record["config"]), trust)
        review = review or inventory.new_review(result["base_names"], verdict)
        require(
            review.images.keys == inventory.keys,
            f"{store.path} is about other images than the run's. Restore them, or move it away.",
        )
        framing = None
        model = migrated(record["config"])["model"]
        if "frozen_weights" in result:
            framing = preprocessing_in(result["architecture"]).framing(model["side"], model["crop"])
        return cls(folder, inventory, review, framing)

    @cached_property
    def space(self) -> Space:
        return Space(self.review.images, self.inventory.features)

    @property
    def is_published(self) -> bool:
        """Whether the run's tables are those of the review."""
        return (self.folder.path / REVIEW_TABLES[1]).exists()

    def warn_of_missing_images(self) -> None:
        pairs = zip(self.inventory.ids, self.inventory.sources, strict=True)
        missing = [n for n, x in pairs if x is None or (isinstance(x, Path) and not x.is_file())]
        if missing:
            log.warning(
                "%d images have no file, such as %s. The page shows their names in their place.",
                len(missing),
                missing[0],
            )

    def make_lasting(self) -> None:
        """Give the review its file, if it has none. The caller holds the run's folder."""
        if self.review.store is None:
            store = Store(self.folder.path / REVIEW)
            store.create(self.review.images, self.review.actions[0].change)
            self.review.store = store

    def catch_up(self, may_write: bool) -> None:
        """Refit, if the guesses do not know all answers yet."""
        review = self.review
        if review.needs_refit and not review.is_untouched:
            self.space.prepare(review.store, may_write)
            review.take(self.space.refit(review.labels, is_untouched=False))
            if may_write and review.store:
                review.store.save("guessed", review.guessed._asdict())

    def publish(self, labels: Labels, with_report: bool, of_run: Result | None = None) -> None:
        """Write the run's tables as `labels` have them. Any that we did not write last is kept.

        Args:
            of_run: The run's own result, whose training and settings the report is to show.
        """
        images = self.review.images
        ledger = Ledger(self.folder.path)
        result = result_of(images, labels, self.inventory.features, self.inventory.sources)
        result.skipped = _skipped(self.folder.path / "skipped.csv")
        result.framing = self.framing
        if of_run:
            result = replace(result, history=of_run.history, settings=of_run.settings)
            result.passed_over = of_run.passed_over
        table, counts = REVIEW_TABLES
        writers = {
            "assignments.csv": lambda path: write_assignments(path, result.assignments),
            "prior.csv": lambda p: write_prior(
                p, result.numbers, result.estimated_prior, np.zeros(0)
            ),
            table: lambda path: write_table(path, images, labels, np.arange(len(images))),
            counts: lambda path: write_counts(path, images, labels),
        }
        if with_report:
            writers["report.html"] = lambda path: write_report(path, result)
        for name, write in writers.items():
            kept = ledger.set_aside(name)
            if kept:
                log.info("The earlier %s is kept as %s", name, kept)
            write(self.folder.path / name)
            ledger.add(name)


def _taken_again(folder: RunFolder, config: Config, trust: str | None) -> Inventory:
    """Read the images of an old run or a benchmark's, whose checkpoint does not list them."""
    require_trusted(config, trust)
    require(
        config["data"]["_target_"] != "byop_lightning.ArrayDataModule",
        "This run of an earlier release did not keep its images. Run it again.",
    )
    trained = TrainedRun(folder.path, trust)
    here = {"accelerator": trained.accelerator, "cache_dir": trained.cache_dir, "devices": 1}
    plan = embed_data(plan_run(config | here | {"export": None, "pretrained": None}))
    first = folder.path / "assignments-before-review.csv"
    assignments = read_assignments(first if first.exists() else folder.path / "assignments.csv")
    return Inventory.of(plan.data, trained.method.backbone, assignments)


def _skipped(file: Path) -> dict[str, str]:
    if not file.exists():
        return {}
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as lines:
        return {row[0]: row[1] for row in list(csv.reader(lines))[1:] if len(row) > 1}
