"""Bringing a config that an earlier release stored up to date."""

from typing import Any

from byop_lightning.utils.errors import require

CONFIG_VERSION = 2

ADDED_KEYS: dict[str, Any] = {
    "granularity": 1,
    "previous": None,
    "dry_run": False,
    "model.crop": False,
    "data.images": None,
    "data.path_column": None,
    "data.label_column": None,
    "data.encoding": "utf-8",
}
"""Each key that version 1 lacked, with the value under which a run behaves as it did then."""


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a stored `config` in today's version."""
    version = config.get("config_version", 1)
    require(
        isinstance(version, int) and version <= CONFIG_VERSION,
        f"This config has version {version}, and this release reads up to {CONFIG_VERSION}. "
        "Upgrade byop-lightning.",
    )
    config = _with_exported_names(config) | {"config_version": CONFIG_VERSION}
    for key, value in ADDED_KEYS.items():
        parent, _, name = key.rpartition(".")
        node = config[parent] if parent else config
        if isinstance(node, dict) and "_target_" not in node:  # A class has its own defaults.
            node.setdefault(name, value)
    return config


def _with_exported_names(node: Any) -> Any:
    """Name each of our classes by its export, and not by the file that it lay in then."""
    if not isinstance(node, dict):
        return node
    node = {key: _with_exported_names(value) for key, value in node.items()}
    if str(node.get("_target_")).startswith("byop_lightning."):
        node["_target_"] = f"byop_lightning.{node['_target_'].rpartition('.')[2]}"
    return node
