"""When and how a Trainer saves its checkpoint, with our record of the run beside its state."""

import io
import pickle
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import CheckpointIO

from byop_lightning.io.checkpoints import RECORD, read_checkpoint, write_checkpoint
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.ranks import from_first_rank


class FirstRankIO(CheckpointIO):
    """Makes the Trainer use `write_checkpoint` and `read_checkpoint`, on the first rank alone."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return from_first_rank(lambda: read_checkpoint(Path(path)))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Checkpointer(Checkpoint):
    """Saves between epochs only, since a resume from within one would repeat images.

    Args:
        record: Stored beside Lightning's state, also in the files of a user's `ModelCheckpoint`.
        seconds: The least time between two saves. A stage's last epoch is always saved.
    """

    def __init__(self, path: Path, record: dict[str, Any], seconds: float) -> None:
        self.path = path
        self.record = record
        self.seconds = seconds
        self._saved_at = time.monotonic()
        self._saved_step = -1
        self._epochs_done = 0
        self._has_stopped = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._epochs_done = trainer.current_epoch
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            _check_state(callback)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._epochs_done = trainer.current_epoch + 1
        has_enough = self._epochs_done >= (trainer.min_epochs or 0)
        has_enough = has_enough and trainer.global_step >= (trainer.min_steps or 0)
        self._has_stopped = trainer.should_stop and has_enough
        is_last = (
            self._epochs_done == trainer.max_epochs or trainer.global_step == trainer.max_steps
        )
        is_due = is_last or self._has_stopped or time.monotonic() - self._saved_at >= self.seconds
        if trainer.strategy.broadcast(is_due):
            self._save(trainer)

    def is_up_to_date(self, trainer: Trainer) -> bool:
        return self._saved_step == trainer.global_step

    def save_after_fit(self, trainer: Trainer) -> None:
        """Save the weights that a run ends with, also if the Trainer lacks this callback."""
        self._epochs_done = trainer.current_epoch
        self._has_stopped = True
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        if self not in callbacks:
            callbacks.append(self)
        self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
        self._saved_at = time.monotonic()
        self._saved_step = trainer.global_step

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        progress = {"epochs_done": self._epochs_done, "has_stopped": self._has_stopped}
        checkpoint[RECORD] = self.record | progress

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # Lightning forgets that a callback has ended the training.
        trainer.should_stop = checkpoint[RECORD]["has_stopped"]
        self._saved_step = checkpoint["global_step"]


def _check_state(callback: Callback) -> None:
    """Refuse, before any long work, a callback that would make the checkpoint unreadable."""
    state = callback.state_dict()
    if not state:
        return
    buffer = io.BytesIO()
    try:
        torch.save(state, buffer)
        buffer.seek(0)
        torch.load(buffer, map_location="cpu", weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise InputError(
            f"{type(callback).__name__}.state_dict() must hold only tensors and plain data, since "
            "a checkpoint is read as data. Turn arrays into tensors, and paths into text."
        ) from error
