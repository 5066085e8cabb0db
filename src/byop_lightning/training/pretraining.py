"""The LightningModule that trains any objective. Discovery builds on it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from torch import Tensor

from byop_lightning.byop.batches import gather_batch
from byop_lightning.migrations.checkpoints import forget_frozen_parameters
from byop_lightning.training.batch_norm import AcrossCpuRanks, convert_for_gpus
from byop_lightning.training.data.batches import as_batch
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.epochs import EpochChoices, EpochSums, describe_base_classes
from byop_lightning.training.methods.base import Loss, Objective
from byop_lightning.training.networks.heads import Prototypes
from byop_lightning.training.optimization import Length, Optimization, move_scheduler
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.ranks import world_size


class PretrainingModule(LightningModule):
    """Trains an objective. Every rank computes the loss of the whole batch.

    Args:
        compile: Whether to pass the network and the loss through `torch.compile`.

    Attributes:
        stage: The name under which the loss is logged, as `loss/STAGE`.
        sums: What the steps of the current epoch have returned.
    """

    stage = "pretraining"
    _scored_field = "base_logits"
    """The field of a step's `Loss` whose accuracy is logged in each epoch."""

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
        self.sums = EpochSums()
        self._choices: EpochChoices | None = None

    @property
    def _data(self) -> DiscoveryDataModule | None:
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, DiscoveryDataModule) else None

    def share_batch_norm(self, device: torch.device) -> None:
        """Make batch norm see the batch of all ranks, which train on this kind of `device`."""
        if world_size() > 1 and device.type == "cuda":
            convert_for_gpus(self.objective)
        elif world_size() > 1:
            self._batch_norm_scope = AcrossCpuRanks

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for state in checkpoint.get("optimizer_states", []):
            forget_frozen_parameters(state, list(self.objective.backbone.parameters()))

    def configure_optimizers(self) -> Any:
        # Under mixed precision, Lightning cannot clip the gradients of a fused optimiser. And if
        # float16 overflows in the first step, fused SGD leaves its momentum uninitialised.
        scales_loss = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        is_fused = not (self.trainer.gradient_clip_val or scales_loss)
        optimizer = self.optimization.make_optimizer(self.objective, fused=is_fused)
        self._length = Length.of(self.trainer)
        self._scheduler = self.optimization.make_scheduler(optimizer, self._length)
        schedule = {"scheduler": self._scheduler, "interval": self._length.interval}
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def on_fit_start(self) -> None:
        if self._compile:
            # CUDA graphs suit the network alone, because a loss may write to its queues.
            # Replaying a graph overwrites its gradients, so they cannot be accumulated.
            uses_graphs = self.device.type == "cuda" and not self._accumulates_gradients()
            mode = "reduce-overhead" if uses_graphs else None
            self._network = torch.compile(self.objective.forward, dynamic=False, mode=mode)
            self._loss = torch.compile(self.objective.loss, dynamic=False)

    def _accumulates_gradients(self) -> bool:
        callbacks = getattr(self.trainer, "callbacks", [])
        is_scheduled = any(isinstance(each, GradientAccumulationScheduler) for each in callbacks)
        return is_scheduled or self.trainer.accumulate_grad_batches > 1

    def on_train_start(self) -> None:
        if hasattr(self, "_scheduler"):
            move_scheduler(self._scheduler, self._length.position(self.trainer))
        else:  # A subclass has its own `configure_optimizers`.
            self._length = Length.of(self.trainer)
        self.epoch_rate = self.trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_epoch_start(self) -> None:
        self.objective.epoch.fill_(self.current_epoch)
        self.sums = EpochSums()
        self._choices = EpochChoices(len(self._data.labels)) if self._data else None
        self.epoch_rate = self.trainer.optimizers[0].param_groups[0]["lr"]

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Any]:
        views, labels, index = as_batch(batch, needs_labels=True)
        with self._batch_norm_scope():
            outputs = self._network(views)
        with torch.autocast(self.device.type, enabled=False):
            # An index goes in two halves, since float32 holds whole numbers only up to 2 ** 24.
            halves = [] if index is None else [index // 2**20, index % 2**20]
            marks = torch.stack([self._visible(labels), *halves], dim=-1)
            outputs = gather_batch({**outputs, "marks": marks})
            labels, *halves = outputs.pop("marks").long().unbind(dim=-1)
            whole_index = halves[0] * 2**20 + halves[1] if halves else None
            loss = self._loss(outputs, labels, whole_index)
        if not isinstance(loss, Loss):
            raise InputError(f"{type(self.objective).__name__}.loss must return a Loss.")
        step = {name: each.detach() for name, each in loss._asdict().items() if each is not None}
        step["unlabeled"] = labels < 0
        self.sums.add(step, getattr(self.objective, "temperature", 1.0))
        if self._choices and whole_index is not None and self._scored_field in step:
            self._choices.add(step[self._scored_field], whole_index)
        # A rank differentiates only its own rows, and DDP then takes the mean over ranks.
        return {**step, "loss": loss.total * world_size()}

    def _visible(self, labels: Tensor) -> Tensor:
        """Return the `labels` that training may see."""
        return labels

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        for prototypes in self._prototypes:
            prototypes.rescale()

    def on_train_epoch_end(self) -> None:
        if self.sums.num_batches:
            self._log_all(self.describe_epoch())
            self._log_all({"loss": self.sums.loss}, logger=False)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Do nothing. The data module has loaders for evaluation, which only discovery uses."""

    def describe_epoch(self) -> dict[str, float]:
        """Return the numbers that describe the current epoch's training."""
        numbers = {f"loss/{self.stage}": self.sums.loss}
        if self._choices and self._data:
            numbers |= self._describe_choices(self._choices, self._data)
        return numbers

    def _describe_choices(
        self, choices: EpochChoices, data: DiscoveryDataModule
    ) -> dict[str, float]:
        confusions = choices.confusions(data.labels)
        return describe_base_classes(confusions[0]) if confusions else {}

    def _log_all(self, values: Mapping[str, float], logger: bool = True) -> None:
        """Log numbers that are the same on all ranks."""
        self.log_dict(values, logger=None if logger else False, sync_dist=world_size() > 1)
