"""Messages are parsed one by one, and go out with their own bytes untouched."""

import json

import pytest

from priorwatch.config import load_config
from priorwatch.engine.scorer import PolicyBook, score
from priorwatch.runtime.daemon.annotating import Annotators
from priorwatch.runtime.loading import load_catalog
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.layouts import Unpacker
from priorwatch.runtime.reading.messages import parse_messages
from priorwatch.settings.input import InputSettings
from tests.support.deployment import write_baseline

UNPACK = Unpacker(Decoder(InputSettings()))


@pytest.fixture(scope="module")
def correct(tmp_path_factory):
    baseline = write_baseline(tmp_path_factory.mktemp("messages") / "baseline.json", rows=5000)
    config = load_config(None, {"reference": str(baseline)})
    catalog = load_catalog(config)

    def run(*values):
        parsed = parse_messages(values, UNPACK, {})
        events = Decoder(config.input).decode_records(parsed.records, parsed.faults)
        parts = score(events, catalog, PolicyBook(catalog)).parts
        annotator = Annotators(catalog)
        outputs = annotator.annotate(parts, parsed.bodies, parsed.records)
        assert all(
            len(a) <= len(b) + annotator.room for a, b in zip(outputs, parsed.bodies, strict=True)
        )
        return outputs

    return run


def test_fields_pass_through_as_they_were_spelt(correct):
    head = '{"score": 0.50,\n "price": 1.10, "n": 123456789012345678901234567890, "é": "100%b"'
    (output,) = correct(f"{head}}}\n".encode())
    assert output.startswith(head.encode())
    assert list(json.loads(output))[4:] == ["calibrated", "corrected", "decision", "policy"]


def test_an_events_own_decision_is_kept_beside_ours(correct):
    own, other = correct(
        b'{"score":0.99,"decision":"allow","input_decision":1.0}', b'{ "score": 0.1}'
    )
    assert other.startswith(b'{ "score": 0.1,')
    pairs = json.loads(own, object_pairs_hook=list)
    assert len(pairs) == len(event := dict(pairs))
    assert (event["decision"], event["input_input_decision"]) == (1, "allow")


def test_nan_and_a_byte_order_mark_go_out_as_sound_json(correct):
    outputs = correct(b'{"score":0.5,"x":NaN}', b'\xef\xbb\xbf{"score":0.5,"x":null}')
    assert [json.loads(output.decode())["x"] for output in outputs] == [None, None]


def test_an_array_is_many_events_and_a_bad_item_is_only_itself():
    parsed = parse_messages([None, b' [{"score":0.1}, 7, {"score":0.2}]', b"[]", b"3"], UNPACK, {})
    assert parsed.origins == [1, 1, 1, 2, 3]
    assert sorted(parsed.faults) == [1, 3, 4]
    assert parsed.records[2] == {"score": 0.2}


def test_shared_fields_cannot_multiply_without_bound():
    message = json.dumps({"blob": "x" * 500_000, "items": [{"score": 0.5}] * 10_000}).encode()
    parsed = parse_messages([message], Unpacker(UNPACK.decoder, "items"), {})
    assert len(parsed.bodies) == 1
    assert "shared fields" in parsed.faults[0]
