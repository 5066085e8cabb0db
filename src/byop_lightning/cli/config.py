"""From command-line overrides to a resolved config, which is plain data."""

import copy
import difflib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from byop_lightning.cli.checks import check_values
from byop_lightning.cli.console import unquoted
from byop_lightning.cli.hydra_state import own_hydra
from byop_lightning.cli.migration import as_first_version, migrated
from byop_lightning.errors import InputError, require
from byop_lightning.storage import absolute, digest

Config = dict[str, Any]

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
GROUPS = ("experiment", "data", "recipe", "prior", "labeler", "loss", "backbone", "logger")
# Hydra's grammar rejects many ordinary paths, so these values never pass through it.
PATH_KEYS = {
    *("data.root", "data.labeled", "data.unlabeled", "data.file", "data.truth"),
    *("cache_dir", "pretrained"),
}
HOUSEKEEPING = (
    *("logger", "choices.logger", "data.root", "cache_dir"),
    *("checkpoint_seconds", "overwrite", "export", "config_version"),
)
"""Keys that change no result."""


def options(group: str, config_dir: Path | None = None) -> list[str]:
    files = [file for root in (CONF, config_dir) if root for file in root.glob(f"{group}/*.yaml")]
    return sorted({file.stem for file in files if not file.stem.startswith("_")})


def _is_verbatim(override: str) -> bool:
    key, _, value = override.partition("=")
    if key == "model.name":
        return unquoted(value) != "" and absolute(unquoted(value)).is_dir()
    return key in PATH_KEYS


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
        if _is_verbatim(override):
            continue
        try:
            parsed = OverridesParser.create().parse_override(override)
            if isinstance(pattern := parsed.value(), Glob):
                axes[key] = [f"{key}={x}" for x in pattern.filter(options(key_of(key), config_dir))]
            elif parsed.is_sweep_override():
                axes[key] = [f"{key}={value}" for value in parsed.sweep_string_iterator()]
        except HydraException as error:
            raise InputError(f"Cannot read the setting {override}. Write key=value.") from error
        require(axes[key], f"{override} gives no value.")
    return list(axes.values())


def jobs(overrides: Sequence[str], config_dir: Path | None = None) -> list[list[str]]:
    return [list(job) for job in itertools.product(*expand(overrides, config_dir))]


class HydraSettings(NamedTuple):
    """What a config or its overrides say under `hydra` about where and how often to run."""

    is_multirun: bool
    sweeper_params: list[str]
    run_dir: Path | None
    sweep_dir: Path | None


class Composed(NamedTuple):
    config: Config
    unresolved: Config
    hydra: HydraSettings


def compose(overrides: Sequence[str], config_dir: Path | None = None) -> Config:
    """Compose and resolve. `choices` is added, with the option taken in each group."""
    return compose_all(overrides, config_dir).config


def for_composing(overrides: Sequence[str], config_dir: Path | None = None) -> list[str]:
    """The overrides to give Hydra: all but paths, and where to find the user's options."""
    search = [f"hydra.searchpath=['file://{config_dir}']"] if config_dir else []
    return [*search, *(each for each in overrides if not _is_verbatim(each))]


def compose_all(overrides: Sequence[str], config_dir: Path | None = None) -> Composed:
    import hydra
    from hydra.errors import HydraException
    from omegaconf import OmegaConf, open_dict
    from omegaconf.errors import OmegaConfBaseException

    for key, _, value in (each.partition("=") for each in overrides):
        if key in GROUPS and not value.startswith("_"):
            known = options(key, config_dir)
            require(value in known, f"Unknown {key} {value}. Choose from {', '.join(known)}.")
    unresolved: Any = {}
    try:
        with own_hydra(CONF):
            composed = for_composing(overrides, config_dir)
            tree = hydra.compose("config", composed, return_hydra_config=True)
            with open_dict(tree):
                tree.choices = {group: tree.hydra.runtime.choices[group] for group in GROUPS}
                settings = _hydra_settings(tree.hydra)
                del tree["hydra"]
            for key, _, value in (each.partition("=") for each in filter(_is_verbatim, overrides)):
                require(
                    OmegaConf.select(tree, key, default=...) is not ...,
                    f"data={tree.choices.data} has no setting {key}. Choose another.",
                )
                path = None if value in ("", "null") else str(absolute(unquoted(value)))
                OmegaConf.update(tree, key, path and path.replace("${", r"\${"))
            unresolved = OmegaConf.to_container(tree)
            config: Any = OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)
    except (HydraException, OmegaConfBaseException) as error:
        check_values(unresolved)  # A bad value fails in whichever setting is made from it.
        raise InputError(_explain(error, overrides, config_dir)) from error
    del config["tuned"]  # Each value that the run reads now stands where it is used.
    return Composed(migrated(config), unresolved, settings)


def _hydra_settings(node: Any) -> HydraSettings:
    params = node.sweeper.get("params") or {}
    return HydraSettings(
        node.mode is not None and node.mode.name == "MULTIRUN",
        [f"{key}={value}" for key, value in params.items()],
        *(absolute(folder) if folder else None for folder in (node.run.dir, node.sweep.dir)),
    )


def _explain(error: Exception, overrides: Sequence[str], config_dir: Path | None) -> str:
    reason = str(error).strip().partition("\n")[0]
    if known := getattr(error, "options", None):
        return f"{reason}. Choose from {', '.join(known)}, or install its plugin."
    if not reason.startswith("Could not override"):
        return f"Cannot compose the config: {reason}"
    key = reason.split("'")[1]
    choices = [each for each in overrides if each.partition("=")[0] in GROUPS]
    close = difflib.get_close_matches(key, [*GROUPS, *flatten(compose(choices, config_dir))], 1)
    hint = f"Did you mean {close[0]}?" if close else "--cfg job lists the settings."
    return f"Unknown setting {key}. {hint}"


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
    return config["choices"]["backbone"] == "features"
