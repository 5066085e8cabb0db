"""Checkpoints: Lightning's own, plus a record of the run, written whole and read as data only."""

import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

from byop_lightning.migrations.checkpoints import FORMAT_VERSION, migrate_record
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import replacing

RECORD = "byop_lightning"
"""The key of our record in a checkpoint. docs/formats.md lists its fields."""


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    import torch

    checkpoint[RECORD]["format_version"] = FORMAT_VERSION
    with replacing(path) as draft, draft.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # It follows the error of a full disk, and hides that.
            raise error.__context__ or error from None


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint, with its record in today's format."""
    import torch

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
    migrate_record(checkpoint[RECORD])
    return checkpoint


def objective_weights(checkpoint: dict[str, Any]) -> dict[str, Any]:
    prefix = "objective."
    state = checkpoint["state_dict"]
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
