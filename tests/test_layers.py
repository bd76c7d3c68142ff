"""Imports point one way, and the engine does no input or output."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    {"cli", "api"},
    {"runtime"},
    {"report"},
    {"config"},
    {"engine"},
    {"costs"},
    {"metrics", "simulate"},
    {"stats"},
    {"settings"},
    {"arrays", "errors", "words"},
]
OUTSIDE_WORLD = {"socket", "os", "pathlib", "time", "logging", "structlog", "priorwatch_connectors"}


def imports(package, root=ROOT / "monitor" / "priorwatch"):
    """The dotted names that a package or module imports, each as a list."""
    paths = [*(root / package).rglob("*.py"), *root.glob(f"{package}.py")]
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("depth", range(len(LAYERS)))
def test_a_package_imports_only_from_those_below(depth):
    below = set().union(*LAYERS[depth + 1 :])

    for package in LAYERS[depth]:
        used = {name[1] for name in imports(package) if name[0] == "priorwatch" and name[1:]}
        assert used - {package} <= below, package


def test_connectors_import_nothing_from_the_monitor():
    used = {name[0] for name in imports("priorwatch_connectors", ROOT / "connectors")}

    assert "priorwatch" not in used


@pytest.mark.parametrize("package", ["engine", "stats", "costs", "metrics"])
def test_the_core_has_no_sockets_files_clocks_or_logging(package):
    assert not {name[0] for name in imports(package)} & OUTSIDE_WORLD
