"""Bringing a config that an earlier release stored up to date."""

import copy
from typing import Any

from byop_lightning.utils.errors import require

CONFIG_VERSION = 3

ADDED_KEYS: dict[str, Any] = {
    "granularity": 1,
    "previous": None,
    "dry_run": False,
    "standalone": False,
    "model.crop": False,
    "model.features": "pooled",
    "model.merging": "auto",
    "data.images": None,
    "data.path_column": None,
    "data.label_column": None,
    "data.group_column": None,
    "data.group_pattern": None,
    "data.date_format": None,
    "data.encoding": "utf-8",
    "data.holdout_base": None,
    "trainer": {"_target_": "lightning.pytorch.Trainer"},
    "callbacks": {},
    "optimizer": {},
    "logit_adjustment": "fitted",
    "labeler.marginal": "floored",
    "method.labeler.marginal": "floored",
    "stages.discovery.objective.labeler.marginal": "floored",
    "labeler.sinkhorn_from": None,
    "method.labeler.sinkhorn_from": None,
    "stages.discovery.objective.labeler.sinkhorn_from": None,
}
"""Each key that a release has added, with the value under which a run behaves as before it."""
_OWNERS = {
    "marginal": "byop_lightning.SinkhornPseudoLabeler",
    "sinkhorn_from": "byop_lightning.PartitionLabeler",
}
"""A class has its own defaults. These arguments are added even so, to pool old and new runs."""


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a stored `config` in today's version."""
    version = config.get("config_version", 1)
    require(
        isinstance(version, int) and version <= CONFIG_VERSION,
        f"This config has version {version}, and this release reads up to {CONFIG_VERSION}. "
        "Upgrade byop-lightning.",
    )
    config = _with_exported_names(config) if version == 1 else copy.deepcopy(config)
    config["config_version"] = CONFIG_VERSION
    own_parts = [part for part in ("backbone", "data") if _is_users(config.get(part))]
    if version < 3 and own_parts:
        config["parts_of_version_2"] = own_parts
    for key, value in ADDED_KEYS.items():
        *parents, name = key.split(".")
        node: Any = config
        for parent in parents:
            node = node.get(parent) if isinstance(node, dict) else None
        owner = node.get("_target_") if isinstance(node, dict) and node else "none"
        if owner == _OWNERS.get(name):
            node.setdefault(name, copy.deepcopy(value))
    return config


def feeds_raw_input(config: dict[str, Any]) -> bool:
    """Whether a run's backbone is the user's, and began when those got unstandardised input."""
    return "backbone" in config.get("parts_of_version_2", [])


def sizes_head_by_ratio(config: dict[str, Any]) -> bool:
    """Whether a run's data is the user's class, and began when `head_size=None` was its default."""
    return "data" in config.get("parts_of_version_2", [])


def _is_users(node: dict[str, Any] | None) -> bool:
    return not str((node or {}).get("_target_", "byop_lightning.")).startswith("byop_lightning.")


def _with_exported_names(node: Any) -> Any:
    """Name each of our classes by its export, and not by the file that it lay in then."""
    if not isinstance(node, dict):
        return node
    node = {key: _with_exported_names(value) for key, value in node.items()}
    if str(node.get("_target_")).startswith("byop_lightning."):
        node["_target_"] = f"byop_lightning.{node['_target_'].rpartition('.')[2]}"
    return node
