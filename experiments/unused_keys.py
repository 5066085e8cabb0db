"""Change every setting in turn, and list those that are accepted in silence and change nothing.

python -m experiments.unused_keys [EXPERIMENT_OR_OPTION ...]

Runs are tiny, so a listed key may only need a longer run to show. Read the list, and the code.
"""

import inspect
import logging
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.config.composing import compose_all
from byop_lightning.config.instantiating import locate
from byop_lightning.config.overrides import options
from byop_lightning.config.settings import HOUSEKEEPING, flatten
from byop_lightning.embedding.backbone import hash_weights
from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.job import Job
from byop_lightning.runner.pipeline import Training
from byop_lightning.runner.preparation import embed_data, plan_run
from byop_lightning.training.callbacks import Monitor
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.logs import hush_lightning

_TINY = "data.head_size=20 data.test_size=3 batch_size=16 precision=float32 ir=4 epochs=3"
_SMALL_NETWORKS = "heads.hidden_dim=8 heads.projection_dim=4 pretrain_epochs=1"
_LEFT_ALONE = (*HOUSEKEEPING, "tuned", "choices", "compile", "devices", "accelerator", "precision")
_GROUPS = ("experiment", "prior", "labeler", "loss", "optimizer")
_MORE = (
    "recipe=laptop stages.discovery.batching.min_steps=3 backbone.widths=[4,4,4,8]",
    "data=class_features data.file={features} stages.discovery.batching.min_steps=2",
    "backbone=timm backbone.name=test_resnet",
    "labeler=partition prior=kmeans",
)


def other_value(value: Any) -> Any:
    """Return a value of the same kind, or None if there is no plain choice."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value // 2 if value > 3 else value + 1
    if isinstance(value, float):
        return value / 2
    if isinstance(value, list) and all(isinstance(each, int | float) for each in value):
        return str([other_value(each) for each in value]).replace(" ", "")
    return 2 if value is None else None


def changes_of(command: list[str]) -> dict[str, str]:
    """Return an override for each key of the config, and for each argument that a part takes."""
    config = flatten(compose_all(command).config)
    values = dict(config)
    for key in (f"{group}._target_" for group in ("data", "backbone", "prior", "labeler", "loss")):
        for kind in locate(config[key]).__mro__ if key in config else []:
            if kind.__module__.startswith("byop_lightning."):
                for name, parameter in inspect.signature(kind.__init__).parameters.items():
                    values.setdefault(key.replace("_target_", name), parameter.default)
    return {
        key: f"{'' if key in config else '+'}{key}={other_value(value)}"
        for key, value in values.items()
        if other_value(value) is not None and not key.startswith(_LEFT_ALONE)
    }


def result_of(job: Job, scratch: str) -> tuple[str, list[dict[str, Any]]]:
    monitor = Monitor()
    plan = embed_data(plan_run(job.config | {"cache_dir": scratch}))
    module = Training(plan, RunFolder(Path(scratch)), monitor).run()
    return hash_weights(module.state_dict()), monitor.rows


def unused_keys(command: list[str], skipped: set[str], scratch: str) -> list[str]:
    before = result_of(Job.of(command), scratch)
    unused = []
    for key, change in changes_of(command).items():
        if key in skipped:
            continue
        try:
            job = Job.of([*command, change])
            if key not in job.ignored and result_of(job, scratch) == before:
                unused.append(key)
        except InputError:
            continue
        except Exception as error:  # A wrong value must get a message, so this is a fault too.
            unused.append(f"{change}({type(error).__name__})")
    return unused


def main(chosen: list[str]) -> None:
    hush_lightning()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        features = Path(scratch, "features.npz")
        classes = np.repeat(np.arange(6), 30)
        np.savez(features, features=np.random.default_rng(0).normal(size=(180, 8)), y=classes)
        cases = [f"{group}={option}" for group in _GROUPS for option in options(group)]
        cases += [case.format(features=features) for case in _MORE]
        tried: set[str] = set()
        for case in chosen or cases:
            command = f"{_TINY} {_SMALL_NETWORKS} {case}".split()
            # Another part adds its own keys, but another method or recipe may read any key anew.
            skipped = set() if case.startswith(("experiment", "recipe", "data")) else tried
            try:
                print(f"{case}: {' '.join(unused_keys(command, skipped, scratch))}", flush=True)
            except InputError as error:
                print(f"{case} does not run alone: {error}", flush=True)
            tried |= changes_of(command).keys()


if __name__ == "__main__":
    main(sys.argv[1:])
