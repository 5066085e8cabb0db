"""The Trainer's flags that mean the same as one of our own keys."""

from collections.abc import Sequence
from typing import Any

from byop_lightning.utils.errors import require

_SAME_AS = {
    "max_epochs": "epochs",
    "check_val_every_n_epoch": "validate_every",
    "accelerator": "accelerator",
    "devices": "devices",
    "precision": "precision",
}
_SPELLINGS = {
    "gpu": "cuda",
    "32": "float32",
    "32-true": "float32",
    "bf16": "bfloat16",
    "bf16-mixed": "bfloat16",
}


def move_flags_to_keys(tree: Any, given: Sequence[str]) -> None:
    """Move such flags out of `tree.trainer`, so that all which follows from a key still does.

    Args:
        given: The keys that the command has set.
    """
    from omegaconf import OmegaConf

    flags = tree.trainer
    has_default_epochs = OmegaConf.is_interpolation(tree, "epochs")
    if flags.get("max_steps", -1) != -1 and has_default_epochs and "max_epochs" not in flags:
        flags.max_epochs = -1  # As in Lightning, `max_steps` alone sets the length.
    if flags.get("strategy") in ("auto", "ddp"):
        del flags["strategy"]  # Several ranks get DDP anyway.
    for flag, key in _SAME_AS.items():
        value = flags.get(flag)
        value = _SPELLINGS.get(str(value), value) if key in ("accelerator", "precision") else value
        is_trainers_own = (flag, value) == ("max_epochs", -1) or (
            flag == "precision" and value not in ("float32", "bfloat16")
        )
        if value is None or is_trainers_own:
            continue
        require(
            flag != "devices" or (type(value) is int and value > 0),
            f"trainer.devices must be a number of ranks, not {value}. CUDA_VISIBLE_DEVICES chooses "
            "their GPUs.",
        )
        require(
            key not in given or tree[key] == value,
            f"trainer.{flag} and {key} are one setting, and differ. Give just one of them.",
        )
        tree[key] = value
        del flags[flag]
