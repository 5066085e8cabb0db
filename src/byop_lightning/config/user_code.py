"""A hash of the user's own code that a config names, so that an edit makes another run."""

import ast
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from byop_lightning.config.instantiating import targets
from byop_lightning.utils.storage import digest

_PACKAGE = "byop_lightning"
_LIBRARIES = ("lightning", "torch")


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
