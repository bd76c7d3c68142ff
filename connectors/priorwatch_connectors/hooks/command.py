"""A hook that runs a program."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence

from msgspec.json import encode

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.hooks.base import DeliveryError, Record


class Program:
    """Runs without a shell, with the alert as one line of JSON on its standard input.

    Its output is discarded, since it may be endless or hold secrets.
    """

    def __init__(self, argv: Sequence[str], timeout: float, env: Mapping[str, str]) -> None:
        if shutil.which(argv[0]) is None:
            raise ConnectorError("the first item of command is not a program that can be run")
        self._argv = list(argv)
        self._timeout = timeout
        self._env = env

    def __call__(self, alert: Record) -> None:
        try:
            process = subprocess.Popen(
                self._argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=self._env,
                start_new_session=True,
            )
        except OSError as error:
            raise DeliveryError(f"cannot start the program: {error.strerror}") from None
        with process:
            try:
                process.communicate(encode(alert) + b"\n", self._timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise DeliveryError(f"killed after {self._timeout:g} s") from None
        if process.returncode:
            raise DeliveryError(f"exit status {process.returncode}")
