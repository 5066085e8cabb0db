"""Writing a finished run's files."""

import logging
import platform
import subprocess
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from byop_lightning.config.settings import is_frozen
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.functional.gathering import world_size
from byop_lightning.outputs.collapse import collapse_warning
from byop_lightning.outputs.export import export_clusters
from byop_lightning.outputs.history import Row, RunLog
from byop_lightning.outputs.report import write_report
from byop_lightning.outputs.scores import score_text
from byop_lightning.outputs.tables import Assignment, assignments_of, write_csv, write_prior
from byop_lightning.runs.folder import RunFolder
from byop_lightning.runs.plan import Plan
from byop_lightning.training.checkpoints import RECORD, read_checkpoint, write_checkpoint
from byop_lightning.training.evaluation import Outcome
from byop_lightning.training.module import DiscoveryModule
from byop_lightning.utils.hardware import describe
from byop_lightning.utils.storage import write_json

log = logging.getLogger(__name__)


def write_environment(plan: Plan, folder: RunFolder) -> None:
    environment = {
        "hardware": describe(plan.device),
        "ranks": world_size(),
        "precision": plan.precision,
        "commit": source_commit(),
        "python": platform.python_version(),
        **{name: version(name) for name in ("byop-lightning", "torch", "lightning")},
    }
    write_json(folder.path / "environment.json", environment)


def source_commit() -> str | None:
    """The commit of the checkout that this code runs from. A + marks changes to code or configs."""
    root = Path(__file__).parents[3]

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "-C", root, *arguments], text=True).strip()

    if not (root / ".git").exists() or not (root / "src" / "byop_lightning").is_dir():
        return None
    try:
        is_changed = git("--no-optional-locks", "status", "--porcelain", "src", "conf")
        return git("rev-parse", "--short=10", "HEAD") + "+" * bool(is_changed)
    except (OSError, subprocess.CalledProcessError):
        return None


def write_results(
    plan: Plan, folder: RunFolder, module: DiscoveryModule, rows: list[Row], logs: Sequence[RunLog]
) -> None:
    data, outcome, path = plan.data, module.outcome, folder.path
    assert outcome is not None
    _complete_checkpoint(plan, folder, module, outcome)
    assignments = assignments_of(
        data.unlabeled.ids, outcome.choices, outcome.confidences, data.base_names
    )
    write_csv(path / "assignments.csv", Assignment._fields, assignments)
    write_prior(path / "prior.csv", outcome.estimated_prior, outcome.true_prior)
    if data.skipped:
        write_csv(path / "skipped.csv", ["id", "reason"], data.skipped.items())
    backbone = module.objective.backbone.to(plan.device)
    settings, count = _main_settings(plan), plan.findings.get("count")
    sizes = np.bincount(outcome.choices, minlength=len(outcome.numbering))
    collapse = collapse_warning(sizes[data.num_base :], plan.config)
    write_report(path / "report.html", data, backbone, outcome, rows, settings, count, collapse)
    if mode := plan.config["export"]:
        export_clusters(path, assignments, list(data.unlabeled.images), mode)
    rows[-1] |= outcome.scores
    for each in logs:
        each.conclude(rows, outcome.scores)
    write_json(path / "metrics.json", outcome.scores)
    summary = score_text(outcome.scores) if outcome.scores else _sizes_text(sizes, data.num_base)
    log.info("\n%s\n\nReport: %s", summary, path / "report.html")
    if collapse:
        log.warning("%s", collapse)


def _complete_checkpoint(
    plan: Plan, folder: RunFolder, module: DiscoveryModule, outcome: Outcome
) -> None:
    """Add what `predict` needs."""
    result: dict[str, Any] = {
        "head": outcome.head,
        "numbering": outcome.numbering.tolist(),
        "base_names": plan.data.base_names,
        "channels": plan.data.channels,
        "architecture": getattr(module.objective.backbone, "architecture", None),
    }
    if isinstance(encoder := plan.data.encoder, FeatureEncoder):
        result["architecture"] = encoder.backbone.architecture
        result["frozen_weights"] = dict(encoder.backbone.state_dict())
    checkpoint = read_checkpoint(folder.checkpoint)
    checkpoint[RECORD]["result"] = result
    write_checkpoint(checkpoint, folder.checkpoint)


def _main_settings(plan: Plan) -> dict[str, Any]:
    config = plan.config
    settings = {key: value for key, value in config["choices"].items() if key != "logger" and value}
    if is_frozen(config) or settings["backbone"] == "pretrained":
        settings["model"] = config["model"]["name"]
    for key in ("ir", "labeled", "unlabeled", "file"):
        if config["data"].get(key):
            settings[key] = config["data"][key]
    keys = ("seed", "pretrain_epochs", "epochs", "batch_size", "lr", "open_pool")
    settings |= {key: config[key] for key in keys}
    if "mu" in config["prior"]:
        settings["mu"] = config["prior"]["mu"]
    return settings | {"precision": plan.precision, "hardware": describe(plan.device)}


def _sizes_text(sizes: np.ndarray, num_base: int) -> str:
    rows: list[tuple[Any, int]] = list(enumerate(sizes[num_base:][:20]))
    if rest := sizes[num_base + 20 :].sum():
        rows.append((f"{len(sizes) - num_base - 20} more", rest))
    if known := sizes[:num_base].sum():
        rows.append(("known", known))
    return tabulate(rows, ["Cluster", "Images"])
