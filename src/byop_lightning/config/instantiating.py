"""The classes that a config names: building them, trusting them, and hashing a user's code."""

import ast
import inspect
import logging
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import digest

_LIGHTNING_CLASSES = {
    "lightning.pytorch.Trainer",
    "lightning.pytorch.callbacks.EarlyStopping",
    "lightning.pytorch.callbacks.LearningRateMonitor",
    "lightning.pytorch.callbacks.ModelCheckpoint",
    "lightning.pytorch.loggers.CSVLogger",
    "lightning.pytorch.loggers.TensorBoardLogger",
}
"""The classes of Lightning's that our config groups name. A stored run may use these without
trust."""
_PACKAGE = "byop_lightning"
_LIBRARIES = ("lightning", "torch")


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
    """Call `target` with a user's settings, and turn a wrong setting into an `InputError`."""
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


def hash_user_code(node: Any) -> str | None:
    """Hash the classes in `node` that are not ours, and all of the user's code that they import.

    Nothing is imported for this, and comments do not count. Without such a class, it is None.
    """
    names = [name for name in targets(node) if _is_users(name)]
    if not names:
        return None
    packages = {name.partition(".")[0] for name in names}
    sources: dict[str, str] = {}
    waiting = list(names)
    while waiting:
        for spec in _modules_along(waiting.pop()):
            if spec.name not in sources and _is_followed(spec, packages):
                sources[spec.name], imported = _read(spec)
                waiting += imported
    if "__main__" in packages:
        sources["__main__"] = _main_source(names)
    return digest(sources)[:8]


def _is_users(name: str) -> bool:
    """Whether a `_target_` is the user's. A file that they have added to this package is, too."""
    package, *rest = name.split(".")
    return len(rest) > 1 if package == _PACKAGE else package not in _LIBRARIES


def _modules_along(name: str) -> Iterator[ModuleSpec]:
    """Yield the modules `a`, `a.b` and so on of the dotted `name`, as far as they exist."""
    top, *rest = name.split(".")
    try:
        spec = None if top == "__main__" else find_spec(top)
    except (ImportError, ValueError):
        return
    for part in rest:
        if spec is None or spec.submodule_search_locations is None:
            break
        yield spec
        places = list(spec.submodule_search_locations)
        # The bare name, since a namespace package would look for its parent among the imported.
        inner = PathFinder.find_spec(part, places)
        if inner is not None:
            folders = [str(Path(place, part)) for place in places]
            inner.submodule_search_locations = inner.submodule_search_locations and folders
            inner.name = f"{spec.name}.{part}"
        spec = inner
    if spec is not None:
        yield spec


def _is_followed(spec: ModuleSpec, packages: set[str]) -> bool:
    """Whether a module is the user's: of a package that the config names, or not installed."""
    if not (spec.origin and spec.origin.endswith(".py")):
        return False
    package = spec.name.partition(".")[0]
    if package in packages or package == _PACKAGE:
        return package in packages
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    file = Path(spec.origin)
    return "site-packages" not in file.parts and not any(map(file.is_relative_to, installed))


def _read(spec: ModuleSpec) -> tuple[str, list[str]]:
    """Return a module's code without its comments, and the names that it imports anywhere."""
    source = Path(str(spec.origin)).read_bytes()
    try:
        tree = ast.parse(source)
    except SyntaxError:  # Importing it says more.
        return source.hex(), []
    imported = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (spec.parent or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), spec.parent)
            imported += [f"{module}.{alias.name}" for alias in node.names]
    return ast.unparse(tree), imported


def _main_source(names: list[str]) -> str:
    """Stand for the classes of a script or a notebook, which are new in each process."""
    main = sys.modules["__main__"]
    classes = [getattr(main, name.rpartition(".")[2], None) for name in names]
    file = getattr(main, "__file__", None)
    return Path(file).read_bytes().hex() if file else f"{os.getpid()} {list(map(id, classes))}"
