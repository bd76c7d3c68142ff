"""The worked examples of docs/costs.md and docs/evaluation.md.

    python -m benchmarks.worked_examples --data DIR

``DIR`` holds ``sales_fraud``, ``german_credit`` and ``sp500_returns``, each with a labelled
``reference.parquet`` and ``stream.parquet``. Every rule is chosen on the reference alone.

Elkan's benefits for card payments give the threshold ``(20 + 0.02 x) / (40 + 1.02 x)`` for an
amount ``x``. Every sales report is above 1,000, where that is nearly constant, so it earns no more
than the best single threshold. A fixed cost of inspection has amounts on both sides of it.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from priorwatch.costs import ThresholdSearch, build
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Coded, Events
from priorwatch.metrics import Confusion, Extremes, Relevance, UtilitySurface, binary_metrics
from priorwatch.settings.costs import CostSettings
from priorwatch.stats import two_columns

CARD = {
    "approve": {"0": "0.02 * amount", "1": "-amount"},
    "refuse": {"0": -20, "1": 20},
}
INSPECTION = {
    "accept": {"0": 0, "1": "0.1 * amount"},
    "inspect": {"0": 500, "1": 500},
}
LOANS = {"approve": {"0": 0, "1": 5}, "refuse": {"0": 1, "1": 0}}


def load(folder):
    """The reference and the stream, each as a dictionary of columns."""
    tables = (pq.read_table(folder / f"{name}.parquet") for name in ("reference", "stream"))
    return [{name: table[name].to_numpy() for name in table.column_names} for table in tables]


def table(*rows):
    for index, row in enumerate(rows):
        print("| " + " | ".join(row) + " |")
        if index == 0:
            print("| --- " * len(row) + "|")
    print()


def shown(value, form=".3f"):
    return "undefined" if value is None else format(value, form)


def compare_rules(folder, settings, form):
    reference, stream = load(folder)
    costs = build(settings, ["0", "1"])
    known = Events(score=reference["score"] * 1.0, label=Coded(reference["label"], ["0", "1"]))
    [baseline] = fit_baselines(known).values()
    best = ThresholdSearch(costs).add(reference["label"], reference["score"], reference).best()
    raw, labels = two_columns(stream["score"]), stream["label"].astype(np.int64)
    rules = {
        "flag nothing": np.zeros(len(labels)),
        "flag everything": np.ones(len(labels)),
        "threshold 0.5": raw[:, 1] >= 0.5,
        f"best single threshold on the reference ({best.threshold:.3f})": raw[:, 1]
        >= best.threshold,
        "by the costs, raw scores": costs.decide(raw, stream),
        "by the costs, calibrated scores": costs.decide(baseline.calibration(raw), stream),
    }
    paid = {
        name: costs.realised(rule.astype(np.int64), labels, stream) for name, rule in rules.items()
    }
    single = list(paid.values())[3]
    rows = [["rule", "flagged", "precision", "recall", "cost per event", "against the best single"]]
    for name, rule in rules.items():
        figures = binary_metrics(Confusion(2).add(labels, rule).matrix)
        gap = paid[name] - single
        margin = 1.96 * gap.std(ddof=1) / np.sqrt(len(gap))
        against = f"{gap.mean():+{form}} ± {margin:{form}}" if gap.any() else ""
        rates = (shown(figures[key], ".2f") for key in ("precision", "recall"))
        rows.append([name, f"{rule.mean():.1%}", *rates, format(paid[name].mean(), form), against])
    table(*rows)


def compare_forecasts(folder):
    reference, stream = load(folder)
    y = stream["y_true"]
    relevance = Relevance.from_boxplot(reference["y_true"])
    points = zip(relevance.values, relevance.levels, strict=True)
    print("Control points:", ", ".join(f"{value:.2f}:{level:g}" for value, level in points), "\n")
    noise = np.random.default_rng(0).normal(0, 1.5, len(y))
    forecasts = {
        "always 0": np.zeros(len(y)),
        "the random forest": stream["y_pred"],
        "yesterday's return": np.append(reference["y_true"][-1], y[:-1]),
        "the truth plus noise (sd 1.5)": y + noise,
    }
    names = ["rmse", "sera", "mean_utility", "precision", "recall", "f_beta", "roc_auc", "pr_auc"]
    rows = [["forecast", "extremes forecast", *names]]
    for name, forecast in forecasts.items():
        figures = Extremes(UtilitySurface(relevance)).add(y, forecast).figures()
        values = (shown(figures[key], ",.0f" if key == "sera" else ".3f") for key in names)
        rows.append([name, f"{figures['forecast_events']:,}", *values])
    print(f"{figures['events']:,} of {len(y):,} days are extreme\n")
    table(*rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    data = parser.parse_args().data
    print("sales_fraud, with Elkan's benefits for card payments\n")
    compare_rules(data / "sales_fraud", CostSettings(benefits=CARD), ",.0f")
    print("sales_fraud, when an inspection costs 500 and a fraud a tenth of its amount\n")
    compare_rules(data / "sales_fraud", CostSettings(matrix=INSPECTION), ",.1f")
    print("german_credit, with its own matrix\n")
    compare_rules(data / "german_credit", CostSettings(matrix=LOANS), ".3f")
    print("sp500_returns\n")
    compare_forecasts(data / "sp500_returns")


if __name__ == "__main__":
    main()
