"""The files that a monitor and a client keep."""

import os
from pathlib import Path

from priorwatch.api.setup import Pathname
from priorwatch.errors import InputError
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.staging import staged


def replace_file(path: Pathname, data: bytes) -> None:
    """Write a file so that a crash or a full disk leaves the old one whole."""
    target = Path(path).resolve()
    try:
        with (
            staged(target.parent, [target.name]) as stage,
            (stage / target.name).open("wb") as file,
        ):
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except ConnectorError as error:
        raise InputError(str(error)) from None
