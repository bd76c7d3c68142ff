"""The charts of one population over time."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.report.charts import RULES, Colour, Series, Shape, Unit, chart, series
from priorwatch.report.markup import Html
from priorwatch.report.population import Population, is_notice
from priorwatch.report.trace import Columns
from priorwatch.words import clip, title

_MOST_SPANS = 100


class OverTime:
    """Draws against event time where that runs forward, and otherwise against the row."""

    def __init__(
        self,
        population: Population,
        columns: Columns,
        points: int,
        periods: Mapping[str, Floats] | None = None,
    ) -> None:
        """``periods`` are a replay's, as the columns of ``periods.parquet``."""
        self._population, rows, ts = population, columns.get("row"), columns.get("ts")
        steps = np.diff(ts)
        timed = len(ts) > 1 and ts.min() > NO_TIME and steps.min() >= 0
        # Few distinct times, or one long gap, would squeeze the blocks into a corner.
        timed = timed and 0 < steps.max() < np.ptp(ts) / 3
        self._rows, self._seconds = rows, np.round(ts / 1e6, 2) if timed else None
        self._axis: tuple[str, Unit] = ("Time (UTC)", "time") if timed else ("Row", "row")
        if len(rows) > points:
            even = np.searchsorted(rows, np.linspace(rows[0], rows[-1], points))
            columns = columns._replace(table=columns.table[:, sorted(set(even.tolist()))])
        self._columns, self._x = columns, self._at(columns.get("row"))
        self.periods = _shown(periods, points) if periods else {}
        self._graded = population.paid("priorwatch") is not None
        self._spans = [
            {
                "label": title(alert["kind"]),
                "tone": "shift" if alert["kind"] == "prior_shift" else "bad",
                "x": self._at(
                    [alert["onset_row"], rows[-1] if alert["status"] == "firing" else alert["row"]]
                ).tolist(),
            }
            for alert in population.incidents[-_MOST_SPANS:]
            if not is_notice(alert) and (alert["status"] == "firing" or alert["row"] >= rows[0])
        ]

    def prior(self, name: str, heading: str = "", size: str = "small") -> Html | None:
        """A class's estimated share with its interval, the incidents, and the truth if known."""
        get, usual = self._columns.get, self._population.status["reference"][name]
        estimate, low, high = (get(f"{kind}_{name}") for kind in ("estimate", "low", "high"))
        truth = self._measured(f"actual_{name}")
        dots = series("By the labels", "truth", self._middles(), truth, "dots")
        if late := self._population.labelled:
            truth = late.shares[name]
            dots = series(late.name, "truth", self._at(late.rows), truth, "dots")
        lines = [
            series("Estimate", "main", self._x, estimate, band=(low, high)),
            dots,
            series("Reference", "idle", self._x[[0, -1]], [usual, usual], "dash"),
        ]
        # The first intervals span nearly everything, and would flatten the rest.
        settled = np.sort(high)[len(high) * 3 // 4]
        peak = float(np.nanmax([usual, settled, *estimate[len(high) // 50 :], *truth]))
        steered = self._population.status["labels"]
        note = (
            f"Estimated from the scores {'and late labels' if steered else 'alone'} as they came, "
        )
        note += "with its 95% interval."
        if self._population.state == "too_weak" and not steered:
            note += " The model is too weak for it to be relied on."
        note *= size == "large"
        heading = heading or f"Share of class {clip(name)}"
        return self._chart(heading, note, lines, "share", top=min(1.12 * peak, 1), size=size)

    def threshold(self) -> Html | None:
        """The threshold on the raw score, unless there is none or a whole log never moved it."""
        population, ends = self._population, self._x[[0, -1]]
        if not population.thresholds or population.segments:
            return None
        start, proposed = population.thresholds
        cuts = np.append(self._columns.get("raw_threshold"), proposed)
        if population.finished and (cuts == start).all():
            return None
        lines = [
            self._line("In force", "main", "raw_threshold", "step"),
            series("At the reference", "idle", ends, [start] * 2, "dash"),
        ]
        if population.model.limits.shadow:
            lines.append(series("Proposed now", "truth", ends[1:], [proposed], "dots"))
        heading = f"Threshold in segment {population.name}" if population.segment else "Threshold"
        note = "Flagging raw scores from this value up gives the decisions in force."
        return self._chart(heading, note, lines, "number", float=True)

    def flagged(self) -> Html | None:
        """The share of rows flagged, unless the decisions are among many classes."""
        if not self._population.binary and self._population.model.costs.predicts_classes:
            return None
        note = "Expected from the estimate; blank while the scores are broken."
        lines = [
            self._line(*RULES["priorwatch"], "expected_flagged"),
            self._line(*RULES["calibrated"], "unadjusted_flagged"),
        ]
        if len(self.periods.get("rows", ())) > 1:
            note = "The share of each period's rows that were flagged, and that would have been."
            lines = [
                series(*RULES[rule], self._middles(), self.periods[column])
                for rule, column in (
                    ("priorwatch", "flagged"),
                    ("calibrated", "unadjusted_flagged"),
                )
            ]
        return self._chart("Flagged share", note, lines, "share")

    def costs(self) -> Iterator[Html | None]:
        """Cost added up along the stream, by the labels or else as expected without them."""
        if self._graded and (stretches := self._population.backtest.get("periods")):
            x = self._at([0, *(each["end_row"] for each in stretches)])
            paid = {
                rule: np.array([each["rules"][rule]["total_cost"] for each in stretches], float)
                for rule in ("priorwatch", "calibrated", "raw", "hindsight")
            }
            source = "By the labels."
        else:
            x, rows = self._x, np.diff(self._columns.get("row"))
            paid = {
                "priorwatch": self._columns.get("expected_cost")[1:] * rows,
                "calibrated": self._columns.get("unadjusted_cost")[1:] * rows,
            }
            source = "Expected without labels, leaving out rows whose scores are broken."
            if np.isnan(paid["priorwatch"]).all():
                return
        total = {rule: np.append(0, np.nancumsum(cost)) for rule, cost in paid.items()}
        note = f"{source} Doing nothing is deciding on calibrated scores at the reference's shares."
        lines = [series(*RULES[rule], x, cost) for rule, cost in total.items()]
        yield self._chart("Cumulative cost", note, lines, "number")
        saved = [
            series(*RULES[rule], x, total["calibrated"] - total[rule])
            for rule in ("priorwatch", "hindsight")
            if rule in total
        ]
        note = "Above zero, correcting has paid."
        note += " Hindsight knows the true class shares all along." * self._graded
        yield self._chart("Saved against doing nothing", note, saved, "number")

    def by_period(
        self,
        heading: str,
        note: str,
        columns: tuple[str, str],
        reference: float,
        unit: Unit,
        scale: int = 1,
        band: tuple[str, str] | None = None,
    ) -> Html | None:
        """A figure's two ``columns``: as expected from the scores, and as labels measured it."""
        x, expected = self._middles(), scale * self.periods[columns[0]]
        measured = scale * self._measured(columns[1])
        if np.isnan(np.append(expected, measured)).all():
            return None
        ends = (self.periods[band[0]], self.periods[band[1]]) if band else None
        lines = [
            series("Estimate" if band else "Expected", "main", x, expected, band=ends),
            series("By the labels", "truth", x, measured, "linked"),
            series("Reference", "idle", x[[0, -1]], [scale * reference] * 2, "dash"),
        ]
        return self._chart(heading, note, lines, unit, float=columns[1] == "roc_auc")

    def _middles(self) -> Floats:
        """Where each of the model's periods is on the axis."""
        return self._at(self.periods.get("middle", ()))

    def _measured(self, column: str) -> Floats:
        """Labels that came for some rows more than others measure nothing."""
        return self.periods[column] if self._graded and self.periods else np.zeros(0)

    def _at(self, rows: ArrayLike) -> Floats:
        wanted = np.asarray(rows, np.float64)
        return wanted if self._seconds is None else np.interp(wanted, self._rows, self._seconds)

    def _line(self, label: str, colour: Colour, column: str, shape: Shape = "line") -> Series:
        return series(label, colour, self._x, self._columns.get(column), shape)

    def _chart(
        self, heading: str, note: str, lines: Iterable[Series | None], unit: Unit, **more: object
    ) -> Html | None:
        return chart(heading, note, lines, self._axis, ("", unit), spans=self._spans, **more)


def _shown(periods: Mapping[str, Floats], points: int) -> dict[str, Floats]:
    """Evenly spread periods. A rate from the few rows left at the end would look like a leap."""
    rows = periods["rows"]
    kept = len(rows) - (len(rows) > 1 and 4 * rows[-1] < np.median(rows[:-1]))
    chosen = np.unique(np.linspace(0, kept - 1, min(kept, points)).round().astype(np.int64))
    return {name: column[chosen] for name, column in periods.items()}
