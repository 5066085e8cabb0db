"""Training one stage, or finding its result in the cache."""

import inspect
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor

from byop_lightning.config.build import locate, targets
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.io.checkpoints import (
    RECORD,
    objective_weights,
    read_checkpoint,
    write_checkpoint,
)
from byop_lightning.runner.plan import Plan
from byop_lightning.training.checkpoints import Checkpointer, FirstRankIO
from byop_lightning.training.runtime import EpochSeed, StopAtOnce
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.hardware import describe
from byop_lightning.utils.history import Row
from byop_lightning.utils.ranks import world_size
from byop_lightning.utils.storage import cache_root, digest, waiting_for

log = logging.getLogger(__name__)
# With the stage's own classes, the code that decides what pretraining gives.
_SHARED_CODE = (
    "embedding/backbone.py",
    "training/batch_norm.py",
    "training/data/batches.py",
    "training/data/views.py",
    "training/functional/augmentation.py",
    "training/methods/base.py",
    "training/methods/losses.py",
    "training/module.py",
    "training/networks/heads.py",
    "training/optimization.py",
)


def make_trainer(plan: Plan, stage: str, callbacks: list[Callback], **options: Any) -> Trainer:
    ranks = world_size()
    per_node = int(os.environ["LOCAL_WORLD_SIZE"]) if ranks > 1 else 1
    settings: dict[str, Any] = {
        "accelerator": plan.device.type,
        "devices": per_node,
        "num_nodes": ranks // per_node,
        "strategy": _ddp(plan, stage) if ranks > 1 else "auto",
        # Naming the environment keeps Lightning from taking over SLURM's signals.
        "plugins": [
            FirstRankIO(),
            TorchElasticEnvironment() if ranks > 1 else LightningEnvironment(),
        ],
        "precision": "bf16-mixed" if plan.precision == "bfloat16" else "32-true",
        "benchmark": plan.device.type == "cuda",
        "max_epochs": plan.config["stages"][stage]["epochs"],
        "check_val_every_n_epoch": plan.config["validate_every"],
        "limit_val_batches": None if stage == plan.last_stage else 0,
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
        "callbacks": [StopAtOnce(), EpochSeed(plan.seed(stage, "epochs")), *callbacks],
        "logger": False,
        "enable_checkpointing": any(isinstance(each, Checkpointer) for each in callbacks),
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(**settings | options)


def _ddp(plan: Plan, stage: str) -> DDPStrategy:
    """Set up DDP. Only networks that are not ours may leave parameters unused, as DINOv2 does."""
    networks = {"backbone": plan.config["backbone"], "stage": plan.config["stages"][stage]}
    is_foreign = any(
        not name.startswith("byop_lightning.") or locate(name) is PretrainedBackbone
        for name in targets(networks)
    )
    # Buffers are equal on all ranks already.
    return DDPStrategy(broadcast_buffers=False, find_unused_parameters=is_foreign)


class StageCache:
    """The weights after a pretraining stage, under a name made of all that determines them."""

    def __init__(self, plan: Plan, stage: str) -> None:
        stages = plan.schedule[: plan.schedule.index(stage) + 1]
        settings = {each: plan.config["stages"][each] for each in stages}
        networks = {"backbone": plan.config["backbone"], **settings}
        package = Path(__file__).parents[1]
        files = [Path(inspect.getfile(locate(name))) for name in targets(networks)]
        labeled_only = all(each["batching"].get("labeled_only") for each in settings.values())
        start = plan.backbone()
        key = digest(
            networks,
            [plan.view_settings(each) for each in stages],
            [plan.data.fingerprint(labeled_only), plan.data.mean, plan.data.std],
            [plan.config["seed"], plan.config["compile"], plan.precision, world_size()],
            [describe(plan.device), torch.__version__],
            [file.read_bytes().hex() for file in [*files, *map(package.joinpath, _SHARED_CODE)]],
            start.fingerprint() if isinstance(start, PretrainedBackbone) else None,
        )
        self.path = cache_root(plan.config["cache_dir"]) / "pretrained" / f"{key}.ckpt"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Make other jobs that need these weights wait for them, and not train them too."""
        with ExitStack() as stack:
            with suppress(OSError):  # A cache that cannot be written is named by `store`.
                self.path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(waiting_for(self.path.with_suffix(".lock"), "pretraining"))
            yield

    def load(self) -> tuple[dict[str, Tensor], list[Row]] | None:
        """The weights, and the history of their training."""
        try:
            checkpoint = read_checkpoint(self.path)
        except InputError:
            return None
        return objective_weights(checkpoint), checkpoint[RECORD]["rows"]

    def store(self, weights: dict[str, Tensor], rows: list[Row]) -> None:
        state = {f"objective.{key}": value for key, value in weights.items()}
        try:
            write_checkpoint({"state_dict": state, RECORD: {"rows": rows}}, self.path)
        except OSError as error:
            log.warning("Cannot cache the weights in %s: %s.", self.path.parent, error.strerror)
