"""Callbacks for the process itself: its progress bar, its random state and its signals."""

import math
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from byop_lightning.training.optimization import Length
from byop_lightning.utils.interrupts import raise_on_signals
from byop_lightning.utils.progress import progress_bar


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
