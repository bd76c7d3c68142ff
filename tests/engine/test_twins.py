"""No kernel is left out of the tests that are marked `twin`.

This shows that they run it, and not how closely they look at what it does.
"""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent

PROGRAM = """
import importlib, pkgutil, sys

import pytest

import priorwatch.engine
from priorwatch.engine import kernel

reached = set()
kernel._entry_point = lambda function: reached.add(function) or function
for module in pkgutil.walk_packages(priorwatch.engine.__path__, "priorwatch.engine."):
    importlib.import_module(module.name)
kernels = {function for _, function in kernel._undeclared}


class FirstCases:
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items[:] = {item.function: item for item in reversed(items)}.values()


failed = pytest.main(["-q", "-m", "twin", "-p", "no:cacheprovider", *sys.argv[1:]], [FirstCases()])
missed = sorted(f"{each.__module__}.{each.__name__}" for each in kernels - reached)
sys.exit(f"no twin runs {missed}" if missed else failed or not kernels)
"""


def test_the_first_cases_of_the_twins_run_every_kernel():
    files = [path for path in HERE.glob("*/test_*.py") if "mark.twin" in path.read_text()]
    command, variables = (
        [sys.executable, "-c", PROGRAM, *files],
        os.environ | {"PYTEST_ADDOPTS": ""},
    )

    done = subprocess.run(
        command, cwd=HERE.parents[1], env=variables, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
