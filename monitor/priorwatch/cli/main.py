"""The entry point. It imports only the chosen command, so that ``--help`` is instant."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from priorwatch.engine import kernel
from priorwatch.errors import InputError
from priorwatch.runtime.compiling import SUPERVISOR
from priorwatch_connectors.errors import ConnectorError

COMMANDS = {
    "demo": "watch a simulated fraud stream; needs no set-up",
    "fit": "calibrate on a labelled log, and show what this model can detect",
    "estimate": "estimate the class shares of a whole file, and correct its scores",
    "replay": "run the monitor over a log, row by row",
    "run": "run the monitor on a Kafka topic or a growing file",
    "evaluate": "measure a model on a labelled log",
    "simulate": "write a reference and a stream with known shifts",
    "check": "check a configuration, and optionally send a test alert",
    "policy": "freeze, pin, roll back or release the policy of a running daemon",
}


_NAMING = {"COLUMN", "FILE", "HOST:PORT", "NAME", "REF", "TOPIC", "CLASS=SHARE,..."}
"""The placeholders of flags that someone might repeat to name several things."""


class _Store(argparse.Action):
    """Keeps a flag's last value, unless the earlier one was perhaps meant to count too."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: Any, value: Any, flag: str | None = None
    ) -> None:
        earlier = getattr(args, self.dest)
        if flag and self.metavar in _NAMING and earlier not in (self.default, value):
            raise InputError(f"{flag} is given twice, as {earlier} and {value}; it takes one value")
        setattr(args, self.dest, value)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="priorwatch",
        description="Detect, price and correct class-prior shift in a deployed classifier.",
        epilog="Exit status: 0 done, 2 the input or configuration is wrong, 1 anything else.",
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        if argv and argv[0] == name:
            module = import_module(f"priorwatch.cli.{name}")
            command.register("action", None, _Store)
            module.add_arguments(command)
            command.set_defaults(run_command=module.run)
    args = parser.parse_args(argv)
    if args.version:
        print("priorwatch", import_module("importlib.metadata").version("priorwatch"))
        parser.exit()
    if "run_command" not in args:
        parser.print_help(sys.stderr)
        parser.exit(2)
    return args


def _set_up_process() -> None:
    # The matrices here are small: BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and batches of events make many objects and few cycles.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Once it has freed a block this large, glibc reuses memory instead of mapping fresh pages.
    bytes(31 << 20)
    # Unwind as for Ctrl-C, so that unfinished results are cleared away.
    signal.signal(signal.SIGTERM, SUPERVISOR.interrupt)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, SUPERVISOR.interrupt)
    kernel.supervisor = SUPERVISOR
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _hide_pandas_from_arrow() -> None:
    """Arrow looks for pandas once. No command needs it, and it takes a fifth of a second."""
    if "pyarrow" in sys.modules and "pandas" not in sys.modules:
        sys.meta_path.insert(0, _NoPandas)
        try:
            sys.modules["pyarrow"].array([])
        finally:
            sys.meta_path.remove(_NoPandas)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if argv is not None:
        return _run(argv)
    _set_up_process()
    return SUPERVISOR.finish(_run(sys.argv[1:], own_process=True))


def _run(argv: Sequence[str], *, own_process: bool = False) -> int:
    try:
        args = _parse(argv)
        if own_process:
            _hide_pandas_from_arrow()
        return int(args.run_command(args))
    except BrokenPipeError:
        # Keep the interpreter's last flush from failing again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, ConnectorError, OSError) as error:
        print(f"priorwatch: {error}", file=sys.stderr)
        return 1 if isinstance(error, OSError) else 2
    except KeyboardInterrupt:
        print("priorwatch: interrupted", file=sys.stderr)
        return 1
