"""Building objects from config nodes."""

import inspect
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from byop_lightning.utils.errors import InputError, require


def build(node: Any, **facts: Any) -> Any:
    """Instantiate each `_target_` in `node`, from the inside out. An empty node gives None.

    Args:
        facts: What is known only at run time, such as `num_novel`. A class receives those that its
            `__init__` names and its node does not set.
    """
    if not isinstance(node, dict):
        return node
    arguments = {key: build(value, **facts) for key, value in node.items() if key != "_target_"}
    if "_target_" not in node:
        return arguments or None
    target = locate(node["_target_"])
    wanted = facts.keys() & inspect.signature(target).parameters.keys()
    return construct(target, **{name: facts[name] for name in wanted} | arguments)


def construct(target: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return target(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"A setting does not suit {target.__name__}: {error}.") from error


def locate(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    try:
        return getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {name}: {error}. Check the _target_.") from error


def targets(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if "_target_" in node:
            yield node["_target_"]
        for value in node.values():
            yield from targets(value)


def packages_in(config: dict[str, Any]) -> str:
    """List the packages whose classes `config` names, in the form that `trust` takes."""
    return ",".join(sorted({str(name).partition(".")[0] for name in targets(config)}))


def require_trusted(config: dict[str, Any], trusted: str | None) -> None:
    """Refuse a stored config that names any classes but ours and those of `trusted` packages."""
    packages = {"byop_lightning", *(trusted or "").split(",")}
    for name in targets(config):
        package = str(name).partition(".")[0]
        target = locate(name) if package in packages else None
        require(
            inspect.isclass(target) and target.__module__.partition(".")[0] in packages,
            f"The run's config names {name}, which is no class of byop_lightning. "
            f"If you trust that code, add trust={package}.",
        )
