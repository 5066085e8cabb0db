"""Scoring a finished run again, and saving what its networks give for each image.

Axes: N images, D features, H heads, Cb base classes, Cn clusters.
"""

import copy
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from byop_lightning.config.checks import check_values
from byop_lightning.config.composing import compose
from byop_lightning.config.instantiating import require_trusted
from byop_lightning.config.overrides import read_value
from byop_lightning.config.settings import (
    Config,
    is_benchmark,
    is_frozen,
    is_given_features,
    trains_nothing,
)
from byop_lightning.embedding.encoders import PixelEncoder
from byop_lightning.migrations.checkpoints import has_same_data
from byop_lightning.migrations.runs import finished_record
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.report.files import Writers
from byop_lightning.project.workspace import Workspace
from byop_lightning.runner.diagnosis import Diagnosis
from byop_lightning.runner.finishing import project_scores
from byop_lightning.runner.plan import Plan
from byop_lightning.runner.preparation import list_data
from byop_lightning.runner.results import table_scores
from byop_lightning.training.data.batches import Batch, EvalBatches
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.methods.base import Prediction
from byop_lightning.training.module import DiscoveryModule
from byop_lightning.training.trained import CHANGED, TrainedRun
from byop_lightning.utils.errors import require
from byop_lightning.utils.hardware import choose_device, choose_precision
from byop_lightning.utils.logs import hush_lightning
from byop_lightning.utils.ownership import DIAGNOSIS_FILES, Ledger, holds_run
from byop_lightning.utils.storage import absolute, check_writable, replacing, write_json

_FILES = ("outputs.npz", *DIAGNOSIS_FILES, "metrics.json")


class Evaluated(NamedTuple):
    scores: dict[str, float]
    arrays: dict[str, Any]
    tables: Writers


def evaluate(run: Path, out: Path, trust: str | None, changes: dict[str, str]) -> dict[str, float]:
    """Write a run's scores and outputs to the folder `out`, and return the scores.

    Args:
        changes: Other data, or settings of this machine, as the command's keys and values.
    """
    folder = RunFolder(run)
    stored = folder.check_finished()
    _check_out(out)
    config = _changed(stored, changes)
    may_differ = any(
        key.partition(".")[0] in ("data", "ir") for key in changes.keys() - {"data.root"}
    )
    if trains_nothing(stored):
        require(
            not may_differ,
            "This run has trained no network to score on other data. Label those images with "
            "python -m byop_lightning.predict.",
        )
        evaluated = _of_project(Workspace.open(folder, trust))
    else:
        if "data" not in changes:
            require_trusted(config["data"], trust)
        evaluated = _of_networks(folder, config, may_differ, trust)
    _write(evaluated, out)
    return evaluated.scores


def _check_out(out: Path) -> None:
    require(not holds_run(out), f"{out} holds a run, whose scores must stay. Choose another out.")
    check_writable(out, "out")
    for path in (out / name for name in _FILES):
        require(
            not os.path.lexists(path) or Ledger(out).is_unchanged(path.name),
            f"{path} is in the way: evaluate did not write it, or it was edited since. Move it, "
            "or choose another out.",
        )


def _changed(stored: Config, changes: dict[str, str]) -> Config:
    """Lay the `changes` over a run's config. `data=NAME` keeps only its root and ratio."""
    config: Config = copy.deepcopy(stored) | {"export": None, "previous": None}
    if "data" in changes:
        config_dir = absolute(changes["config_dir"]) if "config_dir" in changes else None
        config["data"] = compose([f"data={changes['data']}"], config_dir)["data"]
        for key in {"root", "ir"} & config["data"].keys() & stored["data"].keys():
            config["data"][key] = stored["data"][key]
    for key, text in changes.items():
        if key == "ir":
            require(is_benchmark(config), "ir= needs a benchmark, and these are your own images.")
            config["data"]["ir"] = read_value(key, text)
        if key not in ("data", "config_dir"):
            parent, _, name = key.rpartition(".")
            require(parent in ("", "data", "model"), f"Unknown setting {key}.")
            (config[parent] if parent else config)[name] = read_value(key, text)
    check_values(config)
    require(
        is_given_features(config) or not is_given_features(stored),
        "This run was trained on given features, so it cannot read images. Give features.",
    )
    return config


def _of_project(workspace: Workspace) -> Evaluated:
    """Score the labels of a run that has trained nothing, as they are now."""
    labels = workspace.labels
    catalog = labels.catalog
    is_pool = np.isin(np.arange(len(catalog)), catalog.pool)
    guessed = [labels.names[class_id] for class_id in labels.class_ids.tolist()]
    true_names = np.where(is_pool, catalog.truth, guessed)
    class_names = sorted(set(true_names) - {""})
    arrays = {
        "ids": catalog.ids,
        "split": np.where(is_pool, "unlabeled", "labeled"),
        "features": workspace.features,
        "classes": np.where(true_names == "", -1, np.searchsorted(class_names, true_names)),
        "class_names": np.array(class_names, str),
        "guesses": guessed,
    }
    return Evaluated(project_scores(workspace), arrays, tables={})


