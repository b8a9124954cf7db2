import numpy as np
import pytest

from askance import camera
from askance.errors import InputError
from tests.support import camera as toy


def never(images):
    pytest.fail("the detector ran before the budget was refused")


def video(frames):
    """A frame every half second."""
    return [camera.Frame(n, toy.scene(n), "drive", n > 0, n / 2) for n in range(frames)]


def test_99_stills_support_one_percent_and_98_do_not():
    stills = [toy.scene(seed) for seed in range(99)]
    record = camera.calibrate(stills, toy.ToyDetector()).settings.calibration
    assert (record.observations, record.budget) == (99, 1)
    assert record.bound == pytest.approx(100 * (1 - 0.05 ** (1 / 99)))
    with pytest.raises(InputError, match=r"Add 1 more unrelated stills .* or ask for 1\.1%"):
        camera.calibrate(stills[1:], toy.ToyDetector())


def test_neighbouring_frames_are_refused_before_the_detector_runs(tmp_path):
    images = toy.drive(120)
    for source in (
        toy.write_video(tmp_path / "a.mp4", images),
        toy.write_images(tmp_path / "frames", images),
    ):
        with pytest.raises(InputError, match=r"120 frames make 3: .* 192 more seconds"):
            camera.calibrate(source, never)


def test_a_real_clip_proves_little(real_data):
    with pytest.raises(InputError, match="38 frames make 1:"):
        camera.calibrate(real_data / "clips/test_video.mp4", never)


def test_repeats_and_blank_frames_are_no_evidence():
    stills = [toy.scene(seed) for seed in range(10)] * 9 + [
        np.full((64, 96, 3), n, np.uint8) for n in range(20)
    ]
    with pytest.raises(InputError, match=r"10 frames make 10 \(100 blank or repeated"):
        camera.calibrate(stills, toy.ToyDetector())


def test_empty_roads_cannot_calibrate():
    with pytest.raises(InputError, match="finds nothing to watch"):
        camera.calibrate([toy.scene(seed, cars=0) for seed in range(20)], toy.ToyDetector(), false_alarms=10)


def test_a_budget_in_alarms_per_hour():
    monitor = camera.calibrate(video(121), toy.ToyDetector(), alarms_per_hour=60)
    record = monitor.settings.calibration
    assert (record.hours, record.bound) == pytest.approx((1 / 60, -60 * np.log(0.05)))
    with pytest.raises(InputError, match=r"needs 6\.0 minutes .* Add 5\.0 more"):
        camera.calibrate(video(121), toy.ToyDetector(), alarms_per_hour=10)


@pytest.mark.parametrize(
    "options",
    [{"false_alarms": 0}, {"false_alarms": float("nan")}, {"false_alarms": 5, "alarms_per_hour": 1},
     {"alarms_per_hour": -1}, {"recipe": "bit5"}, {"classes": ["tram"]}, {"protocol": "other"}],
)  # fmt: skip
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        camera.calibrate(video(4), toy.ToyDetector(), **{"false_alarms": 50} | options)
