"""What a program owes its user while Numba is at work: a word, and a clean stop.

The compiler survives neither an exception raised inside its callbacks, nor the interpreter
shutting down around it.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from priorwatch.engine.kernel import Supervisor

NOTICE = "compiling what this run needs, which takes some seconds the first time"


def _print(text: str) -> None:
    from tqdm import tqdm

    with suppress(OSError):
        tqdm.write(f"priorwatch: {text}", file=sys.stderr)


class ProgramSupervisor(Supervisor):
    """Make ``interrupt`` the handler of the signals that stop the program."""

    def __init__(self) -> None:
        self.say: Callable[[str], object] = _print
        self._said = self._interrupted = False
        self._busy = threading.RLock()
        self._depth = 0
        """Of the main thread, where handlers run."""

    @contextmanager
    def preparing(self) -> Iterator[None]:
        main = threading.current_thread() is threading.main_thread()
        with self._busy:
            self._depth += main
            try:
                yield
            finally:
                self._depth -= main
        if main and self._interrupted:
            raise KeyboardInterrupt

    def compiling(self) -> None:
        if not self._said:
            self._said = True
            self.say(NOTICE)

    def interrupt(self, *_: object) -> None:
        """Unwind as for Ctrl-C, once the kernel in hand is ready."""
        if not self._depth:
            raise KeyboardInterrupt
        self._interrupted = True

    def finish(self, status: int) -> int:
        """Let no other thread begin on a kernel. If one has, exit without waiting for it."""
        if not self._busy.acquire(blocking=False):
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, AttributeError):
                    stream.flush()
            os._exit(status)
        return status


SUPERVISOR = ProgramSupervisor()
