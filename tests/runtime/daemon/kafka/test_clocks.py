"""A partition's wrong clock is named and allowed for; idle and late partitions are left alone."""

import time

import numpy as np
import pytest

from priorwatch.runtime.daemon.kafka.clocks import ClockReading, Clocks
from priorwatch_connectors.kafka import Messages
from tests.support.deployment import START_MS, scores_for
from tests.support.kafka import until

SECOND, HOUR = 10**6, 3600 * 10**6
START = START_MS * 1000
STEADY = START + np.arange(8000) * SECOND


def test_a_skew_opens_no_shift_and_resolves_none(deploy, topic, client):
    """Partition 1 has nine times the base rate of partition 0, so either alone is a shift."""
    app, rows = deploy(client=client, partitions=2), 0

    def send(count, priors, skew):
        nonlocal rows
        producer = app.topics.producer()
        scores = [scores_for(np.full(count, p), rows + n)[0].tolist() for n, p in enumerate(priors)]
        for row, pair in enumerate(zip(*scores, strict=True), rows):
            for partition, score in enumerate(pair):
                ts = START_MS + 100 * row + 1000 * skew * partition
                producer.produce(topic, b'{"score":%f,"ts":%d}' % (score, ts), partition=partition)
        assert producer.flush(60) == 0
        rows += count

    def skews():
        alerts = [each for each in app.records("alerts") if each["kind"] == "data_quality"]
        firing = alerts and alerts[-1]["status"] == "firing"
        return alerts[-1]["details"]["seconds_ahead"] if firing else {}

    def apart():
        return round(skews().get("1", 0) - skews().get("0", 0), -1)

    send(10_000, (0.004, 0.036), -600)
    app.start()
    app.settle(2 * rows, 40)
    assert app.incidents() == []
    until(lambda: apart() == -600, 20)

    for skew in (86_400, -3600, 0):
        send(4000, (0.004, 0.2), skew)
        app.settle(2 * rows, 40)
        until(lambda skew=skew: apart() == skew, 20)
    shift = [each for each in app.records("alerts") if each["kind"] != "data_quality"]
    assert {(each["id"], each["status"]) for each in shift} == {(shift[0]["id"], "firing")}
    assert max(each["ts"] for each in shift) < "2023-11-15"


class Log:
    """Stands in for a survey of partitions that are given as event times and timestamps."""

    def __init__(self, *partitions):
        self._log, self.partitions, self.own = partitions, len(partitions), range(len(partitions))

    def part(self, number, rows):
        times, stamps = (column[rows] for column in self._log[number])
        offsets = list(range(len(self._log[number][0])))[rows]
        return Messages(number, offsets, (stamps // 1000).tolist(), [], [], []), times

    def newest(self, partitions):
        return {
            number: ClockReading.of(*self.part(number, slice(-9, None))) for number in partitions
        }

    def unread(self, partition):
        return [ClockReading.of(*self.part(partition, slice(9)))]

    def aligned(self):
        clocks, found = Clocks(self), [[] for _ in self.own]
        for start in range(0, 8000, 700):
            for number in self.own:
                messages, times = self.part(number, slice(start, start + 700))
                found[number] += clocks.align(messages, times).tolist()
        return found


def at_once(times):
    """Timestamps of a load that took a thousandth of the time that its events did."""
    return time.time_ns() // 1000 - HOUR + (times - START) // 1000


STEP = np.arange(8000) >= 3000
RUNS = np.arange(8000) // 100 % 3
SOUND = {
    "began late": [STEADY, STEADY[3000:]],
    "fell idle": [STEADY, STEADY[:3000], STEADY[:2000]],
    "paused": [STEADY, np.delete(STEADY, slice(2000, 5000))],
    "a night for all": [STEADY + STEP * 8 * HOUR] * 2,
    "sparse": [STEADY, STEADY[100::500]],
    "sticky producer": [STEADY[n == RUNS] for n in range(3)],
    "one after another": [STEADY[:4000], STEADY[4000:]],
}


@pytest.mark.parametrize("stamped", [lambda times: times, at_once], ids=["live", "loaded"])
@pytest.mark.parametrize("case", SOUND)
def test_partitions_with_sound_clocks_keep_their_times(case, stamped):
    found = Log(*[(times, stamped(times)) for times in SOUND[case]]).aligned()
    assert found == [times.tolist() for times in SOUND[case]]


@pytest.mark.parametrize("stamped", [lambda times: times, at_once], ids=["live", "loaded"])
@pytest.mark.parametrize("skew", [-HOUR, 24 * HOUR, STEP * -600 * SECOND, STEP * 24 * HOUR])
def test_a_skew_is_taken_out_from_where_it_begins(skew, stamped):
    sound = STEADY, stamped(STEADY)
    found = Log(sound, (STEADY + skew, sound[1]), sound).aligned()
    np.testing.assert_allclose(found, [STEADY] * 3, rtol=0, atol=10 * SECOND)


def test_a_slow_host_that_also_gives_the_timestamps_is_found():
    found = Log((STEADY, STEADY), (STEADY - HOUR, STEADY - HOUR)).aligned()
    assert found == [STEADY.tolist()] * 2
