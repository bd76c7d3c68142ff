"""Against Ribeiro's uba and Moniz and Ribeiro's IRon, whose output is in the JSON file."""

import json
from pathlib import Path

import numpy as np
import pytest

from priorwatch.errors import InputError
from priorwatch.metrics import Extremes, Relevance, UtilitySurface

REFERENCE = json.loads(Path(__file__).with_name("regression_reference.json").read_text())
Y, FORECAST = np.array(REFERENCE["y"]), np.array(REFERENCE["y_hat"])
# Here uba's areas fall short of those under the exact hull, by up to 0.013 and 0.028.
SMALLER_HULL = {("boxplot_both", 0.8), ("boxplot_both", 1), ("boxplot_low", 0.8)}

every_case = pytest.mark.parametrize("name", REFERENCE["cases"])


def close(values):
    return pytest.approx(values, rel=1e-9, abs=1e-9)


def surface_of(name, p=0.5):
    how = REFERENCE["cases"][name]["relevance"]
    if how["method"] == "boxplot":
        relevance = Relevance.from_boxplot(Y, how["tails"], how["coef"])
    else:
        relevance = Relevance(how["points"])
    tolerance = REFERENCE["fallback_tolerance"] if name == "boxplot_low" else None
    return UtilitySurface(relevance, p, tolerance)


@every_case
def test_relevance_matches(name):
    case, relevance = REFERENCE["cases"][name], surface_of(name).relevance
    assert relevance.values == close([point[0] for point in case["control_points"]])
    assert relevance(Y) == close(case["phi_y"])
    assert relevance(FORECAST) == close(case["phi_y_hat"])


@every_case
def test_utility_and_its_metrics_match(name):
    for result in REFERENCE["cases"][name]["utility_results"]:
        surface = surface_of(name, result["p"])
        assert surface(Y, FORECAST) == close(result["utility"])
        for row in result["by_threshold"]:
            extremes = Extremes(surface, row["threshold"]).add(Y, FORECAST)
            figures = extremes.figures()
            assert figures["mean_utility"] == close(result["mean_utility"])
            assert figures["normalised_mean_utility"] == close(result["normalized_mean_utility"])
            assert figures["recall"] == close(row["recall"])
            if figures["forecast_events"]:
                found = figures["precision"], figures["f_beta"], extremes.figures(2)["f_beta"]
                assert found == close((row["precision"], row["f1"], row["f2"]))
            else:
                assert (figures["precision"], row["precision"]) == (None, 0.00001)
            if (name, row["threshold"]) in SMALLER_HULL:
                assert 0 < figures["roc_auc"] - row["auc_roc_phi"] < 0.014
                assert 0 < figures["pr_auc"] - row["auc_pr_phi"] < 0.029
            else:
                assert figures["roc_auc"] == close(row["auc_roc_phi"])
                assert figures["pr_auc"] == pytest.approx(row["auc_pr_phi"], abs=1e-4)


@every_case
def test_sera_matches_and_each_area_is_under_its_curve(name):
    case, extremes = REFERENCE["cases"][name], Extremes(surface_of(name)).add(Y, FORECAST)
    figures, curves = extremes.figures(), extremes.curves()
    assert figures["sera"] == pytest.approx(case["sera_step_0_001"], rel=0.002)
    for point in case["ser"]:
        assert np.interp(point["threshold"], *curves["ser"]) == close(point["value"])
    for curve, area in (("roc", "roc_auc"), ("precision_recall", "pr_auc")):
        assert np.trapezoid(*curves[curve][::-1]) == pytest.approx(figures[area], abs=2e-3)


def test_the_low_tail_is_the_mirror_image_of_the_high_one():
    low, high = Relevance.from_boxplot(Y, "low"), Relevance.from_boxplot(-Y, "high")
    assert UtilitySurface(low)(Y, FORECAST) == close(UtilitySurface(high)(-Y, -FORECAST))


def test_workers_merge_to_the_figures_of_the_whole():
    surface = surface_of("boxplot_both")
    odd, even = (Extremes(surface).add(Y[i::2], FORECAST[i::2]) for i in (0, 1))
    assert odd.merge(even).figures() == close(Extremes(surface).add(Y, FORECAST).figures())


def test_an_uneven_peak_does_not_overshoot_and_is_met_exactly():
    relevance = Relevance([(10, 0), (0, 0), (1, 0.9)])
    assert relevance(np.linspace(-1, 11, 1201)).max() == relevance(1) == 0.9


def test_without_outliers_nothing_is_extreme():
    y = np.arange(20.0)
    figures = Extremes(UtilitySurface(Relevance.from_boxplot(y))).add(y, y + 1).figures()
    assert (figures["sera"], figures["rmse"], figures["total_utility"]) == (0, 1, 0)
    assert set(figures.reasons) == {"precision", "recall", "f_beta", "roc_auc", "pr_auc"}


@pytest.mark.parametrize(
    "call",
    [
        lambda: Relevance.from_boxplot([0] * 20 + [5]),
        lambda: Relevance.from_boxplot([]),
        lambda: Relevance([(1, 0), (1, 1)]),
        lambda: Relevance([(0, 0), (1, 2)]),
        lambda: Relevance([(0, 0)]),
        lambda: UtilitySurface(Relevance([(0, 1), (1, 1)])),
        lambda: Extremes(surface_of("boxplot_both")).add([1, np.nan], [1, 1]),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(InputError):
        call()
