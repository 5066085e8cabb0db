"""The `key=value` overrides of a command, their options, and the Trainer flags that equal a key."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import absolute

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
GROUPS = ("experiment", "data", "recipe", "prior", "labeler", "loss", "backbone", "logger")
"""The groups whose option a config records under `choices`."""
ALL_GROUPS = (*GROUPS, "optimizer", "trainer", "callbacks")
# Hydra's grammar rejects many ordinary paths, so these values never pass through it.
PATH_KEYS = {
    "data.root",
    "data.labeled",
    "data.unlabeled",
    "data.file",
    "data.folder",
    "data.truth",
    "data.labels",
    "data.images",
    "cache_dir",
    "pretrained",
    "previous",
}
# Nor do the names of a table's columns, or a regular expression.
TEXT_KEYS = {
    "data.path_column",
    "data.label_column",
    "data.group_column",
    "data.group_pattern",
    "data.date_format",
}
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


def unquoted(value: str) -> str:
    """Strip the second pair of quotes that Hydra's users put around awkward values."""
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if is_quoted else value


def options(group: str, config_dir: Path | None = None) -> list[str]:
    files = [file for root in (CONF, config_dir) if root for file in root.glob(f"{group}/*.yaml")]
    return sorted({file.stem for file in files if not file.stem.startswith("_")})


def is_verbatim(override: str) -> bool:
    key, _, value = override.partition("=")
    if key == "model.name":
        return unquoted(value) != "" and absolute(unquoted(value)).is_dir()
    return key in PATH_KEYS | TEXT_KEYS


def read_value(key: str, text: str) -> Any:
    """Read the value of a setting that is laid over a stored config, without Hydra."""
    if text != "null" and is_verbatim(f"{key}={text}"):
        return unquoted(text) if key in TEXT_KEYS else str(absolute(unquoted(text)))
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"Cannot read the setting {key}={text}.") from error


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_for_hydra(override: str) -> bool:
    return key_of(override).startswith(("hydra.", "hydra/"))


def expand(overrides: Sequence[str], config_dir: Path | None = None) -> list[list[str]]:
    """The values that each override sweeps over, as overrides. A later key wins."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import Glob
    from hydra.errors import HydraException

    axes = {}
    for override in overrides:
        key = override.partition("=")[0]
        axes[key] = [override]
        if is_verbatim(override):
            continue
        try:
            parsed = OverridesParser.create().parse_override(override)
            pattern = parsed.value()
            if isinstance(pattern, Glob):
                axes[key] = [f"{key}={x}" for x in pattern.filter(options(key_of(key), config_dir))]
            elif parsed.is_sweep_override():
                axes[key] = [f"{key}={value}" for value in parsed.sweep_string_iterator()]
        except HydraException as error:
            raise InputError(f"Cannot read the setting {override}. Write key=value.") from error
        require(axes[key], f"{override} gives no value.")
    return list(axes.values())


def jobs(overrides: Sequence[str], config_dir: Path | None = None) -> list[list[str]]:
    return [list(job) for job in itertools.product(*expand(overrides, config_dir))]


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
