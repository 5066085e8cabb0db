"""The LightningModules: one trains any objective, and one adds what discovery needs."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch import distributed as dist

from byop_lightning.migrations.checkpoints import forget_frozen_parameters
from byop_lightning.training.adjustment import measure_strength
from byop_lightning.training.batch_norm import AcrossCpuRanks, convert_for_gpus
from byop_lightning.training.data.batches import Batch
from byop_lightning.training.evaluation import Evaluation, Outcome
from byop_lightning.training.functional.gathering import gather_batch
from byop_lightning.training.methods.base import Loss, Method, Objective, Prediction
from byop_lightning.training.networks.heads import Prototypes
from byop_lightning.training.optimization import Optimization
from byop_lightning.training.priors import data_of, shares
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ranks import from_first_rank, world_size


class PretrainingModule(LightningModule):
    """Trains an objective. Every rank computes the loss of the whole batch.

    Args:
        compile: Pass the network and the loss through `torch.compile`.
    """

    def __init__(
        self, objective: Objective, optimization: Optimization | None = None, compile: bool = False
    ) -> None:
        super().__init__()
        self.objective = objective
        self.optimization = optimization or Optimization()
        if self.optimization.last_stage_only:
            for parameter in objective.backbone.early_parameters():
                parameter.requires_grad_(False)
        self._prototypes = [each for each in objective.modules() if isinstance(each, Prototypes)]
        self._compile = compile
        self._batch_norm_scope: Callable[[], Any] = nullcontext
        self._network = objective.forward
        self._loss = objective.loss

    def share_batch_norm(self, device: torch.device) -> None:
        """Make batch norm see the batch of all ranks, which train on this kind of `device`."""
        if world_size() > 1 and device.type == "cuda":
            convert_for_gpus(self.objective)
        elif world_size() > 1:
            self._batch_norm_scope = AcrossCpuRanks

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for state in checkpoint.get("optimizer_states", []):
            forget_frozen_parameters(state, list(self.objective.backbone.parameters()))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimization.optimizer(self.objective)

    def on_fit_start(self) -> None:
        if self._compile:
            # CUDA graphs suit the network alone, because a loss may write to its queues.
            mode = "reduce-overhead" if self.device.type == "cuda" else None
            self._network = torch.compile(self.objective.forward, dynamic=False, mode=mode)
            self._loss = torch.compile(self.objective.loss, dynamic=False)

    def on_train_epoch_start(self) -> None:
        self.objective.epoch.fill_(self.current_epoch)
        rate = self.optimization.rate(self.current_epoch, self.trainer.max_epochs or 1)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = rate * group["lr_scale"]

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        with self._batch_norm_scope():
            outputs = self._network(batch.views)
        with torch.autocast(self.device.type, enabled=False):
            # In two halves, since float32 holds whole numbers only up to 2 ** 24.
            marks = torch.stack([batch.labels, batch.index // 2**20, batch.index % 2**20], dim=-1)
            outputs = gather_batch({**outputs, "marks": marks})
            labels, high, low = outputs.pop("marks").long().unbind(dim=-1)
            loss = self._loss(outputs, labels, high * 2**20 + low)
        if not isinstance(loss, Loss):
            raise InputError(f"{type(self.objective).__name__}.loss must return a Loss.")
        step = {name: each.detach() for name, each in loss._asdict().items() if each is not None}
        # A rank differentiates only its own rows, and DDP then takes the mean over ranks.
        return {**step, "loss": loss.total * world_size(), "unlabeled": labels < 0}

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        for prototypes in self._prototypes:
            prototypes.rescale()


class DiscoveryModule(PretrainingModule):
    """Trains a discovery method on a `DiscoveryDataModule`, and scores it in validation.

    Args:
        open_pool: An unlabelled image may be assigned to a known class.

    Attributes:
        outcome: The assignments, prior and scores of the latest validation.
        base_prior: Each base class's share of the labels, [Cb], for logit adjustment.
    """

    objective: Method
    head_losses: Tensor
    base_prior: Tensor

    def __init__(
        self,
        method: Method,
        optimization: Optimization | None = None,
        open_pool: bool = False,
        compile: bool = False,
    ) -> None:
        super().__init__(method, optimization, compile)
        require(
            method.is_task_agnostic or not open_pool,
            f"{type(method).__name__} cannot tell known classes from novel ones, so it cannot "
            "use open_pool=true. Choose another experiment.",
        )
        self.open_pool = open_pool
        self.outcome: Outcome | None = None
        if method.labeler is not None:
            method.labeler.gathers = False
        self.register_buffer("head_losses", torch.zeros(method.num_heads))
        self.register_buffer("base_prior", torch.ones(method.num_base) / method.num_base)

    @property
    def best_head(self) -> int:
        """The head with the lowest training loss in the latest epoch."""
        return int(self.head_losses.argmin())

    def forward(self, inputs: Tensor) -> Prediction:
        """Predict for images in [0, 1], or for cached features, always in float32."""
        with torch.autocast(self.device.type, enabled=False):
            return self.objective.predict(self.objective(inputs[None]))

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.head_losses.zero_()
        self.outcome = None
        if self.objective.labeler is not None:
            self.objective.labeler.progress.fill_(
                self.current_epoch / (self.trainer.max_epochs or 1)
            )

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        step = super().training_step(batch, batch_idx)
        self.head_losses += step.get("per_head", step["total"])
        return step

    def on_validation_start(self) -> None:
        if world_size() > 1:
            # Under a user's Trainer each rank may have its own batch-norm statistics.
            for buffer in self.buffers():
                dist.broadcast(buffer, src=0)
        data = data_of(self.trainer)
        labels = data.labels[data.labels >= 0]
        self.base_prior.copy_(shares(np.bincount(labels, minlength=data.num_base)))
        strength = 1.0
        if data.test is not None and self.objective.labeler is not None:
            strength = from_first_rank(lambda: measure_strength(self, data, self.base_prior))
        self._evaluation = Evaluation(
            self.objective, data, self.best_head, self.base_prior, self.open_pool, strength
        )

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        add = self._evaluation.add_test if dataloader_idx else self._evaluation.add_unlabeled
        add(self(batch.views[0]), batch)

    def on_validation_epoch_end(self) -> None:
        if not self.trainer.sanity_checking:
            self.outcome = self._evaluation.outcome()
            self.log_dict(self.outcome.scores, sync_dist=world_size() > 1)
