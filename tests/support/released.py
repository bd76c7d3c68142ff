"""Comparing with what an earlier release said of the samples that it stored."""

import json

import msgspec
import pytest

from tests.engine.stored.make_v1 import SAMPLES

_DERIVED = ("weights", "threshold", "raw_threshold")
"""A policy's figures that are worked out anew, and may differ in their last digits."""


def noted(sample):
    return json.loads((SAMPLES / f"{sample}.json").read_text())


def holds(now, then):
    """Assert that `now`, as JSON, says all that `then` did. It may have gained fields."""
    now = json.loads(msgspec.json.encode(now))
    if isinstance(then, dict):
        for name, value in then.items():
            if name in _DERIVED:
                assert now[name] == pytest.approx(value), name
            else:
                holds(now[name], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            holds(*pair)
    else:
        assert now == then
    return True
