"""Callbacks for the process itself: its progress bar, its random state and its signals."""

import logging
import math
import time
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from byop_lightning.training.optimization import Length
from byop_lightning.utils.interrupts import raise_on_signals
from byop_lightning.utils.progress import progress_bar

log = logging.getLogger(__name__)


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
    """One bar for a whole stage.

    Args:
        later_steps: If given, the steps of the stages still to come, and the expected duration of
            the run is printed after the first steps.
    """

    def __init__(self, stage: str, later_steps: int | None = None) -> None:
        self.stage = stage
        self.later_steps = later_steps
        self._first_steps: list[float] = []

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
        if self.later_steps is not None:
            self._first_steps.append(time.monotonic())
            if len(self._first_steps) == 3:
                steps = self._bar.total - self._bar.n + self.later_steps
                minutes = steps * (self._first_steps[2] - self._first_steps[0]) / 2 / 60
                self._bar.clear()
                log.info(
                    "On this CPU, training will take about %s. recipe=quick is much faster.",
                    f"{minutes / 60:.0f} hours" if minutes >= 120 else f"{minutes:.1f} minutes",
                )
                self.later_steps = None

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.teardown(trainer, pl_module, "fit")
