"""Bringing the record in an older checkpoint up to date.

Format 1 has no fit of `ClassDiscovery`. Format 2 has one, and on own data also an `inventory` of
the images, which `migrations.projects` reads. Format 3 leaves that to the project, and says how to
build its module. Format 4 says which of a frozen model's outputs the run trains on, and
format 5 whether its pass is in 8 bits.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from byop_lightning.embedding.extraction import Extraction
from byop_lightning.migrations.configs import migrated

FORMAT_VERSION = 5
Record = dict[str, Any]


def migrate_record(record: Record) -> None:
    """Change `record` in place. Its `format_version` stays, and says what it was stored as."""
    if "config" not in record:  # The cached weights of a pretraining stage.
        return
    record["config"] = migrated(record["config"])
    findings = record["findings"]
    if record["format_version"] < 2 and "count" in findings:
        findings["num_novel"] = findings["count"]["best"]
    if record["format_version"] < 3:
        record["pixel_ranges"] = None
        record["has_stopped"] = False
        if "verdict" in findings:
            findings["fit"] = _fit_of(findings.pop("verdict"))
        if "result" in record:
            record["result"].setdefault("anchors", None)
            record["result"]["has_project"] = False
    if record["format_version"] < 4:
        record["extraction"] = asdict(Extraction())
    if record["format_version"] < 5:
        record["extraction"]["is_int8"] = False


def _fit_of(verdict: dict[str, Any]) -> dict[str, Any]:
    """Turn the `verdict` of format 2 into a packed `FitResult`."""
    fit = dict(verdict)
    reference = fit.pop("reference")
    if reference is None:
        return fit | {"index": None}
    kept = ("features", "mean", "is_voter", "spread", "copy_radius", "novelty_limit")
    index = {name: reference[name] for name in kept}
    # The whitening was one matrix, with the scales in it.
    index["axes"] = reference["whitening"]
    index["scales"] = reference["whitening"].new_ones(len(reference["whitening"]))
    index["other_scale"] = 1.0
    index["originals"] = fit["originals"]
    index["stand_ins"] = fit["originals"]
    return fit | {"index": index}


def module_of_record(record: Record) -> dict[str, Any]:
    """Say how to build the module of a checkpoint before format 3, which did not say so itself."""
    config = record.get("config")
    if not config or record["stage"] != config["schedule"][-1]:
        return {}
    stage = config["stages"][record["stage"]]
    result = record.get("result", {})
    return {
        "method": stage["objective"] | {"backbone": config["backbone"]},
        "facts": record["facts"] | {"architecture": result.get("architecture")},
        "optimization": stage["optimization"],
        "open_pool": bool(config["open_pool"] and record["facts"]["num_base"]),
        "logit_adjustment": "fitted",
        "numbering": result.get("numbering"),
    }


def lists_no_images(record: Record) -> bool:
    """Whether a finished run has stored its images neither as a project nor as an inventory."""
    return not record["result"]["has_project"] and "inventory" not in record["result"]


def uses_own_filter(record: Record) -> bool:
    """Whether a run resizes images with its model's filter. Format 1 always took a bicubic one."""
    return record["format_version"] > 1


def has_same_data(record: Record, identity: str, identity_by_size: Callable[[], str]) -> bool:
    """Whether a run's data is what it was. Format 1 told files apart by their sizes alone."""
    if record["data"] == identity:
        return True
    return record["format_version"] == 1 and record["data"] == identity_by_size()


def forget_frozen_parameters(state: dict[str, Any], backbone: Sequence[Any]) -> None:
    """Fit a saved optimiser's `state` to those parameters of the `backbone` that train now.

    Some stored runs trained all of a pretrained backbone in spite of `last_stage_only`.
    """
    group = state["param_groups"][-1]
    if len(group["params"]) != len(backbone):
        return
    saved = group["params"]
    group["params"] = []
    for number, parameter in zip(saved, backbone, strict=True):
        if parameter.requires_grad:
            group["params"].append(number)
        else:
            state["state"].pop(number, None)
