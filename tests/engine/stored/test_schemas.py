"""Stored records are read by name and checked, and their classes agree with their schemas."""

import copy
from typing import get_args, get_origin

import msgspec
import numpy as np
import pytest

from priorwatch.engine.learner import Learner
from priorwatch.engine.model_learner import ModelState
from priorwatch.engine.pipeline import _EngineState
from priorwatch.engine.records import Alert, Policy
from priorwatch.engine.reference.baseline import Baseline, dump_baselines, load_baselines
from priorwatch.engine.stored.codec import pack, read
from priorwatch.engine.stored.fields import fields_of, schema_of, to_array
from priorwatch.engine.stored.migrations import STEPS, version_of
from priorwatch.engine.stored.schemas import DTYPES, RECORDS, RULES
from priorwatch.errors import InputError
from priorwatch.runtime.daemon.follow.daemon import Checkpoint
from priorwatch.runtime.saved_monitor import _Saved
from tests.engine.test_promises import eventful
from tests.support.streams import catalog, piece, run

ROOTS = (Baseline, ModelState, _EngineState, _Saved, Checkpoint)
PUBLIC = (Policy, Alert)
"""Their schema is their documented JSON form."""


def within(hint):
    """A type, and every type inside it."""
    if hint not in PUBLIC:
        yield hint
        for inner in (*fields_of(hint).values(), *get_args(hint)):
            yield from within(inner)


def dtype_of(hint):
    """The type of a field's array or arrays, or None."""
    if get_origin(hint) is np.ndarray:
        return np.dtype(get_args(get_args(hint)[1])[0]).str
    return next(filter(None, map(dtype_of, get_args(hint))), None)


def test_every_stored_class_agrees_with_its_schema():
    """If this fails, see "Stored formats" in docs/architecture.md."""
    classes = {hint for root in ROOTS for hint in within(root) if fields_of(hint)}

    assert {kind.__name__ for kind in classes} == set(RECORDS) >= set(RULES)
    for kind in classes:
        declared = {
            name: entry.kind and DTYPES[entry.kind] for name, entry in schema_of(kind).items()
        }
        actual = {name: dtype_of(hint) or "" for name, hint in fields_of(kind).items()}
        assert declared == actual, kind


@pytest.fixture(scope="module", params=[2, 4])
def stored(request):
    """A catalog, and its model's snapshot as plain data, in the middle of an incident."""
    baseline, stream = eventful(request.param)
    models = catalog(baseline, labels={"delay": 300}, limits={"review_capacity": 0.6})
    learner = run(models, piece(stream, 0, 3010), finish=False).engine.learner
    return models, read("snapshot", learner.snapshot()["default"])


def restored(models, plain):
    learner = Learner.restore(models, {"default": pack("snapshot", plain)})
    return read("snapshot", learner.snapshot()["default"])


def is_array(plain):
    return isinstance(plain, dict) and "dtype" in plain


def arrays(plain, path=()):
    """The path to each array; of a list, those in its first item."""
    if is_array(plain):
        yield path
    elif isinstance(plain, dict | list):
        for key, item in plain.items() if isinstance(plain, dict) else enumerate(plain[:1]):
            yield from arrays(item, (*path, key))


def changed(plain, path, change):
    if not path:
        return change(to_array(plain) if is_array(plain) else plain)
    result = copy.copy(plain)
    result[path[0]] = changed(plain[path[0]], path[1:], change)
    return result


def test_the_order_of_fields_does_not_matter(stored):
    def backwards(plain):
        if not isinstance(plain, dict):
            return plain
        return {key: backwards(item) for key, item in reversed(plain.items())}

    models, plain = stored

    assert restored(models, backwards(plain)) == plain


def test_a_stage_or_field_that_is_not_stored_starts_afresh(stored):
    models, plain = stored
    *_, stage = plain["stages"]
    fresh = restored(models, {name: plain[name] for name in ("baseline", "intake")})
    stages = {name: state for name, state in plain["stages"].items() if name != stage}
    latest = {name: value for name, value in plain["latest"].items() if name != "shares"}

    after = restored(models, plain | {"stages": stages, "latest": latest})

    assert after != plain
    assert after == plain | {
        "stages": stages | {stage: fresh["stages"][stage]},
        "latest": latest | {"shares": fresh["latest"]["shares"]},
    }


def test_a_field_that_no_class_has_is_refused(stored):
    models, plain = stored

    with pytest.raises(InputError, match="intake: has the unknown field 'extra'"):
        restored(models, changed(plain, ["intake"], lambda old: old | {"extra": 1}))


@pytest.mark.parametrize(
    "harm",
    [
        lambda array: np.zeros((*array.shape[:-1], array.shape[-1] + 1), array.dtype),
        lambda array: array[None],
        lambda array: array.astype(np.int64 if array.dtype.kind == "f" else np.float64),
    ],
    ids=["wider", "another axis", "another type"],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_no_array_of_another_shape_or_type_is_taken(stored, harm):
    models, plain = stored
    # The number of cost fields follows the configuration, and is checked against it.
    paths = [path for path in arrays(plain) if path != ("recent", "costs") and path[-1] != "fields"]

    assert len(paths) > 20
    for path in paths:
        with pytest.raises(InputError, match=f"model 'default' is damaged: {path[0]}"):
            restored(models, changed(plain, path, harm))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("stages", "buffers", "filled"), 32),
        (("stages", "buffers", "filled"), -1),
        (("stages", "buffers", "cells"), 200),
        (("stages", "buffers", "scores"), np.nan),
        (("labels", "waiting", 0, "labels"), 4),
        (("recent", "segment"), 4),
        (("ledger", "current", 0, "segment"), 4),
    ],
)
def test_no_index_out_of_range_is_taken(stored, path, value):
    models, plain = stored

    def harm(old):
        return np.full_like(old, value) if isinstance(old, np.ndarray) else value

    with pytest.raises(InputError, match=f"{path[-1]}: has a value out of range"):
        restored(models, changed(plain, path, harm))


def test_no_array_of_a_baseline_may_have_another_shape(stored):
    plain = read("baseline", dump_baselines({"m": stored[0].models["default"].baseline}), text=True)

    def longer(array):
        return np.resize(array, (2 * len(array) or 1, *array.shape[1:]))

    for path in arrays(plain):
        data = pack("baseline", changed(plain, path, longer), text=True)
        with pytest.raises(InputError, match="the baseline is damaged"):
            load_baselines(data)


@pytest.mark.parametrize("kind", STEPS)
def test_a_newer_version_is_refused_by_name(kind):
    newer = version_of(kind) + 1
    data = msgspec.msgpack.encode(msgspec.msgpack.decode(pack(kind, {})) | {"version": newer})

    with pytest.raises(InputError, match=f"the {kind} has format version {newer}.*upgrade"):
        read(kind, data)
