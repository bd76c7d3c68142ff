"""A followed file reads the same however its bytes arrive, and through any restart."""

import gzip
import os

import msgspec
import numpy as np
import pytest

from priorwatch.errors import InputError
from priorwatch.runtime.daemon.follow.feed import Feed, FeedState
from priorwatch.runtime.daemon.follow.formats import MAX_RECORD_LINES
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.settings.input import InputSettings
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.follow.source import MAX_LINE_BYTES


class Reader:
    """Appends to a file and reads it with a new `Feed` each time. Refused rows give None."""

    def __init__(self, path, **settings):
        self.path, self.decoder = path, Decoder(InputSettings(**settings))
        self.state, self.faults = None, []

    def __call__(self, data):
        with self.path.open("ab") as file:
            file.write(data)
        feed, scores = Feed(self.path, self.state), []
        feed.configure(self.decoder, ["score"])
        try:
            while batch := feed.read():
                self.faults += batch.rejected(batch.events.faults, 0)
                scores += [None if np.isnan(s) else s for s in batch.events.score.tolist()]
        finally:
            feed.close()
        self.state = msgspec.msgpack.decode(msgspec.msgpack.encode(feed.state), type=FeedState)
        return scores


FILES = {
    "csv": b"id,score\n1,0.25\n\n2,0.5\n",
    "one column": b"score\n0.25\n0.5\n",
    "windows": b"\xef\xbb\xbfScore ;id\r\n0,25;1\r\n0,5;2\r\n",
    "quoted": b'note,score\n"a,""b""\nc",0.25\n5" disk,0.5\n',
    "jsonl": b'{"score":0.25}\n\n{"score":0.5}\n',
    "windows jsonl": b'\xef\xbb\xbf{"score":0.25,"a":"\xc3\xa9"}\r\n {"score":"0.5"}\r\n',
    "array": b'[{"score":0.25},{"score":0.5}]\n',
}


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("kind", FILES)
def test_a_byte_at_a_time_gives_what_the_whole_file_gives(tmp_path, kind, size):
    read, data = Reader(tmp_path / "log"), FILES[kind]
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    assert [score for piece in pieces for score in read(piece)] == [0.25, 0.5]
    assert read.state.rows == 2


def test_a_new_header_is_obeyed_and_a_missing_one_is_remembered(tmp_path):
    read = Reader(tmp_path / "log.csv")
    assert read(b"A title\n\nid,score\n1,0.1\n") == [0.1]
    read.path.write_bytes(b"")
    assert read(b"score,id\n0.2,0.9\n") == [0.2]
    read.path.write_bytes(b"")
    assert read(b"0.3,0.9\n") == [0.3]
    read.path.write_bytes(b"")
    assert read(b"id,probability\n0.9,0.4\n") == [None]


def test_a_row_added_to_a_rotated_file_is_read_under_that_files_header(tmp_path):
    read = Reader(tmp_path / "log.csv")
    assert read(b"id,score\n0.9,0.1\n") == [0.1]
    old = read.path.rename(tmp_path / "log.csv.1")
    os.utime(old, (1, 1))
    assert read(b"score,id\n0.2,0.9\n") == [0.2]
    with old.open("ab") as file:
        file.write(b"0.9,0.3\n")
    assert read(b"0.4,0.9\n") == [0.3, 0.4]
    assert read(b"") == []


def test_a_file_rotated_with_only_its_header_is_still_read_once_compressed(tmp_path):
    read = Reader(tmp_path / "log.csv")
    assert read(b"id,score\n") == []
    old = read.path.rename(tmp_path / "log.csv.1")
    os.utime(old, (1, 1))
    read.path.write_bytes(b"score,id\n0.2,0.9\n")
    os.utime(read.path, (2, 2))
    assert read(b"") == [0.2]
    (tmp_path / "log.csv.1.gz").write_bytes(gzip.compress(old.read_bytes() + b"0.9,0.3\n"))
    old.unlink()
    assert read(b"0.4,0.9\n") == [0.3, 0.4]
    assert read(b"") == [] and read.state.header.names[0] == "score"


@pytest.mark.parametrize("data", [b"score\r0.1\r0.2\r", b'{"score":0.1}\r{"score":0.2}\r'])
def test_lines_that_end_with_a_carriage_return_alone_are_refused(tmp_path, data):
    with pytest.raises(ConnectorError, match="carriage return alone"):
        Reader(tmp_path / "log")(data)


def test_a_quote_that_never_closes_costs_one_row(tmp_path):
    read = Reader(tmp_path / "log.csv")
    assert read(b'score,note\n0.1,a\n0.2,"open\n') == [0.1]
    assert read(b"0.3,b\n" * MAX_RECORD_LINES) == [None] + [0.3] * MAX_RECORD_LINES
    assert [fault["line"] for fault in read.faults] == [3]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"score":0.5,"a":"' + b"x" * 2 * MAX_LINE_BYTES + b'"}', "longer than"),
        (b'{"a":' * 100_000 + b"1" + b"}" * 100_000, "not a JSON object"),
        (b'{"score":0.5,"a":"\xff"}', "not a JSON object"),
        (b'{"score":"high"}', "not a number"),
    ],
    ids=["long", "deep", "bytes", "text"],
)
def test_a_bad_line_is_refused_with_its_place_and_the_next_is_read(tmp_path, line, reason):
    read = Reader(tmp_path / "log.jsonl")
    assert read(b'{"score":0.1}\n\n' + line + b'\n{"score":0.2}\n') == [0.1, None, 0.2]
    (fault,) = read.faults
    assert fault["line"] == 3 and reason in fault["reason"] and len(fault["input"]) <= 10_000


def test_a_first_line_with_very_many_fields_does_not_stop_the_daemon(tmp_path):
    fields = dict.fromkeys(map(str, range(20_000)), 0) | {"score": 0.5}
    assert Reader(tmp_path / "log.jsonl")(msgspec.json.encode(fields) + b"\n") == [0.5]


def test_other_logging_at_the_top_does_not_stop_the_daemon(tmp_path):
    read = Reader(tmp_path / "log.jsonl", score="out.p")
    assert read(b'starting\n{"event":"started"}\n') == [None, None]
    assert read(b'{"out":{"p":0.5}}\n') == [0.5]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"id,prob\n1,0.5\n", "no column 'score'.*'prob'"),
        (b'{"prob":0.5}\n' * 10, "no column 'score'.*'prob'"),
        (b"score,ts\n0.5,01/02/2024\n", "--date-order"),
        (b"PAR1\n\x00\n", "only CSV and JSON Lines"),
        ("score\n0.5\n".encode("utf-16"), "only CSV and JSON Lines"),
    ],
)
def test_a_file_that_cannot_be_understood_is_refused_by_name(tmp_path, data, message):
    with pytest.raises(InputError, match=f"odd: .*{message}"):
        Reader(tmp_path / "odd")(data)