def _of_networks(
    folder: RunFolder, config: Config, may_differ: bool, trust: str | None
) -> Evaluated:
    hush_lightning()
    trained = TrainedRun(folder.checkpoint, trust, config["accelerator"])
    record = finished_record(folder)
    plan = _plan_of(config, record, trained)
    data = plan.data
    is_own_data = has_same_data(record, data.identity(), partial(data.identity, by_size=True))
    require(is_own_data or may_differ, f"{CHANGED} To score them as they are, give data=.")
    if is_own_data:
        plan.settle(record["findings"])
    else:
        data.adopt_base_classes(record["result"]["base_names"])
    data.batching = plan.batching(record["stage"])

    module = DiscoveryModule.load_from_checkpoint(folder.checkpoint, method=trained.method)
    module.eval().to(trained.device)
    if is_own_data and module.logit_adjustment == "fitted":
        module.use_label_shares(data)  # The first releases stored an estimate in their place.
    pool = slice(data.num_labeled, None)
    with torch.no_grad():
        evaluation = module.evaluation_of(data)
        parts = [
            _outputs(module, EvalBatches(data.inputs[: data.num_labeled]), lambda *_: None),
            _outputs(
                module, EvalBatches(data.inputs[pool], data.labels[pool]), evaluation.add_unlabeled
            ),
        ]
        if data.test_inputs is not None:
            parts.append(
                _outputs(
                    module,
                    EvalBatches(data.test_inputs),
                    lambda prediction, _, batch: evaluation.add_test(prediction, batch),
                )
            )
    diagnosis = Diagnosis(data, evaluation.outcome(), plan.fit)
    scores = diagnosis.scores()
    if not is_own_data:
        scores.pop("prior/tv", None)  # The prior was estimated for other images.
    elif not (may_differ or is_benchmark(config)):
        scores |= table_scores(Workspace.open(folder, trust))

    batches = [batch for part in parts for batch in part]
    arrays = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    arrays["logits"] = arrays["logits"][:, np.argsort(diagnosis.outcome.numbering)]
    return Evaluated(scores, _identities(data) | arrays, diagnosis.files())


def _plan_of(config: Config, record: dict[str, Any], trained: TrainedRun) -> Plan:
    """Read the data as the run read its own."""
    require(
        config["data"]["_target_"] != "byop_lightning.ArrayDataModule",
        "This run was given arrays, which it has not kept. Give its data with data=.",
    )
    device = choose_device(config["accelerator"])
    precision = choose_precision(config["precision"], device)
    data = list_data(config, {}, device, precision, record)
    if not is_frozen(config):
        data.channels = trained.channels
        data.encoder = PixelEncoder(trained.side, trained.channels)
    require(
        data.input_width == trained.width,
        f"The run takes features of {trained.width} columns, and these have {data.input_width}.",
    )
    data.encoder.ranges = record["pixel_ranges"] or None
    data.setup()
    return Plan(config, data, device, precision, record["facts"], record)


def _outputs(
    module: DiscoveryModule, batches: EvalBatches, score: Callable[[Prediction, Tensor, Batch], Any]
) -> list[dict[str, np.ndarray]]:
    """Run the networks on `batches`, give each result to `score`, and return it without padding."""
    outputs = []
    for batch in batches:
        batch = Batch(*(part.to(module.device) for part in batch))
        prediction, features = module.predict_with_features(batch.views[0])
        score(prediction, features, batch)
        head = module.best_head
        base = prediction.base[:, : module.objective.num_base]
        apart = torch.cat([base, prediction.novel[head]], dim=-1)
        tensors = {
            "features": features,
            "logits": apart if prediction.joint is None else prediction.joint[head],
            "head_logits": prediction.novel.transpose(0, 1),
        }
        outputs.append({name: x[batch.index >= 0].cpu().numpy() for name, x in tensors.items()})
    return outputs


def _identities(data: DiscoveryDataModule) -> dict[str, Any]:
    sets = {"labeled": data.labeled, "unlabeled": data.unlabeled, "test": data.test}
    present = {name: part for name, part in sets.items() if part is not None}
    return {
        "ids": [name for part in present.values() for name in part.ids],
        "split": [name for name, part in present.items() for _ in part.ids],
        "classes": np.concatenate([part.classes for part in present.values()]),
        "class_names": np.array([*data.base_names, *data.novel_names], str),
    }


def _write(evaluated: Evaluated, out: Path) -> None:
    def write_arrays(path: Path) -> None:
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, **evaluated.arrays)

    _check_out(out)
    writers: Writers = {"outputs.npz": write_arrays, **evaluated.tables}
    writers["metrics.json"] = partial(write_json, value=evaluated.scores)
    for name in _FILES:
        (out / name).unlink(missing_ok=True)
    for name, write in writers.items():
        write(out / name)
        Ledger(out).add(name)
