"""The ``data_quality`` incident for partitions whose clocks differ from the others'."""

from collections.abc import Mapping
from datetime import timedelta
from typing import cast

from priorwatch.engine.alerts.incidents import Incidents, Topic
from priorwatch.engine.rows.clock import Point

_SKEW = Topic("data_quality", cause="clock_skew")
_NAMED = 5


def notice_skews(skews: Mapping[int, int], now: Point, incidents: Incidents) -> None:
    """Take how many microseconds some partitions are ahead. The others stay as they were."""
    alert = incidents.open.get(_SKEW.key)
    if alert is None and not any(skews.values()):
        return
    before = cast(dict[str, int], alert.details["seconds_ahead"]) if alert else {}
    ahead = dict(before)
    for partition, skew in sorted(skews.items()):
        # Each scorer that is given the partition measures it anew, and a little differently.
        if abs((seconds := round(skew / 1e6)) - ahead.get(str(partition), 0)) > abs(seconds) / 10:
            ahead[str(partition)] = seconds
    ahead = {partition: seconds for partition, seconds in ahead.items() if seconds}
    if not ahead:
        incidents.resolve(_SKEW, now, "the partitions' clocks agree again")
    elif ahead != before:
        named = ", ".join(
            f"partition {partition} is {timedelta(seconds=abs(seconds))} "
            + ("ahead" if seconds > 0 else "behind")
            for partition, seconds in list(ahead.items())[:_NAMED]
        )
        more = f", and {len(ahead) - _NAMED:,} more" if len(ahead) > _NAMED else ""
        message = (
            f"clocks differ between partitions: {named}{more}; priorwatch allows for that, "
            "but check the producers' clocks and time zones"
        )
        incidents.fire(_SKEW, now, message, {"cause": "clock_skew", "seconds_ahead": ahead})
