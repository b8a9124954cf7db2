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
    with pytest.raises(InputError, match=r"10 frames make 10 \(100 blank, frozen or repeated"):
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


def as_video(images):
    return [camera.Frame(n, image, "drive", n > 0, n / 2) for n, image in enumerate(images)]


def test_a_frozen_picture_under_codec_noise_is_no_driving_time():
    rng = np.random.default_rng(0)
    frozen = [toy.scene(0) + rng.integers(0, 2, (64, 96, 3), np.uint8) for _ in range(130)]
    with pytest.raises(InputError, match=r"this is 0\.0 \(126 blank, frozen"):
        camera.calibrate(as_video(frozen), toy.ToyDetector(), alarms_per_hour=60)


def test_an_hourly_budget_holds_on_video_that_shows_each_frame_three_times():
    frames = as_video([toy.scene(n // 3) for n in range(123)])
    monitor = camera.calibrate(frames, toy.ToyDetector(), alarms_per_hour=60, recipe="jpeg60+soft")
    record = monitor.settings.calibration
    assert (record.frames, record.hours) == (41, pytest.approx(1 / 60))
    assert not any(verdict.alarm for _, verdict in monitor.watch(frames))


def test_a_video_given_twice_counts_once():
    twice = camera.calibrate(video(40) * 2, toy.ToyDetector(), false_alarms=10).settings.calibration
    assert (twice.frames, twice.observations) == (40, 10)


def test_a_monitor_that_can_never_fire_says_so():
    monitor = camera.calibrate(video(40), toy.ToyDetector(), false_alarms=10, recipe="rescale0.1+map")
    assert "never raise an alarm" in monitor.settings.calibration.notes[0]
