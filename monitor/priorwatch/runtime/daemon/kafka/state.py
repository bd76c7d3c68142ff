"""The learner's state in a compacted topic.

Each named part is cut into messages under keys that are never used again. A manifest follows
them, and only then are the old keys deleted, so even without transactions a save that is cut
short leaves the one before it whole.
"""

import uuid
import zlib
from collections.abc import Mapping

import msgspec

from priorwatch.engine.stored.migrations import migrate, refuse_newer, version_of
from priorwatch.errors import InputError
from priorwatch_connectors.kafka import Producer

MANIFEST = b"manifest"
_KIND = "state topic"
_KEY_ROOM = 100


class _Version(msgspec.Struct):
    format: int


class _Manifest(_Version):
    parts: dict[str, list[bytes]]


class StateStore:
    """Feed it the whole topic with ``note``, then ``load``; from then on, ``save``. Or, to look on
    while another saves, keep feeding it and ask for ``changes``.

    The first save must be whole, so that the parts are all of one version.
    """

    def __init__(self, topic: str, max_bytes: int) -> None:
        self._topic = topic
        self._chunk = max_bytes - _KEY_ROOM
        self._read: dict[bytes, bytes] = {}
        self._parts: dict[str, list[bytes]] = {}
        self._stored: set[bytes] = set()
        self._seen: bytes | None = None

    def note(self, key: bytes | None, value: bytes | None) -> None:
        """Take in the topic's next message."""
        if value is None:
            self._read.pop(key or b"", None)
        elif key is not None:
            self._read[key] = value

    def load(self) -> dict[str, bytes]:
        """The parts as last saved; none if there has been no save."""
        read, self._read = self._read, {}
        self._stored = read.keys() - {MANIFEST}
        if MANIFEST not in read:
            return {}
        try:
            manifest = _manifest(read[MANIFEST])
            self._parts = manifest.parts
            return dict(migrate(_KIND, manifest.format, _joined(read, self._parts)))
        except InputError as error:
            raise InputError(f"topic {self._topic}: {error}") from None
        except (KeyError, zlib.error, ValueError):
            raise InputError(
                f"the state in topic {self._topic} is damaged; "
                "to start afresh, choose another kafka.prefix"
            ) from None

    def changes(self, prefixes: tuple[str, ...]) -> dict[str, bytes]:
        """The parts with such names that were saved since the last call, as they are stored.

        There are none while the state cannot be read: to say why is the learner's job.
        """
        last, self._seen = self._seen, self._read.get(MANIFEST)
        if self._seen is None or self._seen == last:
            return {}
        try:
            named = _manifest(self._seen).parts
            new = (n for n in named if n.startswith(prefixes) and named[n] != self._parts.get(n))
            parts, self._parts = _joined(self._read, {name: named[name] for name in new}), named
        except (InputError, KeyError, zlib.error, ValueError):
            return {}
        return parts

    def drop(self, prefix: str) -> None:
        """Leave the parts with such names out of the next save."""
        self._parts = {n: keys for n, keys in self._parts.items() if not n.startswith(prefix)}

    def save(self, producer: Producer, parts: Mapping[str, bytes], *, whole: bool) -> int:
        """Send ``parts`` and return their size. With ``whole``, they are all that remains."""
        if whole:
            self._parts = {}
        messages: dict[bytes, bytes | None] = {}
        for name, part in parts.items():
            packed = zlib.compress(part, 1)
            chunks = {
                uuid.uuid4().bytes: packed[start : start + self._chunk]
                for start in range(0, len(packed), self._chunk)
            }
            self._parts[name] = list(chunks)
            messages |= chunks
        manifest = _Manifest(version_of(_KIND), self._parts)
        messages[MANIFEST] = zlib.compress(msgspec.msgpack.encode(manifest))
        kept = {key for keys in self._parts.values() for key in keys}
        messages |= dict.fromkeys(self._stored - kept)
        self._stored = kept
        producer.send(self._topic, 0, list(messages.values()), list(messages))
        return sum(len(value) for value in messages.values() if value)


def _manifest(stored: bytes) -> _Manifest:
    data = zlib.decompress(stored)
    refuse_newer(_KIND, msgspec.msgpack.decode(data, type=_Version).format)
    return msgspec.msgpack.decode(data, type=_Manifest)


def _joined(read: Mapping[bytes, bytes], parts: Mapping[str, list[bytes]]) -> dict[str, bytes]:
    return {
        name: zlib.decompress(b"".join(read[key] for key in keys)) for name, keys in parts.items()
    }
