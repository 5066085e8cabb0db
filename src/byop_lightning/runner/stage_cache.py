"""The cache of pretrained weights."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import torch
from torch import Tensor

from byop_lightning.config.instantiating import hash_user_code
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.io.checkpoints import (
    RECORD,
    objective_weights,
    read_checkpoint,
    write_checkpoint,
)
from byop_lightning.runner.folders import hash_training_code
from byop_lightning.runner.plan import Plan
from byop_lightning.runner.trainers import flags_of
from byop_lightning.training.features import extract_features
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.hardware import describe
from byop_lightning.utils.history import Row
from byop_lightning.utils.ranks import world_size
from byop_lightning.utils.storage import cache_root, digest, waiting_for

log = logging.getLogger(__name__)


class StageCache:
    """The weights after a pretraining stage, under a name made of all that determines them."""

    def __init__(self, plan: Plan, stage: str) -> None:
        stages = plan.schedule[: plan.schedule.index(stage) + 1]
        settings = {each: plan.config["stages"][each] for each in stages}
        networks = {"backbone": plan.config["backbone"], **settings}
        flags = [flags_of(plan.config, each) for each in stages]
        labeled_only = all(each["batching"].get("labeled_only") for each in settings.values())
        key = digest(
            networks,
            [plan.view_settings(each) for each in stages],
            [plan.data.fingerprint(labeled_only), plan.data.mean, plan.data.std],
            [plan.config["seed"], plan.config["compile"], plan.precision, world_size()],
            [describe(plan.device), torch.__version__],
            [flags, plan.config["optimizer"]],
            [hash_training_code(), hash_user_code([networks, flags])],
            _fingerprint_of_start(plan, stages),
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


def _fingerprint_of_start(plan: Plan, stages: list[str]) -> str | None:
    """Hash the networks as they are built, since a user's may load files that no setting names."""
    backbone = plan.backbone()
    model = backbone.fingerprint() if isinstance(backbone, PretrainedBackbone) else None
    if hash_user_code([plan.config["backbone"], plan.config["stages"]]) is None:
        return model
    objectives = [plan.module(stage).objective for stage in stages]
    tensors = [x for each in objectives for x in (*each.parameters(), *each.buffers())]
    # Its features also show what a backbone holds outside its weights.
    features = extract_features(backbone, plan.data.inputs, rows=np.arange(2))
    return digest(model, features, *(x.detach().float().numpy().ravel() for x in tensors))
