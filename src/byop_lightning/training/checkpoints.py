"""When and how a Trainer saves its checkpoint, with our record of the run beside its state."""

import time
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import CheckpointIO

from byop_lightning.io.checkpoints import RECORD, read_checkpoint, write_checkpoint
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
        record: Stored beside Lightning's state.
        seconds: The least time between two saves. A stage's last epoch is always saved.
    """

    def __init__(self, path: Path, record: dict[str, Any], seconds: float) -> None:
        self.path = path
        self.record = record
        self.seconds = seconds
        self._saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_last = trainer.current_epoch + 1 == trainer.max_epochs
        is_due = is_last or time.monotonic() - self._saved_at >= self.seconds
        if trainer.strategy.broadcast(is_due):
            trainer.save_checkpoint(self.path, weights_only=False)
            self._saved_at = time.monotonic()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[RECORD] = {**self.record, "epochs_done": trainer.current_epoch + 1}
