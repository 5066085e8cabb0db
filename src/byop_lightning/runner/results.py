"""Ending a run: from the trained module to a plain result, and on to the run's files."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.config.settings import is_given_features
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.outputs.export import export_clusters
from byop_lightning.project.outputs.result import Doubts, Result
from byop_lightning.project.outputs.scores import doubts_text, summary_text
from byop_lightning.project.outputs.tables import read_assignments
from byop_lightning.project.outputs.writing import write_outputs, write_skipped
from byop_lightning.project.reporting import batch_text
from byop_lightning.project.review import Review
from byop_lightning.runner.collapse import collapse_warning
from byop_lightning.runner.history import Row, RunLog
from byop_lightning.runner.inventory import Inventory
from byop_lightning.runner.plan import Plan
from byop_lightning.runner.previous import go_on_from
from byop_lightning.runner.untrained import skips_training
from byop_lightning.training.checkpoints import RECORD, read_checkpoint, write_checkpoint
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.evaluation import Outcome
from byop_lightning.training.features import extract_features
from byop_lightning.training.metrics import final_scores
from byop_lightning.training.module import DiscoveryModule
from byop_lightning.training.verdict import Verdict
from byop_lightning.utils.hardware import describe
from byop_lightning.utils.storage import write_json

log = logging.getLogger(__name__)
_IMAGES_FOR_A_MEAN = 50


def write_results(
    plan: Plan,
    folder: RunFolder,
    module: DiscoveryModule,
    rows: list[Row],
    logs: Sequence[RunLog],
    earlier: Review | None,
) -> None:
    """Write the run's files. `earlier` is the review of its `previous` run."""
    assert module.outcome is not None
    backbone = module.objective.backbone.to(plan.device)
    extras = dict[str, Any]()
    result = _result_of(plan, backbone, module.outcome, rows)
    if plan.data.test is None:
        inventory = Inventory.of(plan.data, backbone, result.assignments, plan.verdict)
        extras["inventory"] = inventory.packed(plan.verdict)
    _complete_checkpoint(plan, folder, module, extras | {"anchors": result.anchors})
    if earlier:
        for name in ("assignments.csv", "prior.csv", "report.html"):
            (folder.path / name).unlink(missing_ok=True)  # Those of an attempt that was stopped.
        write_skipped(folder.path, result)
        folder.clear_review()
        run = go_on_from(earlier, plan, folder, inventory, result)
        summary = batch_text(run.review.images, run.review.labels)
        if plan.config["export"]:
            assignments = read_assignments(folder.path / "assignments.csv")
            export_clusters(folder.path, assignments, result.images, plan.config["export"])
    else:
        write_outputs(folder.path, result, plan.config["export"])
        summary = summary_text(result)
    rows[-1] |= result.scores
    for each in logs:
        each.conclude(rows, result.scores)
    write_json(folder.path / "metrics.json", result.scores)
    log.info("\n%s\n\n%s", summary, doubts_text(result.doubts) + folder.review_hint)
    log.info("Report: %s", folder.path / "report.html")
    if result.warning:
        log.warning("%s", result.warning)


def _result_of(plan: Plan, backbone: Backbone, outcome: Outcome, rows: list[Row]) -> Result:
    data = plan.data
    doubts = None
    verdict = plan.verdict
    if verdict:
        fits_nothing = verdict.fits_nothing[data.num_labeled :]
        doubts = Doubts(fits_nothing, verdict.originals, verdict.suspects)
        outcome = _overruled(outcome, verdict, data) if verdict.is_final else outcome
    features, known_centers = _features(data, backbone, verdict)
    sizes = np.bincount(outcome.choices, minlength=data.num_base + len(outcome.estimated_prior))
    return Result(
        ids=data.unlabeled.ids,
        images=list(data.unlabeled.images),
        features=features,
        choices=outcome.choices,
        confidences=outcome.confidences,
        doubts=doubts,
        labeled_ids=data.labeled.ids,
        labeled_images=list(data.labeled.images),
        labeled_classes=data.labeled.classes,
        known_names=data.base_names,
        known_centers=known_centers,
        estimated_prior=outcome.estimated_prior,
        true_prior=outcome.true_prior,
        truth=data.truth,
        novel_names=data.novel_names,
        scores=outcome.scores,
        history=rows,
        settings=_main_settings(plan),
        count=plan.findings.get("count"),
        warning=collapse_warning(sizes[data.num_base :], plan.config),
        skipped=data.skipped,
        passed_over=data.passed_over.sentences(),
        framing=data.encoder.backbone.framing if isinstance(data.encoder, FeatureEncoder) else None,
    )


