"""The Trainer of each stage: our settings, with the user's flags and callbacks laid over them."""

import os
from collections.abc import Sequence
from typing import Any

from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.strategies import DDPStrategy

from byop_lightning.config.instantiating import construct, instantiate_within, locate, targets
from byop_lightning.config.settings import Config
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.runner.plan import Plan
from byop_lightning.training.callbacks import EpochSeed, StopAtOnce
from byop_lightning.training.checkpoints import FirstRankIO
from byop_lightning.training.networks.timm import TimmBackbone
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ranks import world_size

LENGTH_FLAGS = ("max_epochs", "min_epochs", "max_steps", "min_steps", "max_time")
"""Like `epochs`, these flags and those of validation apply to the discovery stage alone."""
_VALIDATION_FLAGS = ("limit_val_batches", "val_check_interval", "num_sanity_val_steps")
LOG_EVERY_N_STEPS = 50


def flags_of(config: Config, stage: str) -> dict[str, Any]:
    """Return the `_target_` and the flags that the user's config gives to a stage's Trainer."""
    flags = config["trainer"]
    if stage != config["schedule"][-1]:
        only_discovery = (*LENGTH_FLAGS, *_VALIDATION_FLAGS, "check_val_every_n_epoch", "callbacks")
        flags = {name: value for name, value in flags.items() if name not in only_discovery}
    return flags | config["stages"][stage].get("trainer", {})


def callbacks_of(config: Config, stage: str) -> list[Callback]:
    """Make the user's callbacks for a stage. The top-level `callbacks` apply to discovery."""
    shared = config["callbacks"] if stage == config["schedule"][-1] else None
    callbacks = []
    for nodes in filter(None, [shared, config["stages"][stage].get("callbacks")]):
        if isinstance(nodes, list):
            nodes = dict(enumerate(nodes))
        elif "_target_" in nodes:
            nodes = {"callback": nodes}
        for name, callback in instantiate_within(nodes).items():
            require(
                callback is None or isinstance(callback, Callback),
                f"callbacks.{name} must be a Lightning Callback. Give its class as _target_.",
            )
            callbacks += [callback] if callback else []
    return callbacks


def make_trainer(plan: Plan, stage: str, callbacks: Sequence[Callback], **options: Any) -> Trainer:
    """Make the Trainer that fits a stage. The user's flags win over ours and over `options`."""
    flags = dict(flags_of(plan.config, stage))
    kind = locate(flags.pop("_target_", "lightning.pytorch.Trainer"))
    flags = instantiate_within(flags)
    every = [StopAtOnce(), EpochSeed(plan.seed(stage, "epochs")), *callbacks]
    every += callbacks_of(plan.config, stage) + _as_list(flags.pop("callbacks", None))
    settings: dict[str, Any] = _on_devices(plan, stage)
    settings |= {
        "max_epochs": plan.config["stages"][stage]["epochs"],
        "check_val_every_n_epoch": plan.config["validate_every"],
        "limit_val_batches": None if stage == plan.last_stage else 0,
        "num_sanity_val_steps": 0,
        "log_every_n_steps": 1,
        "callbacks": every,
        "enable_checkpointing": any(isinstance(each, Checkpoint) for each in every),
    }
    settings["plugins"] += _as_list(flags.pop("plugins", None))
    if flags.get("deterministic"):
        settings["benchmark"] = False
    require(
        flags.get("num_nodes", settings["num_nodes"]) == settings["num_nodes"],
        "trainer.num_nodes follows from torchrun. Start the command under it on each machine.",
    )
    try:
        return construct(kind, **settings | options | flags)
    except (MisconfigurationException, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer settings: {error}") from error


def log_interval(config: Config, stage: str, num_batches: int) -> int:
    """Choose how often a step's loss is logged. Lightning warns if that is not in every epoch."""
    flags = flags_of(config, stage)
    limit = flags.get("overfit_batches") or flags.get("limit_train_batches")
    if isinstance(limit, int | float):
        num_batches = min(
            num_batches, limit if isinstance(limit, int) else int(limit * num_batches)
        )
    return max(1, min(LOG_EVERY_N_STEPS, num_batches))


def make_evaluator(plan: Plan) -> Trainer:
    """Make a Trainer that scores every image, whatever limits the user's flags have set."""
    return Trainer(
        **_on_devices(plan, plan.last_stage), callbacks=[StopAtOnce()], enable_checkpointing=False
    )


def _on_devices(plan: Plan, stage: str) -> dict[str, Any]:
    ranks = world_size()
    per_node = int(os.environ["LOCAL_WORLD_SIZE"]) if ranks > 1 else 1
    is_one_gpu = ranks == 1 and plan.device.type == "cuda"
    return {
        "accelerator": plan.device.type,
        "devices": [plan.device.index] if is_one_gpu else per_node,
        "num_nodes": ranks // per_node,
        "strategy": _ddp(plan, stage) if ranks > 1 else "auto",
        # Naming the environment keeps Lightning from taking over SLURM's signals.
        "plugins": [
            FirstRankIO(),
            TorchElasticEnvironment() if ranks > 1 else LightningEnvironment(),
        ],
        "precision": "bf16-mixed" if plan.precision == "bfloat16" else "32-true",
        "benchmark": plan.device.type == "cuda",
        "use_distributed_sampler": False,
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _ddp(plan: Plan, stage: str) -> DDPStrategy:
    """Set up DDP. Only networks that are not ours may leave parameters unused, as DINOv2 does."""
    networks = {"backbone": plan.config["backbone"], "stage": plan.config["stages"][stage]}
    has_foreign_network = any(_is_foreign(name) for name in targets(networks))
    # Buffers are equal on all ranks already.
    return DDPStrategy(broadcast_buffers=False, find_unused_parameters=has_foreign_network)


def _is_foreign(target: str) -> bool:
    """Whether a `_target_` is a user's class, or wraps another library's network."""
    if not target.startswith("byop_lightning."):
        return True
    kind = locate(target)
    return isinstance(kind, type) and issubclass(kind, PretrainedBackbone | TimmBackbone)
