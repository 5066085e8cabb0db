"""The files in a run's folder that show its project. They are made from it, and never read back."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from byop_lightning.embedding.extraction import INT8
from byop_lightning.io.images.viewing import Framing
from byop_lightning.io.tables.writing import write_csv
from byop_lightning.project.export import tables
from byop_lightning.project.report.results import Results
from byop_lightning.project.store.actions import Check, changes_in
from byop_lightning.project.store.database import set_fact
from byop_lightning.project.store.settings import Notes
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.workspace import Workspace
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.ownership import EXPORTS, Ledger
from byop_lightning.utils.storage import drafting, remove_drafts, write_json

log = logging.getLogger(__name__)

Writers = dict[str, Callable[[Path], None]]
"""For each file's name, what writes it to a path."""


def update_files(workspace: Workspace, with_report: bool = False, by: Sequence[str] = ()) -> None:
    """Bring the tables and the scores up to date, within `changing`.

    Args:
        with_report: Whether to write the report too. Other images or features always renew it.
        by: The fields of the report's first grid of counts.
    """
    labels = workspace.current_labels()
    written = workspace.store.written
    if written and workspace.history.state_at(written).fitted_by != labels.state.fitted_by:
        with_report = True
    if with_report and _would_blank_report(workspace):
        log.warning("The images are missing, so report.html stays. Find them with images=DIR.")
        with_report = False
    results = Results(labels=labels)
    writers = run_files(workspace, results, with_report, by) | project_tables(results)
    if any(changes_in(workspace.history.actions.values(), Check)):
        writers["checks.csv"] = partial(tables.write_columns, columns=tables.checks_columns(labels))
    if results.comparison:
        writers["metrics.json"] = partial(write_json, value=results.scores)
    if write_again(workspace.folder.path, writers):
        workspace.commit([set_fact("written", labels.action.id)])


def finish_interrupted_work(workspace: Workspace) -> None:
    """Clear away what a killed process has left, and write the files that it did not get to."""
    database = workspace.store.database
    # The folder may be read-only, or in the hands of a process that is still at work.
    with suppress(InputError, OSError), workspace.changing(seconds=0):
        database.sweep()
        database.update_backup()
        for folder in (database.blob_folder, database.path.parent, workspace.folder.path / EXPORTS):
            remove_drafts(folder)
        if workspace.store.written != workspace.history.head:
            update_files(workspace)


def run_files(
    workspace: Workspace, results: Results, with_report: bool = True, by: Sequence[str] = ()
) -> Writers:
    """Return what writes the files that every run has."""
    labels = results.labels
    assignments = tables.pool_assignments(labels, workspace.settings.marks_doubts)
    writers: Writers = {
        "assignments.csv": partial(tables.write_assignments, assignments=assignments),
        "prior.csv": partial(
            tables.write_prior, state=labels.state, shares=results.shares, true=results.true_shares
        ),
    }
    skipped = workspace.store.notes.skipped
    if skipped:
        writers["skipped.csv"] = partial(write_csv, header=["id", "reason"], rows=skipped.items())
    if with_report:
        writers["report.html"] = partial(_write_report, workspace, results, by)
    return writers


def project_tables(results: Results) -> Writers:
    labels = results.labels
    return {
        "dataset.csv": partial(tables.write_columns, columns=tables.dataset_columns(labels)),
        "counts.csv": partial(tables.write_columns, columns=tables.counts_columns(labels)),
    }


def write_again(folder: Path, writers: Writers) -> bool:
    """Write files over their earlier versions, and return whether none was in use.

    A file that we did not write last is kept beside its new version.
    """
    ledger = Ledger(folder)
    with ExitStack() as stack:
        drafts = {name: stack.enter_context(drafting(folder / name)) for name in writers}
        for name, write in writers.items():
            write(drafts[name])
            kept = None if name == "skipped.csv" else ledger.keep_copy(name)
            if kept:
                log.info("The earlier %s is kept as %s", name, kept)
        in_use = ledger.replace(drafts)
    for name in in_use:
        log.warning("%s is in use, and so is out of date until the next change.", folder / name)
    return not in_use


def _write_report(workspace: Workspace, results: Results, by: Sequence[str], path: Path) -> None:
    from byop_lightning.project.report import page
    from byop_lightning.project.report.gallery import Thumbnails
    from byop_lightning.project.report.grids import count_grids
    from byop_lightning.project.report.trends import trends_of

    model = workspace.settings.model
    has_classes = (results.labels.class_ids != JUNK).any()
    has_outlook = workspace.history.holds_work and has_classes and not workspace.asks_heads
    grids = count_grids(results.labels, by)
    # Before any review, the labels are clusters, whose trends nobody would publish.
    has_trends = grids and (by or workspace.history.holds_work)
    page.write_report(
        path,
        results,
        features=workspace.features,
        show=Thumbnails(workspace.files, Framing(*model.framing) if model else None),
        notes=_current_notes(workspace),
        grids=grids,
        trends=trends_of(workspace, grids[0].fields) if has_trends else None,
        outlook=workspace.forecaster().describe() if has_outlook else None,
        drift=workspace.drift(),
    )


def _current_notes(workspace: Workspace) -> Notes:
    """Return the notes with today's features, and without what the run said of earlier ones."""
    notes = workspace.store.notes
    if workspace.settings.model is None:
        return notes
    extraction = workspace.embedder().extraction
    facts = {"features": extraction.features, "merging": extraction.merging}
    facts |= {"precision": INT8} if extraction.is_int8 else {}
    notes = replace(notes, settings=notes.settings | facts)
    return replace(notes, count=None, warning=None) if workspace.labels.state.features else notes


def _would_blank_report(workspace: Workspace) -> bool:
    """Whether a report exists, and most files of the latest batch have gone since."""
    catalog = workspace.labels.catalog
    missing = [row for row in workspace.files.missing_rows() if catalog.paths[row]]
    is_latest = catalog.batch == workspace.labels.latest_batch
    has_report = (workspace.folder.path / "report.html").exists()
    return has_report and bool(is_latest[missing].sum() > is_latest.sum() / 2)
