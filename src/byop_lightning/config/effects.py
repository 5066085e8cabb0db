"""Which settings a run reads, so that the others can be named, and equal jobs found."""

import re
from collections.abc import Sequence

from byop_lightning.config.composing import Composed
from byop_lightning.config.overrides import is_for_hydra, key_of
from byop_lightning.config.settings import (
    HOUSEKEEPING,
    Config,
    earlier_stages,
    flatten,
    is_benchmark,
    is_frozen,
    is_given_features,
    settings_of,
    trains_nothing,
)

_ALWAYS_READ = (
    "seed",
    "num_novel",
    "open_pool",
    "pretrained",
    "data",
    "backbone",
    "prior",
    "schedule",
    "accelerator",
    "devices",
    "precision",
    "compile",
    "validate_every",
    "previous",
    "code",
)
_INTERPOLATED_KEY = re.compile(r"\$\{(?:oc\.select:)?([\w.]+)[,}]")


def effective_settings(config: Config) -> Config:
    """The flat settings that a run reads. Runs that agree in these give the same result."""
    read = _sections_read(config)
    return {key: value for key, value in settings_of(config).items() if _overlaps(key, read)}


def ignored_keys(overrides: Sequence[str], composed: Composed) -> list[str]:
    """The keys of `overrides` that the run neither reads nor takes any value from."""
    written = flatten(composed.unresolved)
    reached = _sections_read(composed.config)
    for section in reached:  # The list grows as interpolations are followed.
        texts = [str(value) for key, value in written.items() if _overlaps(key, [section])]
        reached += set(_INTERPOLATED_KEY.findall(" ".join(texts))) - set(reached)
    reached += ["experiment", "recipe", *HOUSEKEEPING]
    shadowed = _shadowed(composed.config)
    keys = [key_of(each) for each in overrides if not is_for_hydra(each)]
    return [key for key in keys if key in shadowed or not _overlaps(key, reached)]


def _shadowed(config: Config) -> list[str]:
    """The keys that lie in a section which the run reads, but that another setting overrules."""
    keys = []
    if is_frozen(config):
        keys += ["data.side", "data.channels"]  # The model says what it sees.
    is_closed_benchmark = is_benchmark(config) and not config["open_pool"]
    if (
        is_closed_benchmark
        and config["num_novel"] != "auto"
        and config["choices"]["prior"] != "graph"
    ):
        keys.append("standalone")  # ClassDiscovery would not run anyway.
    for name, stage in config["stages"].items():
        unused = (
            ("warmup_epochs", "min_lr") if stage["optimization"].get("milestones") else ("decay",)
        )
        keys += [f"stages.{name}.optimization.{key}" for key in unused]
    return keys


def _sections_read(config: Config) -> list[str]:
    last = config["schedule"][-1]
    sections = [*_ALWAYS_READ]
    if config["num_novel"] == "auto":
        sections.append("granularity")
    if is_frozen(config) and not is_given_features(config):
        sections.append("model")
    if trains_nothing(config):
        return sections
    sections += ["trainer", "callbacks", "optimizer", "logit_adjustment", "standalone"]
    sections += [f"stages.{last}", "neighbor_views" if is_frozen(config) else "augment"]
    for stage in earlier_stages(config):
        is_skipped = config["stages"][stage]["epochs"] == 0
        sections.append(f"stages.{stage}.epochs" if is_skipped else f"stages.{stage}")
    return sections


def _overlaps(key: str, sections: Sequence[str]) -> bool:
    """Whether `key` is one of the dotted `sections`, lies in one, or holds one."""
    return any(f"{key}.".startswith(f"{each}.") or each.startswith(f"{key}.") for each in sections)
