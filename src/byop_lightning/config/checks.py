"""Checks of each setting's type and range. The parts check how their arguments fit together."""

import math
from collections.abc import Callable
from typing import Any

from byop_lightning.embedding.extraction import AUTO, MERGINGS, PRECISIONS, is_output_name
from byop_lightning.utils.errors import require

Rule = tuple[Callable[[Any], bool], str]
# Below this, even a digit cannot be made out.
SMALLEST_MODEL_SIDE = 8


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


def _optional(rule: Rule) -> Rule:
    return lambda value: value is None or rule[0](value), rule[1]


def _list_of(rule: Rule, length: int | None = None) -> Rule:
    def holds(value: Any) -> bool:
        is_list = isinstance(value, list) and len(value) == (length or max(1, len(value)))
        return is_list and all(map(rule[0], value))

    return holds, f"a list of {length or 'one or more'}, each {rule[1]}"


_NAME: Rule = (lambda value: isinstance(value, str) and value.strip() != ""), "a name"
_RULES: dict[str, Rule] = {
    **dict.fromkeys(["seed", "pretrain_epochs", "rotation_epochs"], _whole(0)),
    **dict.fromkeys(["epochs", "validate_every", "devices"], _whole(1)),
    **dict.fromkeys(["heads.num_heads", "heads.hidden_dim", "heads.projection_dim"], _whole(1)),
    **dict.fromkeys(["method.overclustering", "method.queue_size", "method.top_k"], _whole(1)),
    **dict.fromkeys(["labeler.iterations", "prior.refresh_every"], _whole(1)),
    **dict.fromkeys(["augment.padding"], _whole(0)),
    **dict.fromkeys(["data.test_size", "data.side", "backbone.input_size"], _optional(_whole(1))),
    "data.head_size": (
        lambda value: value in (None, "auto") or _whole(1)[0](value),
        "a whole number from 1 up",
    ),
    "data.novel_classes": _optional((lambda value: isinstance(value, list), "a list, as in [a,b]")),
    "data.holdout_base": _optional(_whole(0)),
    **dict.fromkeys(["lr", "checkpoint_seconds"], _number(0)),
    "backbone.lr_scale": (
        lambda value: value == "auto" or _number(0)[0](value),
        "auto, or a number from 0 up",
    ),
    **dict.fromkeys(["labeler.epsilon", "loss.temperature", "prior.warmup_epochs"], _number(0)),
    **dict.fromkeys(["mu", "prior.mu", "data.known_in_pool"], _number(0, 1)),
    **dict.fromkeys(["augment.jitter_odds", "augment.grey_odds"], _number(0, 1)),
    **dict.fromkeys(["open_pool", "compile", "overwrite", "dry_run"], _one_of(True, False)),
    "standalone": _one_of(True, False),
    "method.entropy_weight": _number(0),
    "labeler.sinkhorn_from": _optional(_number(0, 1)),
    "data.novel_ir": _optional(_number(1)),
    "fixed_views": _optional(_whole(2)),
    **dict.fromkeys(["augment.flip", "augment.reflect", "model.crop"], _one_of(True, False)),
    **dict.fromkeys(["model.name", "data.profile", "data.encoding"], _NAME),
    "ir": _number(1),
    "data.num_base": _optional(_whole(1)),
    "labeler.marginal": _one_of("floored", "exact"),
    "logit_adjustment": _one_of("fitted", "exact"),
    "granularity": (lambda value: _number(0)[0](value) and value > 0, "a number above 0"),
    "batch_size": _whole(2),
    "num_novel": (
        lambda value: value in (None, "auto") or _whole(1)[0](value),
        "auto, or a whole number from 1 up",
    ),
    "accelerator": _one_of("auto", "cpu", "cuda", "mps"),
    "precision": _one_of(*PRECISIONS),
    "export": _one_of("links", "copies", None),
    "model.side": (
        lambda value: value == "auto" or _whole(SMALLEST_MODEL_SIDE)[0](value),
        f"auto, or a whole number from {SMALLEST_MODEL_SIDE} up",
    ),
    "model.features": (
        lambda value: value == AUTO or is_output_name(value),
        "auto, pooled, or an output of a block such as center_8, patches_8 or token_8",
    ),
    "model.merging": _one_of(AUTO, *MERGINGS),
    "backbone.widths": _list_of(_whole(1)),
    "prior.queue_size": _optional(_whole(1)),
    "augment.min_area": _optional(_number(0, 1)),
    "augment.jitter": _list_of(_number(0), 4),
    "neighbor_views.neighbors": _whole(1),
    "neighbor_views.dropout": _number(0, 1),
    **dict.fromkeys(["logger.project", "logger.entity"], _optional(_NAME)),
}


def check(config: dict[str, Any]) -> None:
    check_values(config)
    is_our_data = config["data"]["_target_"].startswith("byop_lightning.")
    for key in ("batch_size", "seed"):
        require(
            not (is_our_data and key in config["data"]),
            f"data.{key} is for a Trainer of your own. A run takes {key}=, without data.",
        )
    require(
        config["batch_size"] % config["devices"] == 0,
        f"batch_size={config['batch_size']} is the total over devices={config['devices']}, so it "
        "must be a multiple of it.",
    )


def check_values(config: dict[str, Any]) -> None:
    """Check the settings that `config` has, but for any that still wait for another's value."""
    for key, (holds, expected) in _RULES.items():
        parent, _, name = key.rpartition(".")
        node = config.get(parent, {}) if parent else config
        require(isinstance(node, dict), f"{parent} is a group of settings, such as {key}.")
        # A class of the user's may give the same name another meaning.
        is_ours = str(node.get("_target_", "byop_lightning.")).startswith("byop_lightning.")
        if is_ours and name in node and "${" not in str(node[name]):
            require(holds(node[name]), f"{key} must be {expected}, not {node[name]}.")
