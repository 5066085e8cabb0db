"""The two wings stay apart, and imports never go round."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PACKAGE = ROOT / "src" / "byop_lightning"
GROUND = {"clustering", "embedding", "io", "metrics", "migrations", "utils"}
COMMANDS = {"__main__", "add", "embed", "evaluate", "export", "predict", "summarize", "dashboard"}
MAY_IMPORT = {
    "commands": {"cli", "sweeps", "runner", "config", "project", *GROUND},
    "cli": {"sweeps", "review", "runner", "config", "project", *GROUND},
    "sweeps": {"cli", "runner", "config", "project", *GROUND},
    "runner": {"config", "project", "training", "byop", *GROUND},
    "config": {"embedding", "migrations", "utils"},
    "review": {"cli", "project", *GROUND},
    "project": {"training", *GROUND},
    "training": {"byop", "config", *GROUND},
    "byop": {"utils"},
    "migrations": {"project", "training", *GROUND},
    "embedding": {"clustering", "io", "utils"},
    "io": {"clustering", "migrations", "utils"},
    "clustering": {"migrations", "utils"},
    "metrics": set(),
    "utils": set(),
}
KNOWN_BY = {
    "hydra": {"sweeps", "config"},
    "flask": {"review"},
    "omegaconf": {"config"},
    "lightning": {"byop", "runner", "training"},
    "experiments": set(),
}


def imports_of(file):
    """Wherever they stand, so also those inside a function."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield node.module
            yield from (f"{node.module}.{each.name}" for each in node.names)


IMPORTS = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): set(imports_of(file))
    for file in PACKAGE.rglob("*.py")
    if file != PACKAGE / "__init__.py"
}


def layer_of(module):
    name = module.split(".")[1]
    return "commands" if name in COMMANDS else name


def test_every_package_has_its_rule():
    assert set(map(layer_of, IMPORTS)) == set(MAY_IMPORT)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_package_imports_only_what_it_may(layer):
    for module in (each for each in IMPORTS if layer_of(each) == layer):
        for name in IMPORTS[module]:
            package = name.partition(".")[0]
            assert name != "byop_lightning", f"{module} imports the exports"
            if package == "byop_lightning":
                assert layer_of(name) in {layer, *MAY_IMPORT[layer]}, f"{module} imports {name}"
            assert layer in KNOWN_BY.get(package, MAY_IMPORT), f"{module} imports {name}"


def test_a_project_reaches_trained_networks_through_one_module():
    names = {
        name for module in IMPORTS if layer_of(module) == "project" for name in IMPORTS[module]
    }
    of_training = {name for name in names & IMPORTS.keys() if layer_of(name) == "training"}
    assert of_training == {"byop_lightning.training.trained"}


def test_no_imports_go_round():
    graph = {module: names & IMPORTS.keys() for module, names in IMPORTS.items()}
    assert any(graph.values())
    assert set(TopologicalSorter(graph).static_order()) == graph.keys()


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = project["dependencies"] + extras["dashboard"] + extras["heic"] + extras["onnx"]
    declared = {canonicalize_name(Requirement(each).name) for each in wanted}
    packages = {name.partition(".")[0] for names in IMPORTS.values() for name in names}
    homes = packages_distributions()
    for package in packages - {*sys.stdlib_module_names, "byop_lightning"}:
        assert declared & set(map(canonicalize_name, homes[package])), package


def test_no_private_name_of_another_library_is_used():
    # Hydra and OmegaConf have no public way to nest or to launch, and keep to one minor version.
    allowed = {"_instances", "_resolvers", "_replace", "_asdict", "_fields", "_exit"}
    nodes = [x for f in PACKAGE.rglob("*.py") for x in ast.walk(ast.parse(f.read_text("utf-8")))]
    used = [x for x in nodes if isinstance(x, ast.Attribute) and re.match("_[a-z]", x.attr)]
    ours = {x.attr for x in used if isinstance(x.value, ast.Name) and x.value.id == "self"}
    ours |= {x.name for x in nodes if isinstance(x, ast.FunctionDef)}
    assert {x.attr for x in used} - ours <= allowed


def private_among(names):
    return {name for name in names if re.search(r"\._[a-z]", name)}


def test_no_private_module_or_name_is_imported():
    Path("bad.py").write_text("from hydra._internal.utils import a\nfrom torch import _dynamo")
    assert private_among(imports_of(Path("bad.py"))) >= {"hydra._internal.utils", "torch._dynamo"}
    assert not private_among(name for names in IMPORTS.values() for name in names)
