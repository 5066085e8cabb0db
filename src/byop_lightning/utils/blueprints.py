"""Describing a network as plain data, and building it again without running code from a file."""

import inspect
import sys
from pathlib import Path
from typing import Any, Self

from byop_lightning.utils.errors import InputError, require

Blueprint = dict[str, Any]
"""A class by its name under `_target_`, and its arguments. Positional ones lie under `_args_`."""
_NOT_PLAIN = "_not_plain_"
_PACKAGE = "byop_lightning"


class Rebuildable:
    """A part that remembers its arguments, so that a checkpoint can say how to build it."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        part = super().__new__(cls)
        vars(part)["_arguments"] = (args, kwargs)
        return part

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and the named arguments that build this part again."""
        return vars(self)["_arguments"]


def blueprint_of(value: Any) -> Any:
    """Turn a part, or one of its arguments, into data that `torch.load` reads safely."""
    if isinstance(value, Rebuildable):
        args, kwargs = value.arguments()
        named = {name: blueprint_of(argument) for name, argument in kwargs.items()}
        return {"_target_": _name_of(type(value)), "_args_": blueprint_of(args), **named}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [blueprint_of(item) for item in value]
    if isinstance(value, dict):
        return {str(name): blueprint_of(item) for name, item in value.items()}
    if isinstance(value, Path):
        return str(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    return {_NOT_PLAIN: type(value).__name__}


def rebuild(blueprint: Any, **facts: Any) -> Any:
    """Build what `blueprint_of` described. It imports nothing, and makes only `Rebuildable` parts.

    Args:
        facts: More arguments, for each class whose `__init__` names them.
    """
    if isinstance(blueprint, list):
        return [rebuild(item, **facts) for item in blueprint]
    if not isinstance(blueprint, dict):
        return blueprint
    if _NOT_PLAIN in blueprint:
        raise InputError(
            f"This checkpoint's method was given a {blueprint[_NOT_PLAIN]}, which a checkpoint "
            "cannot hold. Build the method, and pass it as method=."
        )
    arguments = {name: rebuild(x, **facts) for name, x in blueprint.items() if name != "_target_"}
    if "_target_" not in blueprint:
        return arguments
    kind = _imported_class(str(blueprint["_target_"]))
    wanted = facts.keys() & inspect.signature(kind.__init__).parameters.keys()
    args = arguments.pop("_args_", [])
    return kind(*args, **{name: facts[name] for name in wanted} | arguments)


def _name_of(kind: type) -> str:
    """Name one of our classes by its export, which stays when its file moves."""
    is_ours = kind.__module__.startswith(f"{_PACKAGE}.")
    is_exported = is_ours and getattr(sys.modules[_PACKAGE], kind.__name__, None) is kind
    return f"{_PACKAGE if is_exported else kind.__module__}.{kind.__name__}"


def _imported_class(name: str) -> type[Rebuildable]:
    module_name, _, class_name = name.rpartition(".")
    module = sys.modules.get(module_name)
    # Other packages' lazy attributes could import code.
    if module_name == _PACKAGE:
        kind = getattr(module, class_name, None)
    else:
        kind = vars(module).get(class_name) if module else None
    require(
        isinstance(kind, type) and issubclass(kind, Rebuildable),
        f"This checkpoint needs the class {name}. If you trust it, import {module_name} before "
        "loading. Or build the method, and pass it as method=.",
    )
    return kind  # type: ignore[return-value]
