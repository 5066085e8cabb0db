"""A resolved config, which is plain data: its flat settings and their hash."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from byop_lightning.migrations.configs import ADDED_KEYS
from byop_lightning.utils.storage import digest

Config = dict[str, Any]
HOUSEKEEPING = (
    "logger",
    "choices.logger",
    "data.root",
    "cache_dir",
    "checkpoint_seconds",
    "overwrite",
    "export",
    "dry_run",
    "config_version",
)
"""Keys that change no result."""
FINE_STAGE = "fine_clusters"
"""The stage of `experiment=adaptive` in which a backbone learns from many equal clusters."""
HOW_NOT_WHAT = ("seed", "devices", "accelerator", "precision", "compile")
"""Keys that change a result only as chance does."""


OWN_DATA = {
    "byop_lightning.FolderDataModule": "folder",
    "byop_lightning.TableDataModule": "table",
    "byop_lightning.FeatureDataModule": "features",
    "byop_lightning.ArrayDataModule": "arrays",
}
"""The form of the data that each `data._target_` stands for."""


def flatten(config: Config, prefix: str = "") -> Config:
    return dict(_leaves(config, prefix))


def _leaves(config: Config, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            # ir=10 and ir=10.0 are one setting.
            yield prefix + key, int(value) if isinstance(value, float) and value % 1 == 0 else value


def without(config: Config, keys: Sequence[str]) -> Config:
    config = copy.deepcopy(config)
    for key in keys:
        parent, _, name = key.rpartition(".")
        (config.get(parent, {}) if parent else config).pop(name, None)
    return config


def settings_of(config: Config) -> Config:
    """The flat settings that determine a run's result."""
    idle = [] if FINE_STAGE in config["schedule"] else [f"stages.{FINE_STAGE}"]
    return flatten(without(config, [*HOUSEKEEPING, *idle]))


def config_hash(config: Config) -> str:
    """Hash the settings. A key that a release has added counts only once it is set."""
    return digest(without_added_keys(settings_of(config)))[:8]


def without_added_keys(settings: Config) -> Config:
    """Leave out the flat `settings` that a release has added, where they are not in use."""
    unused = flatten(ADDED_KEYS).items()
    return {key: value for key, value in settings.items() if (key, value) not in unused}


def earlier_stages(config: Config) -> list[str]:
    """The stages before discovery. Given weights replace all that the fine clusters start from."""
    stages = config["schedule"][:-1]
    return [stage for stage in stages if stage == FINE_STAGE or not config["pretrained"]]


def is_frozen(config: Config) -> bool:
    """Whether the run trains on fixed features, and not on pixels."""
    return config["choices"]["backbone"] == "features"


def is_adaptive(config: Config) -> bool:
    """Whether `ClassDiscovery` finds the clusters, and the heads only learn them."""
    return (config["choices"]["prior"], config["choices"]["labeler"]) == ("graph", "partition")


def is_benchmark(config: Config) -> bool:
    """Whether the data is cut to a long tail, and its novel classes are known for the scores."""
    return "ir" in config["data"]


def trains_nothing(config: Config) -> bool:
    """Whether `ClassDiscovery` is the whole run. Only a benchmark's test scores need heads."""
    is_own_data = config["data"]["_target_"] in OWN_DATA
    return is_own_data and (bool(config["previous"]) or (is_adaptive(config) and is_frozen(config)))


def is_given_features(config: Config) -> bool:
    """Whether the data is embeddings already, so that no model runs."""
    targets = ("byop_lightning.FeatureDataModule", "byop_lightning.ClassFeaturesDataModule")
    return config["data"]["_target_"] in targets
