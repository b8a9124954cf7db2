from dataclasses import dataclass

import numpy as np
import pytest

from askance.errors import InputError
from askance.monitoring import thresholds
from askance.monitoring.budgets import Budget
from askance.monitoring.checks import FaultCheck, FaultChecks, Finding
from askance.monitoring.evidence import ObservationCounter
from askance.monitoring.temporal import AlarmWindow, Rule

RULE = Rule(3, 3)


@dataclass
class Scan:
    """A frame of a sensor that is no camera."""

    points: np.ndarray
    follows: bool
    time_s: float
    name: str = "scan"


class Empty(FaultCheck):
    threshold = 0

    def __call__(self, points):
        return Finding(len(points) == 0)


def counted(count, *, video, empty=()):
    counter = ObservationCounter(lambda scan: scan.points, FaultChecks({"empty": Empty()}, np.asarray))
    list(counter.usable(Scan(np.full(int(n not in empty), n), video, n / 10) for n in range(count)))
    return counter


def test_a_fault_is_no_driving_time_and_does_not_end_a_run():
    counter = counted(11, video=True, empty=(4, 5))
    assert [(place.run, place.position) for place in counter.places] == [(0, n) for n in range(9)]
    assert (counter.hours * 3600, counter.left_out) == (pytest.approx(0.8), 2)


def test_one_check_gets_the_whole_budget():
    scores, counter = np.random.default_rng(0).random((2000, 1)), counted(2000, video=True)
    runs, _, units, _ = np.array(counter.places).T
    assert Budget(5).thresholds(scores, counter, RULE)[0] == [
        thresholds.per_frame_threshold(scores[:, 0], units, 5)
    ]
    levels = thresholds.alarm_levels(scores[:, 0], runs, RULE)
    expected = thresholds.hourly_threshold(levels, units, 200 * counter.hours)
    assert Budget(200, hourly=True).thresholds(scores, counter, RULE)[0] == [expected]


def test_three_checks_together_meet_a_budget_of_frames_and_its_bound():
    rng, counter = np.random.default_rng(0), counted(119, video=False)
    chosen = [Budget(5).thresholds(rng.random((119, 3)), counter, RULE) for _ in range(1000)]
    # Scores are uniform and independent, so the true rate is known.
    rates = np.array([100 * (1 - np.prod(own)) for own, _ in chosen])
    assert 4.5 < rates.mean() < 5.1
    assert np.mean(rates > [bound for _, bound in chosen]) < 0.06


def test_three_checks_together_meet_an_hourly_budget_though_they_fire_in_turn():
    rng, counter, alarms = np.random.default_rng(0), counted(3001, video=True), []
    for _ in range(60):
        chosen, _ = Budget(120, hourly=True).thresholds(rng.random((3001, 3)), counter, RULE)
        window = AlarmWindow(RULE)
        on = [window.update(fired) for fired in (rng.random((3001, 3)) > chosen).any(axis=1).tolist()]
        alarms.append(np.sum(np.diff(np.array(on, int)) == 1))
    assert 60 < np.mean(alarms) / counter.hours <= 120
    with pytest.raises(InputError, match=r"over 3 checks needs 6\.0 minutes"):
        Budget(30, hourly=True).thresholds(rng.random((3001, 3)), counter, RULE)
