"""The beginning and the end of a job's folder, which training and discovery share."""

import logging
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from byop_lightning.clustering.label_free import LABEL_FREE, label_free_scores, sampled_rows
from byop_lightning.config.settings import Config, is_given_features, trains_nothing
from byop_lightning.project.export.dataset import check_links_work, export_clusters
from byop_lightning.project.report.files import project_tables, run_files, update_files, write_again
from byop_lightning.project.report.results import (
    Results,
    batch_text,
    doubts_text,
    headline,
    score_text,
    sizes_text,
)
from byop_lightning.project.store.database import set_fact
from byop_lightning.project.workspace import Workspace
from byop_lightning.runner.folders import check_spares_images, clear_run, write_environment
from byop_lightning.runner.job import Job
from byop_lightning.runner.logs import RunLogs, open_logs
from byop_lightning.utils.history import Row, numbered
from byop_lightning.utils.ownership import Ledger
from byop_lightning.utils.storage import replacing, write_json

log = logging.getLogger(__name__)


def check_folder(job: Job, images: Iterable[object]) -> None:
    """Refuse a job whose export could not be made, or would replace some of its `images`."""
    check_spares_images(job.folder, images)
    if job.config["export"] == "links":
        check_links_work(job.folder.path)


def begin_folder(job: Job, hardware: str, precision: str) -> None:
    """Start the run's folder. The input has proved good, so an old run there may go."""
    if job.replaces_run:
        clear_run(job.folder)
        job.folder.write_config(job.config)
    write_environment(job.folder, hardware, precision)
    log.info("Run folder: %s", job.folder.path)
    for key in job.ignored:
        log.warning("%s has no effect on this run.", key)


def finish_folder(
    job: Job, workspace: Workspace, results: Results, rows: list[Row], logs: RunLogs
) -> None:
    """Write the files that show a new project, and at last metrics.json, which ends the run."""
    folder = job.folder.path
    writers = run_files(workspace, results)
    for name, write in writers.items():
        write(folder / name)
    if not workspace.settings.is_benchmark:
        _write_project_tables(job, results)
    if job.config["export"]:
        export_clusters(
            results.labels, workspace.files, folder, links=job.config["export"] == "links"
        )
    rows[-1] |= results.scores
    logs.conclude(rows, results.scores, results.figures)
    write_json(folder / "metrics.json", results.scores)
    # The files show a review already, so none is kept as NAME-before-review.
    if job.config["previous"]:
        Ledger(folder).add(*writers, "metrics.json")
    _tell_result(workspace, results)


def finish_untrained(
    job: Job, workspace: Workspace, hardware: str, precision: str, checkpoint: Path | None = None
) -> None:
    """Save a project for which nothing trained. Its history is one row, for the loggers.

    Args:
        checkpoint: That of an earlier run, whose networks the project may go on using.
    """
    begin_folder(job, hardware, precision)
    settings = workspace.settings
    has_model = settings.model is not None and settings.model.is_in_checkpoint
    if checkpoint and (has_model or settings.has_heads or settings.has_backbone):
        with replacing(job.folder.checkpoint) as draft:
            shutil.copyfile(checkpoint, draft)
    workspace.store.commit([set_fact("written", workspace.history.head.id)])
    workspace.store.database.save()
    results = Results(labels=workspace.labels, run_scores=project_scores(workspace))
    row = {"step": 0, "stage": "discovery", "epoch": 0}
    row |= numbered("prior/true", results.true_shares)
    row |= numbered("prior/estimated", results.shares.values())
    with open_logs(job.config, job.folder.path, job.group) as logs:
        logs.log_row(row)
        finish_folder(job, workspace, results, [row], logs)


def project_scores(workspace: Workspace) -> dict[str, float]:
    """Score a project's labels against its truth, if it has one, and without any."""
    labels = workspace.labels
    rows = labels.catalog.pool[sampled_rows(len(labels.catalog.pool))]
    clusters = labels.closest[rows]
    label_free = label_free_scores(workspace.features[rows], clusters[None], len(set(clusters)))
    return Results(labels=labels).scores | {LABEL_FREE: float(label_free[0])}


def finish_reviewed(job: Job, scores: dict[str, float]) -> None:
    """End a run again that has lost its metrics.json since it was reviewed. Its project stays."""
    workspace = Workspace.open(job.folder, trust=job.trusted_packages, is_held=True)
    if not workspace.store.database.is_saved:
        workspace.store.database.save()
    update_files(workspace, with_report=True)
    if not job.folder.is_finished:
        write_json(job.folder.path / "metrics.json", scores)
    log.info("This run keeps its review. Report: %s", job.folder.path / "report.html")


def _write_project_tables(job: Job, results: Results) -> None:
    ledger = Ledger(job.folder.path)
    for name, write in project_tables(results).items():
        if os.path.lexists(job.folder.path / name) and not ledger.is_unchanged(name):
            log.warning(
                "%s is yours, and stays. A review will keep a copy of it.", job.folder.path / name
            )
        else:
            write_again(job.folder.path, {name: write})


def _tell_result(workspace: Workspace, results: Results) -> None:
    labels = results.labels
    parts = [score_text(results.scores)] if results.has_true_scores else []
    if labels.latest_batch > 1:
        parts += filter(None, [batch_text(labels), workspace.drift()])
    elif not results.has_true_scores:
        parts.append(f"{headline(labels)}.\n\n{sizes_text(labels)}")
    parts += filter(None, [workspace.bursts.notice] if workspace.settings.marks_doubts else [])
    doubts = doubts_text(labels) if workspace.settings.marks_doubts else ""
    log.info("\n%s\n\n%s", "\n\n".join(parts), doubts + workspace.folder.review_hint)
    log.info("Report: %s", workspace.folder.path / "report.html")
    if workspace.store.notes.warning and labels.action.id == 1:
        log.warning("%s", workspace.store.notes.warning)


def main_settings(config: Config, hardware: str, precision: str) -> dict[str, Any]:
    """Choose the settings that the report lists."""
    choices = config["choices"]
    groups = ["experiment", "data"] if trains_nothing(config) else list(choices)
    settings = {group: choices[group] for group in groups if group != "logger" and choices[group]}
    if choices["backbone"] in ("features", "pretrained", "last_block") and not is_given_features(
        config
    ):
        settings["model"] = config["model"]["name"]
    for key in ("ir", "labeled", "unlabeled", "folder", "file", "labels"):
        if config["data"].get(key):
            settings[key] = config["data"][key]
    if not trains_nothing(config):
        keys = ("seed", "pretrain_epochs", "epochs", "batch_size", "lr")
        settings |= {key: config[key] for key in keys}
    settings["open_pool"] = config["open_pool"]
    if config["num_novel"] == "auto":
        settings["granularity"] = config["granularity"]
    if "mu" in config["prior"]:
        settings["mu"] = config["prior"]["mu"]
    return settings | {"precision": precision, "hardware": hardware}
