"""Telling a daily or weekly rhythm from a new shift.

A shift is part of a rhythm if the same class moved the same way at this time of day on two earlier
days, or at this time of the week in two earlier weeks. It is corrected like any other, but alerts
only if it goes further or lasts longer than two of those did.
"""

from msgspec import Struct

_HOUR = 3_600_000_000
DAY = 24 * _HOUR
_MEMORY = 29 * DAY
_MOST = 128


class Swing(Struct):
    """One stretch during which a class was above, or below, its reference prior."""

    leader: int
    rising: bool
    start: int
    end: int
    peak: float = 0.0
    """The furthest that the estimate went, in logits."""
    usual_peak: float = 0.0
    usual_end: int = 0
    period: int = 0
    """In days; 0 unless the swing repeats earlier ones."""

    def outgrew(self, least_size: float, margin: float) -> bool:
        """Whether a repeat has gone further than its forerunners, or lasted longer."""
        return least_size > self.usual_peak + margin or self.end > self.usual_end


def begin(past: list[Swing], leader: int, rising: bool, start: int, now: int) -> Swing:
    """Add a swing to ``past``, marking it if it repeats those there."""
    past[:] = [swing for swing in past[-_MOST:] if now - swing.end < _MEMORY]
    new = Swing(leader, rising, start, now)
    for period in (7, 1):
        forerunners = _forerunners(past, new, period)
        # A swing to the other side since the last time shows a rhythm as well as a third one does.
        needed = 1 if forerunners and _swung_back(past, new, period) else 2
        if len(forerunners) >= needed:
            peaks, ends = (sorted(values) for values in zip(*forerunners.values(), strict=True))
            vouched = -min(2, len(forerunners))
            new.usual_peak = max(new.usual_peak, peaks[vouched])
            new.usual_end = max(new.usual_end, int(ends[vouched]))
            new.period = period
    past.append(new)
    return new


def _forerunners(past: list[Swing], new: Swing, period: int) -> dict[int, tuple[float, int]]:
    """By how many periods ago: the peak of a like swing at this time, and its end if repeated."""
    found: dict[int, tuple[float, int]] = {}
    for swing in past:
        length = swing.end - swing.start
        slack = min(2 * _HOUR + length // 3, period * 4 * _HOUR)
        ago = (new.end - swing.start + slack) // (period * DAY)
        end = swing.end + ago * period * DAY + slack
        alike = (swing.leader, swing.rising) == (new.leader, new.rising)
        if alike and 0 < ago <= 14 and length < period * DAY and new.end <= end:
            peak, latest = found.get(ago, (0.0, end))
            found[ago] = max(peak, swing.peak), max(latest, end)
    return found


def _swung_back(past: list[Swing], new: Swing, period: int) -> bool:
    return any(
        (swing.leader, swing.rising) == (new.leader, not new.rising)
        and new.end - swing.end < period * DAY
        for swing in past
    )