def _overruled(outcome: Outcome, verdict: Verdict, data: DiscoveryDataModule) -> Outcome:
    """Put the `verdict` in place of the heads' choices."""
    choices = verdict.closest_labels[data.num_labeled :]
    sizes = np.bincount(choices)[data.num_base :]
    return replace(
        outcome,
        choices=choices,
        confidences=verdict.confidence[data.num_labeled :],
        estimated_prior=sizes / max(1, sizes.sum()),
        scores=outcome.scores | final_scores(choices, data.truth, data.num_base),
    )


def _features(
    data: DiscoveryDataModule, backbone: Backbone, verdict: Verdict | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pool's features and the known classes' means, of unit length.

    They are not centred: the mean lies near the largest class, which would then resemble nothing.
    """

    def features_of(rows: np.ndarray) -> np.ndarray:
        if data.inputs.dim() == 2:
            return data.inputs[rows].cpu().numpy()
        return extract_features(backbone, data.inputs, rows)

    if verdict and verdict.reference:
        features = verdict.reference.features[data.num_labeled :]
    else:
        features = normalize(features_of(np.arange(data.num_labeled, len(data.labels))), copy=False)
    means = np.zeros((data.num_base, features.shape[1]), np.float32)
    for label in range(data.num_base):
        members = np.flatnonzero(data.labeled.classes == label)[:_IMAGES_FOR_A_MEAN]
        means[label] = features_of(members).mean(axis=0)
    return features, normalize(means) if len(means) else means


def _complete_checkpoint(
    plan: Plan, folder: RunFolder, module: DiscoveryModule, extras: dict[str, Any]
) -> None:
    """Add what `predict` and a review need."""
    outcome = module.outcome
    assert outcome is not None
    result: dict[str, Any] = extras | {
        "head": outcome.head,
        "numbering": outcome.numbering.tolist(),
        "base_names": plan.data.base_names,
        "channels": plan.data.channels,
        "architecture": getattr(module.objective.backbone, "architecture", None),
    }
    encoder = plan.data.encoder
    if isinstance(encoder, FeatureEncoder):
        result["architecture"] = encoder.backbone.architecture
        result["frozen_weights"] = dict(encoder.backbone.state_dict())
    if skips_training(plan):
        record = plan.record_of(plan.last_stage) | {"epochs_done": 0}
        checkpoint = {"state_dict": module.state_dict(), RECORD: record}
    else:
        checkpoint = read_checkpoint(folder.checkpoint)
    checkpoint[RECORD]["result"] = result
    write_checkpoint(checkpoint, folder.checkpoint)


def _main_settings(plan: Plan) -> dict[str, Any]:
    config = plan.config
    settings = {key: value for key, value in config["choices"].items() if key != "logger" and value}
    if settings["backbone"] in ("features", "pretrained") and not is_given_features(config):
        settings["model"] = config["model"]["name"]
    for key in ("ir", "labeled", "unlabeled", "file", "labels"):
        if config["data"].get(key):
            settings[key] = config["data"][key]
    keys = [] if skips_training(plan) else ["seed", "pretrain_epochs", "epochs", "batch_size", "lr"]
    settings |= {key: config[key] for key in (*keys, "open_pool")}
    if config["num_novel"] == "auto":
        settings["granularity"] = config["granularity"]
    if "mu" in config["prior"]:
        settings["mu"] = config["prior"]["mu"]
    return settings | {"precision": plan.precision, "hardware": describe(plan.device)}
