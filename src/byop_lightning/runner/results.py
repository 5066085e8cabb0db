"""Ending a run that has trained: its choices fill a project's table, as discovery's would.

Axes: N images, the labelled ones first, D features.
"""

from typing import Any

import numpy as np

from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.config.settings import is_benchmark
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.io.checkpoints import RECORD, read_checkpoint, write_checkpoint
from byop_lightning.project.batches.embedder import describe_model
from byop_lightning.project.batches.first import FoundImages, create_store, keys_of, start_of
from byop_lightning.project.export.tables import cluster_anchors
from byop_lightning.project.report.results import Results
from byop_lightning.project.store.settings import Notes, Settings
from byop_lightning.project.workspace import Workspace
from byop_lightning.runner.causes import failure_warning
from byop_lightning.runner.diagnosis import Diagnosis
from byop_lightning.runner.finishing import (
    finish_folder,
    finish_reviewed,
    main_settings,
)
from byop_lightning.runner.job import Job
from byop_lightning.runner.logs import RunLogs
from byop_lightning.runner.plan import Plan
from byop_lightning.training.evaluation import Outcome
from byop_lightning.training.features import features_of
from byop_lightning.training.module import DiscoveryModule
from byop_lightning.utils.hardware import describe
from byop_lightning.utils.history import Row


def write_results(
    job: Job, plan: Plan, module: DiscoveryModule, rows: list[Row], logs: RunLogs
) -> None:
    """Complete the checkpoint, and write the project and the run's files."""
    outcome = module.outcome
    assert outcome is not None
    diagnosis = Diagnosis(plan.data, outcome, plan.fit)
    if job.folder.holds_review:
        finish_reviewed(job, diagnosis.scores())
        return
    checkpoint = read_checkpoint(job.folder.checkpoint)
    record = checkpoint[RECORD]
    record["result"] = _result_record(plan, module, outcome)
    module.on_save_checkpoint(checkpoint)  # The last evaluation has numbered the clusters.
    found = _found_images(plan, module, outcome)
    warning = failure_warning(plan.config, diagnosis.cluster_sizes, rows)
    workspace = _project_of(job, plan, found, record, warning)
    results = _results_of(plan, workspace, diagnosis, rows)

    anchors = cluster_anchors(results.labels)
    record["result"]["anchors"] = [anchors.get(class_id) for class_id in results.shares]
    write_checkpoint(checkpoint, job.folder.checkpoint)
    if record["result"]["has_project"]:
        workspace.store.database.save()
    for name, write in diagnosis.files().items():
        write(job.folder.path / name)
    rows[-1] |= outcome.head_numbers()
    logs.log_after(rows[-1], diagnosis.numbers())
    finish_folder(job, workspace, results, rows, logs)


def _result_record(plan: Plan, module: DiscoveryModule, outcome: Outcome) -> dict[str, Any]:
    """Return what `predict` needs beside the weights. A benchmark keeps its frozen model here."""
    result = {
        "head": outcome.head,
        "numbering": outcome.numbering.tolist(),
        "base_names": plan.data.base_names,
        "channels": plan.data.channels,
        "architecture": getattr(module.objective.backbone, "architecture", None),
        "has_project": not is_benchmark(plan.config),
    }
    encoder = plan.data.encoder
    if isinstance(encoder, FeatureEncoder) and is_benchmark(plan.config):
        result["architecture"] = encoder.backbone.architecture
        result["frozen_weights"] = dict(encoder.backbone.state_dict())
    return result


def _found_images(plan: Plan, module: DiscoveryModule, outcome: Outcome) -> FoundImages:
    data = plan.data
    fit = plan.fit
    listing = data.as_listing()
    if fit and fit.is_final:
        choices = fit.closest_labels
        confidence = fit.confidence
    else:
        choices = np.r_[data.labeled.classes, outcome.choices]
        confidence = np.r_[np.ones(data.num_labeled), outcome.confidences]
    if fit and fit.index:
        features = fit.index.features
    else:
        backbone = module.objective.backbone.to(plan.device)
        features = unit_rows(features_of(backbone, data, np.arange(len(listing))))
    return FoundImages(
        listing=listing,
        keys=keys_of(listing, known=getattr(data.encoder, "keys", {})),
        class_names=data.base_names,
        choices=choices,
        confidence=confidence,
        read_features=lambda: features,
    )


def _project_of(
    job: Job, plan: Plan, found: FoundImages, record: dict[str, Any], warning: str | None
) -> Workspace:
    data = plan.data
    settings = Settings.in_checkpoint(record)
    if isinstance(data.encoder, FeatureEncoder):
        settings.model = describe_model(data.encoder)
    num_clusters = plan.facts["num_novel"]
    notes = Notes(
        settings=main_settings(plan.config, describe(plan.device), plan.precision),
        count=plan.findings.get("count"),
        warning=warning,
        skipped=data.skipped,
        passed_over=data.passed_over.sentences(),
    )
    run = job.folder.path
    start = start_of(run, found, plan.fit, num_clusters if settings.has_heads else 0)
    store = create_store(run, start, settings, notes)
    return Workspace(job.folder, store, is_held=True, pixels=found.listing.images)


def _results_of(plan: Plan, workspace: Workspace, diagnosis: Diagnosis, rows: list[Row]) -> Results:
    """Join what training has measured with the table that is written."""
    results = Results(
        labels=workspace.labels,
        history=rows,
        run_scores=diagnosis.scores(),
        by_head=diagnosis.outcome.by_head,
        merged_classes=diagnosis.merged_classes(),
        figures=diagnosis.figures,
    )
    if not (plan.fit and plan.fit.is_final):
        shares = enumerate(diagnosis.prior.tolist(), start=plan.data.num_base + 1)
        results.trained_shares = dict(shares)
    if not is_benchmark(plan.config):
        results.run_scores = diagnosis.scores() | table_scores(workspace)
    return results


def table_scores(workspace: Workspace) -> dict[str, float]:
    """Score the labels of a user's own images, where one that fits nothing counts as wrong."""
    scores = Results(labels=workspace.labels).scores
    return {key: scores[key] for key in scores if "_final" in key or "gcd/" in key}
