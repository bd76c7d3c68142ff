"""Telling a daily or weekly rhythm from a new shift.

A shift is part of a rhythm if the same class moved the same way at the same time a day or a week
before. It is corrected like any other, but alerts only if it goes further or lasts longer.
"""

from msgspec import Struct

_HOUR = 3_600_000_000
_DAY = 24 * _HOUR
_MEMORY = 8 * _DAY
_MOST = 64


class Swing(Struct):
    """One stretch during which a class was above, or below, its reference prior."""

    leader: int
    rising: bool
    start: int
    end: int
    peak: float
    """The furthest that the estimate went, in logits."""
    usual_peak: float = 0.0
    usual_length: int = 0
    period: int = 0
    """In days; 0 unless the swing repeats an earlier one."""

    def outgrew(self, least_size: float, margin: float) -> bool:
        """Whether a repeat has gone further than its forerunners, or lasted longer."""
        longest = min(self.usual_length * 3 // 2 + 2 * _HOUR, self.period * _DAY)
        return least_size > self.usual_peak + margin or self.end - self.start > longest


def begin(past: list[Swing], leader: int, rising: bool, start: int) -> Swing:
    """Add a swing to ``past``, marking it if it repeats one there."""
    past[:] = [swing for swing in past[-_MOST:] if start - swing.start < _MEMORY]
    new = Swing(leader, rising, start, start, 0.0)
    for swing in past:
        days = round((start - swing.start) / _DAY)
        length = swing.end - swing.start
        slack = min(max(2 * _HOUR, length // 3), 12 * _HOUR if days == 7 else 4 * _HOUR)
        on_time = abs(start - swing.start - days * _DAY) <= slack
        # Once a rhythm is daily, it may skip days, as over a weekend.
        in_step = days in (1, 7) or (days > 1 and swing.period == 1)
        if (swing.leader, swing.rising) == (leader, rising) and on_time and in_step:
            new.period = min(new.period or 7, 7 if days == 7 and swing.period != 1 else 1)
            new.usual_peak = max(new.usual_peak, swing.peak)
            new.usual_length = max(new.usual_length, length)
    past.append(new)
    return new
