import os
import subprocess
import sys

PROGRAM = "from priorwatch.engine.rows.blocks import _median; print(_median(5, 1, 4, 2, 3))"


def test_kernels_run_where_nothing_can_be_cached(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }

    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ | nowhere)

    assert printed.strip() == b"3"
