from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from priorwatch.engine.rows.events import NO_TIME
from priorwatch.errors import InputError
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.times import as_times, date_order
from priorwatch.settings.input import InputSettings

MOMENT = datetime(2024, 3, 5, 14, 30, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())


def decode(records, fields=(), **input_settings):
    return Decoder(InputSettings(**input_settings), fields, ids=True).decode_records(records)


def spelt(coded):
    return [coded.names[code] if code >= 0 else None for code in coded.codes]


@pytest.mark.parametrize(
    "value, options",
    [
        ("2024-03-05T14:30:00Z", {}),
        ("2024-03-05 14:30", {}),
        ("2024-03-05T20:00:00+05:30", {}),
        ("2024-03-05T06:30:00.000000000-0800", {}),
        ("2024-03-05 14:30:00 UTC", {}),
        ("2024/03/05 14:30:00", {}),
        ("05.03.2024 14:30", {}),
        ("5 Mar 2024 14:30", {}),
        ("March 5th, 2024, 2:30 PM", {}),
        ("Tue, 05 Mar 2024 14:30:00 GMT", {}),
        ("05/Mar/2024:15:30:00 +0100", {}),
        ("05/03/2024 14:30", {"date_order": "day-first"}),
        ("3/5/24 2:30 pm", {"date_order": "month-first"}),
        ("2024-03-05 15:30", {"timezone": "Europe/Paris"}),
        (datetime(2024, 3, 5, 15, 30), {"timezone": "Europe/Paris"}),
        (202403051430, {"time_format": "%Y%m%d%H%M"}),
        (45356 + 14.5 / 24, {"time_format": "excel"}),
        (45356 + 15.5 / 24, {"time_format": "excel", "timezone": "Europe/Paris"}),
        ("2024-03-05T15:30+01:00[Europe/Paris]", {}),
        ("2024-03-05T14:30Z[UTC]", {}),
        ("2024-03-05 15:30:00.000000000 +0100 CET", {}),
        ("Tue Mar 05 2024 15:30:00 GMT+0100 (Central European Standard Time)", {}),
        ("20240305143000000", {"time_format": "%Y%m%d%H%M%S%f"}),
        (MOMENT, {}),
        (str(SECONDS), {}),
        *((SECONDS * scale, {}) for scale in (1, 1.0, 10**3, 10**6, 10**9)),
    ],
)
def test_every_spelling_of_a_time_gives_the_same_utc_moment(value, options):
    times = as_times(pa.array([value, None]), InputSettings(**options))
    assert times.tolist() == [SECONDS * 10**6, NO_TIME]


@pytest.mark.parametrize(
    "values, advice",
    [
        (["01/02/2024", "02/02/2024"], "--date-order"),
        (["13/02/2024", "02/13/2024"], "--date-order"),
        ([45356.5], "--time-format excel"),
        (["20240305"], "--time-format %Y%m%d,"),
        ([202403051430], "--time-format %Y%m%d%H%M,"),
        ([20240305143000123], "--time-format %Y%m%d%H%M%S%f,"),
        (["24-03-05"], "%y-%m-%d"),
        (["24/03/05", "24/03/06"], "%y/%m/%d"),
    ],
)
def test_ambiguous_dates_are_refused_by_name(values, advice):
    with pytest.raises(InputError, match=advice):
        date_order(pa.array(values), InputSettings())


def test_a_day_past_twelve_settles_the_order_of_the_other_dates():
    assert date_order(pa.array(["01/02/2024", "13/02/2024"]), InputSettings()) == "day-first"
    assert date_order(pa.array(["01/02/2024", "01/13/2024"]), InputSettings()) == "month-first"
    assert date_order(pa.array(["01.02.2024", "01.13.2024"]), InputSettings()) == "month-first"
    assert date_order(pa.array(["24/03/24", "25/03/24"]), InputSettings()) == "day-first"


def test_each_unreadable_value_refuses_only_its_row_and_says_why():
    events = decode(
        [
            {"score": 0.5, "ts": None, "unused": [None]},
            {"score": "0.25", "ts": "NaT"},
            {"score": "high"},
            {"score": True},
            {"score": "12%"},
            {"score": 0.5, "ts": "01/02/2024"},
            {"score": 0.5, "ts": 1e300},
        ]
    )
    assert events.score[:2].tolist() == [0.5, 0.25]
    causes = ["not a number", "not a number", "--scale percent", "--date-order", "not a time"]
    assert sorted(events.faults) == [2, 3, 4, 5, 6]
    assert all(cause in events.faults[row] for row, cause in enumerate(causes, 2))


@pytest.mark.parametrize(
    "decimal, texts", [(".", ["1,234.5", "1 234.5", "1234.5"]), (",", ["1.234,5", "1 234,5"])]
)
def test_amounts_may_group_their_thousands(decimal, texts):
    events = decode([{"amount": text} for text in texts], ["amount"], decimal=decimal)
    assert set(events.fields["amount"]) == {1234.5}


def test_an_exact_column_name_wins_and_classes_keep_their_case():
    events = decode([{"Score": 0.9, "score": 0.1, " P_Cat": 0.3, "p_dog": 0.7, "LABEL ": " Cat"}])
    assert (events.score[0], events.class_names) == (0.1, ("Cat", "dog"))
    assert spelt(events.label) == ["Cat"]


def test_an_accent_is_one_name_however_it_is_composed():
    assert decode([{"label": "caf\u00e9"}, {"label": "cafe\u0301"}]).label.names == ["café"]


def test_a_label_spelt_as_missing_is_missing_unless_it_is_a_class():
    labels = [{"label": label} for label in ("NA", "", None, "null")]
    assert spelt(decode(labels).label) == [None] * 4
    assert spelt(decode([{"p_NA": 1, "p_EU": 0} | row for row in labels]).label)[0] == "NA"


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**70), 2**70),
    st.floats(),
    st.text(max_size=8),
    st.text("0123456789-/.,: TZ+e%", max_size=22),
    st.datetimes().map(datetime.isoformat),
    st.floats(0, 1).map(str),
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("n"), inner)
)
keys = st.sampled_from(["score", "p_a", "p_b", "ts", "id", "label", "model", "in", "amount"])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.dictionaries(keys, values), min_size=1, max_size=6))
def test_any_record_decodes_the_same_alone_as_among_others(records):
    def view(events, row):
        def number(array):
            return None if array is None or np.isnan(array[row]) else array[row]

        names = (events.label, events.model, events.segment)
        return (
            number(events.score),
            number(events.fields["amount"]),
            NO_TIME if events.ts is None else events.ts[row],
            [coded and spelt(coded)[row] for coded in names],
            events.ids and events.ids[row],
            row in events.faults,
        )

    together = decode(records, ["amount"], segment="in.n")
    assert len(together) == len(records)
    for row, record in enumerate(records):
        assert view(together, row) == view(decode([record], ["amount"], segment="in.n"), 0)
