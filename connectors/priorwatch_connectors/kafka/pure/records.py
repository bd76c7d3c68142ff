"""Lets kafka-python read past a header whose name is not UTF-8, which brokers let pass."""

from typing import Any

from kafka.record import default_records, memory_records


class _Lenient(bytearray):
    """Its slices decode to None where they are not text."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _Lenient(found) if isinstance(index, slice) else found

    def decode(self, *arguments: Any) -> Any:
        try:
            return super().decode(*arguments)
        except UnicodeDecodeError:
            return None


class _Batch(default_records.DefaultRecordBatch):  # type: ignore[misc]
    _buffer: bytearray

    def _read_msg(self) -> Any:
        try:
            record = super()._read_msg()
        except UnicodeDecodeError:
            self._buffer = _Lenient(self._buffer)
            record = super()._read_msg()
        if type(self._buffer) is _Lenient:
            record.headers[:] = [each for each in record.headers if each[0] is not None]
        return record


def drop_unreadable_headers() -> None:
    """From now on, for this process. The client has no setting for how it parses a batch."""
    memory_records.DefaultRecordBatch = _Batch
