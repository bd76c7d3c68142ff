"""The cache of compiled code saves time, and can never stop a start."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
from priorwatch.engine import kernel

kernel.supervisor.compiling = lambda: print("compiling", end=" ")


@kernel.kernel
def second(values):
    return values[1]


print(second((4, 3)))
"""
COMPILED, CACHED = "compiling 3", "3"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(before="", **variables):
        code = f"{before}\nimport program"
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | variables
        command = [sys.executable, "-c", code]
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).strip()

    return run


def test_kernels_run_where_nothing_can_be_cached(run, tmp_path):
    (tmp_path / "cache").touch()

    assert run() == run(NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator") == COMPILED


def test_a_damaged_cache_is_made_again(run, tmp_path):
    assert run() == COMPILED
    for ending, size in (("nbi", 0), ("nbc", 100)):
        (path,) = tmp_path.rglob(f"*.{ending}")
        os.truncate(path, size)

        assert run() == COMPILED
    assert run() == CACHED


def test_a_cache_that_cannot_be_written_to_is_still_read(run):
    read_only = "import tempfile\ndef refuse(**_): raise OSError\ntempfile.TemporaryFile = refuse"

    assert (run(), run(read_only)) == (COMPILED, CACHED)


def test_code_cached_by_another_release_is_not_run(run):
    newer = "import importlib.metadata as m\nm.version = lambda name: '99.0'"

    assert (run(), run(newer)) == (COMPILED, COMPILED)


def test_the_images_compiled_code_serves_on_another_processor(run):
    dockerfile = (Path(__file__).parents[2] / "docker" / "Dockerfile").read_text()
    variables = dict(re.findall(r"(NUMBA_CPU_\w+)=(\S*)", dockerfile))
    another = "import llvmlite.binding as llvm\nllvm.get_host_cpu_name = lambda: 'another'\n"
    another += "llvm.get_host_cpu_features = llvm.FeatureMap"

    assert (run(**variables), run(another, **variables)) == (COMPILED, CACHED)


def test_cached_code_runs_without_numbas_library_of_functions(run):
    report = "import atexit, sys\natexit.register(lambda: print('numba.np.linalg' in sys.modules))"

    assert (run(report).split()[-1], run(report).split()[-1]) == ("True", "False")
