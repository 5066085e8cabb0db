"""The callbacks that a run adds: seeding, signals, progress, its history and batch norm."""

import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch.optim.swa_utils import update_bn

from byop_lightning.metrics import has_collapsed
from byop_lightning.training.data.batches import unaugmented
from byop_lightning.training.data.module import data_of
from byop_lightning.training.module import DiscoveryModule
from byop_lightning.training.optimization import Length
from byop_lightning.training.pretraining import PretrainingModule
from byop_lightning.utils.errors import require
from byop_lightning.utils.history import Row
from byop_lightning.utils.interrupts import raise_on_signals
from byop_lightning.utils.logs import progress_bar

log = logging.getLogger(__name__)

# Whole batches of evaluation, so that none is too small to have a variance.
_NUM_IMAGES = 1024


def derive_seed(*parts: int | str) -> int:
    """Unrelated seeds for unrelated purposes, from one user seed."""
    entropy = [int.from_bytes(p.encode()) if isinstance(p, str) else p for p in parts]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


class EpochSeed(Callback):
    """Seeds torch anew for each epoch, alike on all ranks, so a resume needs no saved state."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(derive_seed(self.seed, trainer.current_epoch))


class StopAtOnce(Callback):
    """Takes SIGTERM back from Lightning, whose handling exits with 0."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        raise_on_signals()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        raise_on_signals()


class StageProgress(Callback):
    """One bar for a whole stage."""

    def __init__(self, stage: str) -> None:
        self.stage = stage

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        batches = trainer.num_training_batches
        length = Length.of(trainer)
        unit = batches if length.interval == "epoch" else trainer.accumulate_grad_batches
        total = unit * length.total
        self._bar = progress_bar(
            self.stage.capitalize(),
            total=int(total) if math.isfinite(total) else 0,
            unit="step",
            initial=int(unit * length.position(trainer)),
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._bar.update()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.teardown(trainer, pl_module, "fit")


class Monitor(Callback):
    """Keeps the history, stops a run whose loss is not finite, and warns of a collapse.

    Args:
        on_row: Called with all rows so far, whenever one is added.
    """

    def __init__(self, on_row: Callable[[list[Row]], None] = lambda rows: None) -> None:
        self.on_row = on_row
        self.rows: list[Row] = []
        self._has_warned = False

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self.on_row(self.rows)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, PretrainingModule)
        if not pl_module.sums.num_batches:
            return
        loss = pl_module.sums.loss
        require(
            math.isfinite(loss),
            f"The loss became {loss} in epoch {trainer.current_epoch} of {pl_module.stage}. "
            "Lower lr, or use precision=float32.",
        )
        row: Row = {
            "step": len(self.rows),
            "stage": pl_module.stage,
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "lr": pl_module.epoch_rate,
        }
        row |= pl_module.describe_epoch()
        if isinstance(pl_module, DiscoveryModule):
            self._warn_of_collapse(trainer, pl_module)
            outcome = pl_module.outcome
            row |= (outcome.scores | outcome.head_numbers()) if outcome else {}
        self.add(row)

    def _warn_of_collapse(self, trainer: Trainer, module: DiscoveryModule) -> None:
        usage = module.sums.usage
        length = Length.of(trainer)
        # Young heads often leave clusters empty, and fill them later.
        is_settled = 2 * (length.position(trainer) + 1) >= length.total
        if usage is None or self._has_warned or not is_settled:
            return
        if usage.any() and all(map(has_collapsed, usage)):
            self._has_warned = True
            log.warning(
                "In epoch %d, the clusters of every head have collapsed.", trainer.current_epoch
            )

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]


class BatchNormRecalibration(Callback):
    """Measures batch norm's statistics on unaugmented training images, after each epoch.

    The running averages describe the views. Where those are smaller than the images or strongly
    augmented, they suit evaluation badly. Training never reads the averages, so it stays the same.
    """

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # Validation runs before `on_train_epoch_end`, so recalibrate after the last batch.
        is_cut_short = trainer.should_stop or trainer.global_step == trainer.max_steps
        if not (trainer.is_last_batch or is_cut_short):
            return
        assert isinstance(pl_module, PretrainingModule)
        inputs = data_of(trainer).inputs
        # All ranks take the same images, and so keep the same statistics.
        rows = np.random.default_rng(0).integers(len(inputs), size=_NUM_IMAGES)
        batches = unaugmented(inputs, rows, pl_module.device)
        update_bn((images[None] for images in batches), pl_module.objective)
