import numpy as np
import pytest

from askance.errors import InputError
from askance.monitoring import thresholds
from askance.monitoring.temporal import Rule


@pytest.mark.parametrize(
    ("count", "percent", "above"), [(99, 1, 0), (198, 1, 0), (199, 1, 1), (100, 5, 4), (19, 5, 0)]
)
def test_for_stills_the_threshold_is_the_conformal_order_statistic(count, percent, above):
    distances = np.random.default_rng(0).random(count)
    assert (distances > thresholds.per_frame_threshold(distances, np.arange(count), percent)).sum() == above


def test_the_rate_meets_the_budget_on_average_and_its_bound_95_times_in_100():
    # For uniform distances, a threshold's true false-positive rate is one minus it.
    units, rates, held = np.arange(100), [], []
    for distances in np.random.default_rng(0).random((1500, 100)):
        threshold = thresholds.per_frame_threshold(distances, units, 5)
        rates.append(100 * (1 - threshold))
        held.append(rates[-1] <= thresholds.per_frame_bound(distances, units, threshold))
    assert 4.7 < np.mean(rates) < 5.15
    assert 0.93 < np.mean(held) < 0.97


def test_many_copies_of_a_frame_weigh_as_one():
    distances = np.random.default_rng(0).random(40)
    repeats = np.where(distances < 0.5, 50, 1)
    alone = thresholds.per_frame_threshold(distances, np.arange(40), 10)
    assert (
        thresholds.per_frame_threshold(distances.repeat(repeats), np.arange(40).repeat(repeats), 10) == alone
    )


@pytest.mark.parametrize("allowed", [1, 2, 5.5, 20])
def test_the_hourly_threshold_is_the_lowest_that_keeps_to_the_budget(allowed):
    runs, units = np.arange(600) // 300, np.arange(600) // 50
    levels = thresholds.alarm_levels(np.random.default_rng(1).random(600), runs, Rule(2, 3))
    threshold = thresholds.hourly_threshold(levels, units, allowed)
    assert all(
        thresholds.count_alarms(levels, units, level) + 1 <= allowed for level in levels[levels >= threshold]
    )
    assert thresholds.count_alarms(levels, units, levels[levels < threshold].max()) + 1 > allowed


def test_no_alarm_in_an_hour_bounds_the_rate_at_three():
    assert thresholds.alarms_bound(0) == pytest.approx(-np.log(0.05))


def test_the_rules():
    distances = np.array([0, 0, 1, 0, 1, 1, 1, 0, 0, 0.0])
    assert np.flatnonzero(Rule.parse("3").levels(distances) > 0.5).tolist() == [6]
    assert np.flatnonzero(Rule.parse("2of3").levels(distances) > 0.5).tolist() == [4, 5, 6, 7]
    for text in ("4of3", "0", "often", "1of99999"):
        with pytest.raises(InputError):
            Rule.parse(text)
