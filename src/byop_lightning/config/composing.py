"""From command-line overrides to a resolved config, which is plain data."""

import difflib
import functools
import math
import pickle
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from byop_lightning.config.checks import check_values
from byop_lightning.config.instantiating import hash_user_code
from byop_lightning.config.overrides import (
    ALL_GROUPS,
    CONF,
    GROUPS,
    TEXT_KEYS,
    is_for_hydra,
    is_verbatim,
    key_of,
    move_flags_to_keys,
    options,
    unquoted,
)
from byop_lightning.config.settings import HOUSEKEEPING, Config, flatten, without
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import absolute

DEFAULT_MODEL = {"name": "facebook/dinov2-small", "side": 224, "crop": False}
_PLAIN_VALUE = re.compile(r"[\w.]+=[\w.+-]+")
"""An override that sets one key to a number or a word."""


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
    for_hydra = [each for each in overrides if not is_verbatim(each)]
    return search + [spelled for each in for_hydra for spelled in _spelled_out(each)]


def _spelled_out(override: str) -> list[str]:
    """Rewrite an override that Hydra's users often type into the form that our config needs."""
    key, _, value = override.partition("=")
    if key.startswith(("trainer.", "callbacks.")):
        return [f"++{override}"]  # The config does not list every flag.
    if key == "logger" and value.startswith("["):
        return ["logger=none", *(f"+logger@logger.{name}={name}" for name in _listed(value))]
    if key in ("+callbacks", "+logger", "+trainer", "+optimizer") and not value.startswith("{"):
        return _spelled_out(override.removeprefix("+"))
    return [override]


def _listed(value: str) -> list[str]:
    return [name.strip() for name in value.strip("[]").split(",") if name.strip()]


def hash_code_of(config: Config) -> str | None:
    """Hash the user's own code that decides the results of `config`."""
    return hash_user_code(without(config, HOUSEKEEPING))


def compose_all(overrides: Sequence[str], config_dir: Path | None = None) -> Composed:
    from hydra.errors import HydraException
    from omegaconf import OmegaConf, open_dict
    from omegaconf.errors import OmegaConfBaseException

    for key, _, value in (each.partition("=") for each in overrides):
        if key in ALL_GROUPS and not value.startswith("_"):
            known = options(key, config_dir)
            for name in _listed(value) if key in ("logger", "callbacks") else [value]:
                require(name in known, f"Unknown {key} {name}. Choose from {', '.join(known)}.")
    unresolved: Any = {}
    try:
        with own_hydra(CONF):
            tree = _tree_of(tuple(for_composing(overrides, config_dir)))
            with open_dict(tree):
                tree.choices = {group: tree.hydra.runtime.choices[group] for group in GROUPS}
                settings = _hydra_settings(tree.hydra)
                del tree["hydra"]
                move_flags_to_keys(tree, given=[key_of(each) for each in overrides])
            for key, _, value in (each.partition("=") for each in filter(is_verbatim, overrides)):
                require(
                    OmegaConf.select(tree, key, default=...) is not ...,
                    f"data={tree.choices.data} has no setting {key}. Choose another.",
                )
                text = unquoted(value) if key in TEXT_KEYS else str(absolute(unquoted(value)))
                is_unset = value in ("", "null")
                OmegaConf.update(tree, key, None if is_unset else text.replace("${", r"\${"))
            # data.side follows a fine-tuned model's side, and so needs a number.
            is_default = OmegaConf.select(tree, "model.name") == DEFAULT_MODEL["name"]
            if is_default and OmegaConf.select(tree, "model.side") == "auto":
                tree.model.side = DEFAULT_MODEL["side"]
            unresolved = OmegaConf.to_container(tree)
            config: Any = OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)
    except (HydraException, OmegaConfBaseException) as error:
        check_values(unresolved)  # A bad value fails in whichever setting is made from it.
        raise InputError(_explain(error, overrides, config_dir)) from error
    del config["tuned"]  # Each value that the run reads now stands where it is used.
    code = hash_code_of(config)
    if code:
        config["code"] = code
    return Composed(config, unresolved, settings)


