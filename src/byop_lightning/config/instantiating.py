"""Making objects from config nodes with Hydra, and the rule for which classes a run may name."""

import inspect
import logging
import re
from collections.abc import Iterator
from typing import Any

from byop_lightning.utils.errors import InputError, require

_LIGHTNING_CLASSES = {
    "lightning.pytorch.Trainer",
    "lightning.pytorch.callbacks.EarlyStopping",
    "lightning.pytorch.callbacks.LearningRateMonitor",
    "lightning.pytorch.callbacks.ModelCheckpoint",
    "lightning.pytorch.loggers.CSVLogger",
    "lightning.pytorch.loggers.TensorBoardLogger",
}
"""Those that our own config groups name. Like our classes, a stored run may use them."""


def instantiate(node: dict[str, Any] | None, /, **facts: Any) -> Any:
    """Call Hydra's `instantiate` on a node of a resolved config. An empty node gives None.

    Args:
        facts: What is known only at run time, such as `num_novel`. A class receives those that its
            `__init__` names and its node does not set.
    """
    if not node:
        return None
    require("_target_" in node, f"The settings {', '.join(node)} need a class as their _target_.")
    wanted = _wanted(node, facts)
    # Hydra would copy objects into a config, so they are given to the class directly.
    plain_facts = {name: x for name, x in facts.items() if isinstance(x, int | str | list)}
    prepared = _prepared(node, plain_facts)
    make = _hydra_instantiate({k: x for k, x in prepared.items() if k not in wanted}, partial=True)
    return construct(make, **wanted)


def instantiate_within(node: Any) -> Any:
    """Return a copy of `node`, in which each part that has a `_target_` is made."""
    return _hydra_instantiate({"node": _prepared(node, {})}, partial=False)["node"]


def construct(target: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `target` with a user's settings, and name it if one of them does not suit it."""
    try:
        return target(*args, **kwargs)
    except TypeError as error:
        name = getattr(target, "func", target).__name__
        raise InputError(f"A setting does not suit {name}: {error}.") from error


def locate(name: str) -> Any:
    from hydra.utils import get_object

    # Hydra logs the error that it raises.
    hydra_log = logging.getLogger("hydra.utils")
    was_disabled = hydra_log.disabled
    hydra_log.disabled = True
    try:
        return get_object(name)
    except (ImportError, ValueError) as error:
        reason = error.__cause__ or error
        raise InputError(f"Cannot import {name}: {reason}. Check the _target_.") from error
    finally:
        hydra_log.disabled = was_disabled


def _hydra_instantiate(node: dict[str, Any], partial: bool) -> Any:
    import hydra
    from hydra.errors import InstantiationException

    try:
        return hydra.utils.instantiate(node | {"_partial_": partial}, _convert_="all")
    except InstantiationException as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise InputError(" ".join(str(error).splitlines()[:2])) from error


def _wanted(node: dict[str, Any], facts: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(locate(node["_target_"])).parameters
    return {name: fact for name, fact in facts.items() if name in parameters and name not in node}


def _prepared(node: Any, facts: dict[str, Any]) -> Any:
    """Add the `facts` to each class within `node`, and keep its text from being resolved again."""
    if isinstance(node, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", node)
    if isinstance(node, list):
        return [_prepared(item, facts) for item in node]
    if not isinstance(node, dict):
        return node
    wanted = _wanted(node, facts) if "_target_" in node else {}
    return {key: _prepared(value, facts) for key, value in (wanted | node).items()}


def targets(node: Any) -> Iterator[str]:
    """Yield every `_target_` within `node`."""
    if isinstance(node, dict) and "_target_" in node:
        yield str(node["_target_"])
    if isinstance(node, dict | list):
        for value in node.values() if isinstance(node, dict) else node:
            yield from targets(value)


def packages_in(config: dict[str, Any]) -> str:
    """List the packages whose classes `config` names, in the form that `trust` takes."""
    return ",".join(sorted({name.partition(".")[0] for name in targets(config)}))


def require_trusted(config: Any, trusted: str | None) -> None:
    """Refuse a stored config that names any classes but ours and those of `trusted` packages."""
    packages = {"byop_lightning", *(trusted or "").split(",")}
    for name in sorted(set(targets(config)) - _LIGHTNING_CLASSES):
        package = name.partition(".")[0]
        target = locate(name) if package in packages else None
        require(
            inspect.isclass(target) and target.__module__.partition(".")[0] in packages,
            f"The run's config names {name}, which is no class of byop_lightning. "
            f"If you trust that code, add trust={package}.",
        )
