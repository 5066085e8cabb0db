"""A resolved config, which is plain data: its flat settings and their hash."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from byop_lightning.migrations.configs import as_first_version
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
    return flatten(without(config, HOUSEKEEPING))


def config_hash(config: Config) -> str:
    return digest(as_first_version(settings_of(config)))[:8]


def is_frozen(config: Config) -> bool:
    """Whether the run trains on fixed features, and not on pixels."""
    return config["choices"]["backbone"] == "features"


def is_adaptive(config: Config) -> bool:
    """Whether `ClassDiscovery` finds the clusters, and the heads only learn them."""
    return (config["choices"]["prior"], config["choices"]["labeler"]) == ("graph", "partition")


def trains_nothing(config: Config) -> bool:
    """Whether the estimator is the whole run. Only a benchmark's test scores would need heads."""
    is_benchmark = config["data"]["_target_"] == "byop_lightning.BenchmarkDataModule"
    return is_adaptive(config) and is_frozen(config) and not is_benchmark


def is_given_features(config: Config) -> bool:
    """Whether the data is embeddings already, so that no model runs."""
    return config["data"]["_target_"] == "byop_lightning.FeatureDataModule"
