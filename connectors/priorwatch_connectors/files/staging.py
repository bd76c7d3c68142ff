"""Puts results in place only when they are complete, and never on top of an input."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from priorwatch_connectors.errors import ConnectorError


@contextmanager
def staged(folder: Path, names: Collection[str], inputs: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder to write in. On success, ``names`` move from it into ``folder``.

    A name that was not written is removed from ``folder``, so that two runs never mix there.
    """
    existing = [folder / name for name in names if os.path.exists(folder / name)]
    for source in filter(os.path.exists, inputs):
        if any(target.samefile(source) for target in existing):
            raise ConnectorError(f"{source} is an input, and would be overwritten; change --out")
    for target in existing:
        if not target.is_file():
            raise ConnectorError(f"{target} is in the way: it is not a plain file")
    created = [path for path in (folder, *folder.parents) if not os.path.exists(path)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".priorwatch-", dir=folder)
    except OSError as error:
        reason = "it is a file" if os.path.isfile(folder) else error.strerror
        raise ConnectorError(f"cannot write in the folder {folder}: {reason}") from None
    try:
        with scratch:
            yield (stage := Path(scratch.name))
            for name in names:
                if (stage / name).exists():
                    (stage / name).replace(folder / name)
                else:
                    (folder / name).unlink(missing_ok=True)
    except BaseException:
        with suppress(OSError):
            for path in created:
                path.rmdir()
        raise


def replace_file(path: str | os.PathLike[str], data: bytes) -> None:
    """Write a file so that a crash or a full disk leaves the old one whole."""
    target = Path(path).resolve()
    with staged(target.parent, [target.name]) as stage, (stage / target.name).open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
