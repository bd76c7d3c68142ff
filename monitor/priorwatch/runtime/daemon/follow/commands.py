"""Orders for a daemon that follows a file, passed as files in its output folder.

Whoever may write there may give orders, so no port has to be opened for them.
"""

import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from priorwatch.engine.records import Command, Policy
from priorwatch.engine.stored.codec import build, read
from priorwatch.errors import InputError
from priorwatch_connectors.follow.store import STATE_FOLDER, Store, in_use, write_atomically


class Answer(msgspec.Struct):
    """The policies that an order led to, or why it was refused."""

    policies: list[Policy] = []
    refusal: str | None = None


class _Order(msgspec.Struct):
    command: Command
    expires: float


class Mailbox:
    """The daemon's end. An order stays until it is answered, which is after its commit."""

    def __init__(self, out: Path) -> None:
        self.folder = out / STATE_FOLDER / "commands"

    def orders(self) -> Iterator[tuple[str, Command]]:
        """Each waiting order with its name, oldest first. Lapsed and broken ones are removed."""
        for path in sorted(self.folder.glob("*.order")):
            with suppress(msgspec.DecodeError, OSError):
                order = msgspec.json.decode(path.read_bytes(), type=_Order)
                if time.time() < order.expires:
                    yield path.stem, order.command
                    continue
            path.unlink(missing_ok=True)

    def answer(self, answers: Mapping[str, Answer]) -> None:
        """Answer those of the orders that are still waiting. It is safe to do again."""
        for name, answer in answers.items():
            if (order := self.folder / f"{name}.order").exists():
                write_atomically(order.with_suffix(".answer"), msgspec.json.encode(answer))
                order.unlink(missing_ok=True)


def in_force(out: Path) -> list[Policy]:
    """The current policies of a daemon, running or not."""
    if (data := Store(out, ()).load()) is None:
        raise InputError(f"no daemon has run with --out {out}")
    # They are read from the checkpoint, since `policies.jsonl` may have been rotated away.
    return build("checkpoint", read("checkpoint", data).get("policies"), list[Policy])


def submit(out: Path, command: Command, wait: float = 30) -> list[Policy]:
    """Give an order, and return the policies that it led to once they are stored."""
    if not in_use(out):
        raise InputError(f"no daemon is running with --out {out}")
    expires = time.time() + wait
    order = Mailbox(out).folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.order"
    reply = order.with_suffix(".answer")
    try:
        write_atomically(order, msgspec.json.encode(_Order(command, expires)))
        while not reply.exists():
            if time.time() > expires:
                raise InputError(
                    f"the daemon did not answer in {wait:g} s; see `priorwatch policy show`"
                )
            time.sleep(0.02)
        answer = msgspec.json.decode(reply.read_bytes(), type=Answer)
    finally:
        order.unlink(missing_ok=True)
        reply.unlink(missing_ok=True)
    if answer.refusal is not None:
        raise InputError(answer.refusal)
    return answer.policies
