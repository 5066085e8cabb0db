"""Checkpoints: Lightning's own, plus a record of the run, written whole and read as data only."""

import pickle
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

from byop_lightning.migrations.checkpoints import FORMAT_VERSION, migrate_record, module_of_record
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import absolute, replacing

RECORD = "byop_lightning"
"""The key of our record in a checkpoint. docs/formats.md lists its fields."""
MODULE = "byop_lightning_module"
"""The key under which a `DiscoveryModule` says how to build it, under any Trainer."""


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    import torch

    checkpoint.setdefault(RECORD, {})["format_version"] = FORMAT_VERSION
    with replacing(path) as draft, draft.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        # This error follows that of a full disk, and would hide the cause.
        except RuntimeError as error:
            raise error.__context__ or error from None


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a run's checkpoint, with its record in today's format."""
    require(path.is_file(), f"There is no checkpoint at {path}. Give the folder of a run.")
    checkpoint = _read_as_data(path)
    record = checkpoint.get(RECORD)
    require(isinstance(record, dict) and "format_version" in record, _damaged(path))
    _bring_up_to_date(checkpoint, path)
    return checkpoint


def read_module_checkpoint(source: Any) -> dict[str, Any]:
    """Read the checkpoint of a `DiscoveryModule`, which any Trainer may have written."""
    if isinstance(source, str | Path):
        source = absolute(source)
        require(source.is_file(), f"There is no checkpoint at {source}.")
    checkpoint = _read_as_data(source)
    require("state_dict" in checkpoint, _damaged(source))
    if RECORD in checkpoint:
        _bring_up_to_date(checkpoint, source)
        if MODULE not in checkpoint:
            checkpoint[MODULE] = module_of_record(checkpoint[RECORD])
    return checkpoint


def read_weights(path: Path) -> dict[str, Any]:
    """Read a user's safetensors, or the tensors and plain data that `torch.save` has written."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    if path.suffix.lower() != ".safetensors":
        return _read_as_data(path)
    try:
        return load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged, or holds no safetensors.") from error


def _read_as_data(source: Any) -> dict[str, Any]:
    import torch

    try:
        is_whole = True
        if isinstance(source, Path) and zipfile.is_zipfile(source):
            with zipfile.ZipFile(source) as archive:
                is_whole = archive.testzip() is None  # torch.load skips the checksums.
        checkpoint = torch.load(source, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{source} is damaged, or holds more than tensors and plain data. Loading such objects "
            "could run code, so it is refused."
        ) from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        RuntimeError,
        LookupError,
        TypeError,
        ValueError,
        EOFError,
        struct.error,
    ) as error:
        raise InputError(_damaged(source)) from error
    require(is_whole and isinstance(checkpoint, dict), _damaged(source))
    return checkpoint


def _damaged(source: Any) -> str:
    return f"{source} is damaged, or is no checkpoint of this package. Restore it, or train again."


def _bring_up_to_date(checkpoint: dict[str, Any], source: Any) -> None:
    version = checkpoint[RECORD]["format_version"]
    require(
        version <= FORMAT_VERSION,
        f"{source} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade byop-lightning.",
    )
    migrate_record(checkpoint[RECORD])


def objective_weights(checkpoint: dict[str, Any]) -> dict[str, Any]:
    prefix = "objective."
    state = checkpoint["state_dict"]
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
