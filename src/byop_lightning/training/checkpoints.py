"""Checkpoints: Lightning's own, plus a record of the run, written whole and read as data only."""

import pickle
import time
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import CheckpointIO
from torch import Tensor

from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ranks import from_first_rank
from byop_lightning.utils.storage import replacing

FORMAT_VERSION = 2
"""Version 1 lacks the findings `verdict` and `num_novel`. Their readers do without."""
RECORD = "byop_lightning"
"""The key of our record in a checkpoint. docs/runs.md lists its fields."""


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    checkpoint[RECORD]["format_version"] = FORMAT_VERSION
    with replacing(path) as draft, draft.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # It follows the error of a full disk, and hides that.
            raise error.__context__ or error from None


def read_checkpoint(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"There is no checkpoint at {path}. Give the folder of a run.")
    damaged = f"{path} is damaged, or is no checkpoint of this package. Restore it, or train again."
    try:
        with zipfile.ZipFile(path) as archive:
            is_whole = archive.testzip() is None  # torch.load skips the checksums.
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint[RECORD]["format_version"]
    except (
        zipfile.BadZipFile,
        zlib.error,
        pickle.UnpicklingError,
        RuntimeError,
        LookupError,
        TypeError,
        ValueError,
        EOFError,
    ) as error:
        raise InputError(damaged) from error
    require(is_whole, damaged)
    require(
        version <= FORMAT_VERSION,
        f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade byop-lightning.",
    )
    return checkpoint


def objective_weights(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    prefix = "objective."
    state = checkpoint["state_dict"]
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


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
