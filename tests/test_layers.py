"""Imports point one way, and the engine does no input or output."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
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


def _inner_imports(root, package):
    prefix = ["priorwatch", root.name]
    return {name[2] for name in imports(package, root) if name[:2] == prefix} - {package}


@pytest.mark.parametrize("folder", ["engine", "runtime"])
def test_the_parts_of_a_package_import_one_way(folder):
    root = ROOT / "monitor" / "priorwatch" / folder
    parts = {path.stem for path in root.iterdir() if not path.name.startswith("__")}

    TopologicalSorter({part: _inner_imports(root, part) for part in parts}).prepare()


def _modules():
    for top in ("monitor", "connectors"):
        for path in (ROOT / top).rglob("*.py"):
            yield ".".join(path.relative_to(ROOT / top).with_suffix("").parts), path


def test_no_modules_import_each_other_in_a_circle():
    graph = {}
    for name, path in _modules():
        used = [*imports(path.stem, path.parent)] if path.stem != "__init__" else []
        graph[name] = {".".join(parts[:end]) for parts in used for end in (-1, None)} - {name}

    TopologicalSorter(graph).prepare()


def test_no_folder_holds_more_than_fifteen_modules():
    sizes = Counter(path.parent for _, path in _modules() if not path.stem.startswith("__"))

    assert {folder for folder, size in sizes.items() if size > 15} == set()


def test_no_two_public_classes_share_a_name():
    names = Counter(
        node.name
        for _, path in _modules()
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )

    assert [name for name, uses in names.items() if uses > 1] == []
