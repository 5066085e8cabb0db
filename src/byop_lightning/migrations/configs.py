"""Bringing a config that an earlier release wrote up to date."""

from typing import Any

from byop_lightning.utils.errors import require

CONFIG_VERSION = 2
ADDED_KEYS: dict[str, Any] = {
    "granularity": 1,
    "previous": None,
    "dry_run": False,
    "model.crop": False,
    **dict.fromkeys(["data.images", "data.path_column", "data.label_column"]),
    "data.encoding": "utf-8",
}
"""Each key that version 1 lacked, with the value under which a run behaves as it did then."""
_FIRST_HOMES = {
    "labelers": ["PartitionLabeler"],
    "methods.rotation": ["RotationPretraining"],
    "methods.supervised": ["CosinePretraining", "LinearPretraining"],
    "networks.backbones": ["CachedFeatures"],
    "networks.pretrained": ["PretrainedBackbone"],
    "outputs.wandb_log": ["WandbLog"],
    "published_labelers": ["ParametricTailLabeler", "RelaxedLabeler"],
    "training.feature_priors": ["GraphPriorCallback", "KMeansPriorCallback"],
    "training.priors": ["OraclePriorCallback"],
}
# Version 1 named these classes by their files. Now they are exports, so that files can move.
_TARGETS_NOW = {
    f"byop_lightning.{module}.{name}": f"byop_lightning.{name}"
    for module, names in _FIRST_HOMES.items()
    for name in names
}
_TARGETS_THEN = {now: then for then, now in _TARGETS_NOW.items()}


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `config` in today's version."""
    version = config.get("config_version", 1)
    require(
        isinstance(version, int) and version <= CONFIG_VERSION,
        f"This config has version {version}, and this release reads up to {CONFIG_VERSION}. "
        "Upgrade byop-lightning.",
    )
    config = _retargeted(config) | {"config_version": CONFIG_VERSION}
    for key, value in ADDED_KEYS.items():
        parent, _, name = key.rpartition(".")
        node = config[parent] if parent else config
        if isinstance(node, dict) and "_target_" not in node:  # A class has its own defaults.
            node.setdefault(name, value)
    return config


def as_first_version(settings: dict[str, Any]) -> dict[str, Any]:
    """Write flat `settings` as version 1 did, so that a release changes no run's hash."""
    is_table = settings.get("data._target_") == "byop_lightning.TableDataModule"
    added = ADDED_KEYS | ({"data.unlabeled": None} if is_table else {})
    return {
        key: _TARGETS_THEN.get(value, value) if key.endswith("_target_") else value
        for key, value in settings.items()
        if (key, value) not in added.items()
    }


def _retargeted(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    return {
        key: _TARGETS_NOW.get(str(value), value) if key == "_target_" else _retargeted(value)
        for key, value in node.items()
    }
