"""The figures that follow from a table of labels, and writing the files that show them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from byop_lightning.io.tables.writing import write_csv
from byop_lightning.project.labels import Labels
from byop_lightning.project.outputs import tables
from byop_lightning.utils.history import Row
from byop_lightning.utils.ownership import REVIEW_TABLES, Ledger

if TYPE_CHECKING:
    from byop_lightning.project.scores import Comparison

log = logging.getLogger(__name__)

Writers = dict[str, Callable[[Path], None]]
"""For each file's name, what writes it to a path."""


@dataclass(kw_only=True)
class Results:
    """A table of labels, with what a run that has just trained adds to it.

    Attributes:
        history: A row for each epoch.
        trained_shares: The prior that training estimated, by group.
        trained_scores: The scores of the last epoch.
    """

    labels: Labels
    history: list[Row] = field(default_factory=list)
    trained_shares: dict[int, float] | None = None
    trained_scores: dict[str, float] | None = None

    @cached_property
    def comparison(self) -> "Comparison | None":
        """The labels beside the truth, if there is one."""
        if not any(self.labels.catalog.truth):
            return None
        from byop_lightning.project.scores import Comparison

        return Comparison.of(self.labels)

    @cached_property
    def scores(self) -> dict[str, float]:
        if self.trained_scores is not None:
            return self.trained_scores
        return self.comparison.scores() if self.comparison else {}

    @cached_property
    def shares(self) -> dict[int, float]:
        """Each cluster's estimated share, by its group."""
        if self.trained_shares is not None:
            return self.trained_shares
        return tables.cluster_shares(self.labels)

    @cached_property
    def true_shares(self) -> np.ndarray:
        """The novel classes' true shares, descending. It is empty without a truth."""
        sizes = self.comparison.novel_sizes if self.comparison else np.zeros(0)
        return np.sort(sizes)[::-1] / max(1, sizes.sum())

    def run_tables(self, marks_doubts: bool, skipped: dict[str, str]) -> Writers:
        """The tables that every run has."""
        assignments = tables.pool_assignments(self.labels, marks_doubts)
        writers: Writers = {
            "assignments.csv": partial(tables.write_assignments, assignments=assignments),
            "prior.csv": partial(
                tables.write_prior,
                state=self.labels.state,
                shares=self.shares,
                true=self.true_shares,
            ),
        }
        if skipped:
            writers["skipped.csv"] = partial(
                write_csv, header=["id", "reason"], rows=skipped.items()
            )
        return writers

    def project_tables(self) -> Writers:
        """dataset.csv and counts.csv."""
        dataset, counts, _ = REVIEW_TABLES
        return {
            dataset: partial(tables.write_columns, columns=tables.dataset_columns(self.labels)),
            counts: partial(tables.write_columns, columns=tables.counts_columns(self.labels)),
        }

    def checks_table(self) -> Writers:
        columns = tables.checks_columns(self.labels)
        return {REVIEW_TABLES[2]: partial(tables.write_columns, columns=columns)}


def write_again(folder: Path, writers: Writers) -> None:
    """Write files over their earlier versions. One that we did not write last is kept beside."""
    ledger = Ledger(folder)
    for name, write in writers.items():
        try:
            kept = None if name == "skipped.csv" else ledger.keep_copy(name)
            if kept:
                log.info("The earlier %s is kept as %s", name, kept)
            write(folder / name)
        except PermissionError:
            # Windows refuses to replace a file that is open in a spreadsheet.
            log.warning("%s is in use, and so is out of date until the next change.", folder / name)
        else:
            ledger.add(name)