def _tree_of(overrides: tuple[str, ...]) -> Any:
    """Return Hydra's unresolved config. The files of each choice of options are read only once.

    That takes most of the time, and a sweep has many jobs that differ only in their values.
    """
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from omegaconf import OmegaConf

    if any("hydra.searchpath" in each for each in overrides):  # The user's files may change.
        return pickle.loads(_pickled_tree.__wrapped__(overrides))
    choices = tuple(each for each in overrides if each.partition("=")[0] in ALL_GROUPS)
    values = [each for each in overrides if each not in choices]
    if all(_PLAIN_VALUE.fullmatch(each) and not is_for_hydra(each) for each in values):
        tree = pickle.loads(_pickled_tree(choices))
        with suppress(Exception):  # Hydra itself then says what is wrong.
            for override in OverridesParser.create().parse_overrides(values):
                OmegaConf.update(tree, override.key_or_group, override.value())
            return tree
    return pickle.loads(_pickled_tree(overrides))


@functools.lru_cache(maxsize=512)
def _pickled_tree(overrides: tuple[str, ...]) -> bytes:
    """Compose the config. Unpickling it is many times quicker than a deep copy."""
    import hydra

    return pickle.dumps(hydra.compose("config", list(overrides), return_hydra_config=True))


def _hydra_settings(node: Any) -> HydraSettings:
    params = node.sweeper.get("params") or {}
    return HydraSettings(
        node.mode is not None and node.mode.name == "MULTIRUN",
        [f"{key}={value}" for key, value in params.items()],
        *(absolute(folder) if folder else None for folder in (node.run.dir, node.sweep.dir)),
    )


def _explain(error: Exception, overrides: Sequence[str], config_dir: Path | None) -> str:
    reason = str(error).strip().partition("\n")[0]
    known = getattr(error, "options", None)
    if known:
        return f"{reason}. Choose from {', '.join(known)}, or install its plugin."
    if not reason.startswith("Could not override"):
        return f"Cannot compose the config: {reason}"
    key = reason.split("'")[1]
    choices = [each for each in overrides if each.partition("=")[0] in ALL_GROUPS]
    close = difflib.get_close_matches(key, [*ALL_GROUPS, *flatten(compose(choices, config_dir))], 1)
    hint = f"Did you mean {close[0]}?" if close else "--cfg job lists the settings."
    return f"Unknown setting {key}. {hint}"


@contextmanager
def own_hydra(conf: Path) -> Iterator[None]:
    """Initialise Hydra on the folder `conf`, and afterwards put back all that was there."""
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.core.global_hydra import GlobalHydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.core.singleton import Singleton
    from hydra.core.utils import JobRuntime
    from hydra.version import VersionBase
    from omegaconf import OmegaConf
    from omegaconf.basecontainer import BaseContainer

    # Singleton.set_state would put back copies, which the user's references do not point to.
    per_app: tuple[type, ...] = (GlobalHydra, HydraConfig, JobRuntime, VersionBase)
    instances = Singleton._instances
    resolvers = dict(BaseContainer._resolvers)
    outer = {kind: instances.pop(kind) for kind in per_app if kind in instances}
    # Hydra would take a stored config of the user's for the schema of our file of that name.
    store = ConfigStore.instance()
    stored = store.repo
    store.repo = {name: node for name, node in stored.items() if name.startswith(("hydra", "_"))}
    try:
        OmegaConf.register_new_resolver("share", _share, replace=True)
        with hydra.initialize_config_dir(str(conf), "byop_lightning", version_base="1.3"):
            yield
    finally:
        store.repo = stored | store.repo
        for kind in per_app:
            Singleton._instances.pop(kind, None)
        Singleton._instances.update(outer)
        BaseContainer._resolvers = resolvers


def _share(share: float, number: int) -> int:
    return math.ceil(round(share * number, 6))
