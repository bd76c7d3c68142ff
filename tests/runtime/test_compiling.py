"""A command says when it compiles, and may be stopped meanwhile."""

import os
import subprocess
import sys

from priorwatch.runtime.compiling import NOTICE

PROGRAM = """
import os, signal, sys, threading, time
from numba.core import codegen
from priorwatch.cli import main, simulate
from priorwatch.engine.kernel import kernel

inside, actions = threading.Event(), []
during_compilation = actions.append


def hook(*arguments, real=codegen.JITCodeLibrary._object_compiled_hook):  # Called from C.
    inside.set()
    for action in actions:
        action()
    real(*arguments)


codegen.JITCodeLibrary._object_compiled_hook = staticmethod(hook)


@kernel
def one():
    return 1


@kernel
def two():
    return one() + 1


def plain(_):
    return two() - 2


def terminated(_):
    during_compilation(lambda: signal.raise_signal(signal.SIGTERM))
    return two() - 2


def abandoned(_):
    import atexit

    atexit.register(print, "torn down around the compiler")
    during_compilation(lambda: time.sleep(600))
    threading.Thread(target=two, daemon=True).start()
    inside.wait()
    print("done")
    return 0


simulate.run, sys.argv = globals()[sys.argv[1]], ["priorwatch", "simulate", "--out", "unused"]
sys.exit(main.main())
"""
SAID = f"priorwatch: {NOTICE}\n"


def run(folder, command):
    (folder / "program.py").write_text(PROGRAM)
    variables = os.environ | {"NUMBA_CACHE_DIR": str(folder)}
    arguments = [sys.executable, folder / "program.py", command]
    done = subprocess.run(arguments, env=variables, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout, done.stderr


def test_only_the_first_command_says_that_it_is_compiling_and_only_once(tmp_path):
    assert run(tmp_path, "plain") == (0, "", SAID)
    assert run(tmp_path, "plain") == (0, "", "")


def test_sigterm_inside_the_compiler_is_an_ordinary_interruption(tmp_path):
    assert run(tmp_path, "terminated") == (1, "", SAID + "priorwatch: interrupted\n")


def test_a_stop_neither_waits_for_another_threads_compiler_nor_tears_it_down(tmp_path):
    status, out, err = run(tmp_path, "abandoned")

    assert (status, out, err.replace(SAID, "")) == (0, "done\n", "")
