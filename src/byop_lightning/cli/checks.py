"""Checks of the top-level settings. Each part checks its own arguments when it is built."""

import math
from collections.abc import Callable
from typing import Any

from byop_lightning.cli.config import Config
from byop_lightning.errors import require

Rule = tuple[Callable[[Any], bool], str]


def _whole(least: int) -> Rule:
    return lambda value: type(value) is int and value >= least, f"a whole number from {least} up"


def _number(least: float, most: float = math.inf) -> Rule:
    span = f"from {least} up" if most == math.inf else f"between {least} and {most}"
    return (
        lambda value: (
            type(value) in (int, float) and math.isfinite(value) and least <= value <= most
        ),
        f"a number {span}",
    )


def _one_of(*values: Any) -> Rule:
    names = [str(value).lower().replace("none", "null") for value in values]
    return lambda value: value in values, f"{', '.join(names[:-1])} or {names[-1]}"


_RULES: dict[str, Rule] = {
    "seed": _whole(0),
    "ir": _number(1),
    "mu": _number(0, 1),
    "lr": _number(0),
    "epochs": _whole(1),
    "pretrain_epochs": _whole(0),
    "batch_size": _whole(2),
    "validate_every": _whole(1),
    "devices": _whole(1),
    "checkpoint_seconds": _number(0),
    "num_novel": (
        lambda value: value in (None, "auto") or _whole(1)[0](value),
        "auto, or a whole number from 1 up",
    ),
    "accelerator": _one_of("auto", "cpu", "cuda"),
    "precision": _one_of("auto", "bfloat16", "float32"),
    "export": _one_of("links", "copies", None),
    **dict.fromkeys(["open_pool", "compile", "overwrite"], _one_of(True, False)),
}


def check(config: Config) -> None:
    for key, (holds, expected) in _RULES.items():
        require(holds(config[key]), f"{key} must be {expected}, not {config[key]}.")
    holds, expected = _whole(1)
    for key in ("head_size", "test_size", "side"):
        value = config["data"].get(key)
        require(value is None or holds(value), f"data.{key} must be {expected}, not {value}.")
    require(
        config["batch_size"] % config["devices"] == 0,
        f"batch_size={config['batch_size']} is the total over devices={config['devices']}, so it "
        "must be a multiple of it.",
    )
