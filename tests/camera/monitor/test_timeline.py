from dataclasses import replace

import pytest

from askance import camera
from askance.camera.monitor.timeline import Timeline
from askance.monitoring.checks import CheckResult
from tests.support import camera as toy

FRAME = camera.Frame(0, toy.scene(0))


@pytest.fixture(scope="module")
def quiet():
    monitor = camera.calibrate([toy.scene(seed) for seed in range(4)], toy.ToyDetector(), false_alarms=50)
    return replace(monitor.update(FRAME.image), checks=[CheckResult("a", 0.1, 1)] * 2, suspicious=False)


def test_the_timeline_stays_small_and_keeps_every_peak_of_every_check(quiet):
    timeline = Timeline()
    loud = replace(quiet, checks=[quiet.checks[0], CheckResult("b", 9.0, 1)], alarm=True)
    for number in range(20_000):
        timeline.add(FRAME, loud if number == 12_345 else quiet)
    assert len(timeline.points) <= 4000
    peaks = [point for point in timeline.points if point[1] != [0.1, 0.1]]
    assert peaks == [(12_345 // timeline.stride * timeline.stride, [0.1, 9.0])]
    assert [(event.start, event.end, event.frames) for event in timeline.events] == [(12_345, 12_345, 1)]


def test_the_summary_leads_with_silence_and_counts_no_marker_as_a_frame(quiet):
    timeline = Timeline(live=True)
    run = [(0, None), (1, "stalled"), (1.5, "stalled"), (1.7, None), (1.8, "frozen"), (2.8, "stalled")]
    for time_s, fault in run:
        verdict = replace(quiet, fault=fault, checks=()) if fault else quiet
        timeline.add(replace(FRAME, time_s=time_s, stalled=fault == "stalled"), verdict)
    assert timeline.summary == (
        "The camera was silent for 2.5 s, in 2 stalls. 0 alarms and 3 sensor faults in 3 frames "
        "(0 suspicious, 0 dropped). Sensor faults left 1 frame unchecked. "
        "The camera was still stalled at the end."
    )
    assert [position for position, scores in timeline.points if scores] == [0, 1.7]
