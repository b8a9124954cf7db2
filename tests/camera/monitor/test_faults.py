from itertools import islice

import cv2
import numpy as np
import pytest

from askance import camera
from askance.camera.monitor.faults import fault_checks
from tests.support import camera as toy
from tests.support.monitors import calibrate, watch

BLACK = np.zeros_like(toy.scene(0))


@pytest.fixture
def watched(run_cli, tmp_path):
    """The lines that `watch` prints for a video of these images."""
    calibrate(run_cli, tmp_path)

    def lines(images, *times_s, **encoding):
        clip = toy.write_video(tmp_path / "clip.mp4", images, *times_s, **encoding)
        return watch(run_cli, clip, tmp_path / "monitor.json").lines

    return lines


def with_clock(images, below=0):
    size = len(images[0]) / 250
    corner, white = (2, round((40 + below) * size)), (255, 255, 255)
    return [
        cv2.putText(image.copy(), f"12:00:{n:02d}", corner, 0, size, white) for n, image in enumerate(images)
    ]


def noisy(image, sigma, count):
    noise = np.random.default_rng(0).standard_normal((count, *image.shape), np.float32)
    return list((image + sigma * noise).round().clip(0, 255).astype(np.uint8))


def faults_in(images):
    checks = fault_checks()
    return [checks(image)[0] for image in images]


@pytest.mark.parametrize("codec", ["libx264rgb", "libx264"])
def test_a_clock_hides_neither_a_frozen_nor_a_blank_picture(watched, codec):
    images = [*map(toy.scene, range(3)), *[toy.scene(3)] * 17, *[BLACK] * 5, toy.scene(4)]
    faults = [line["fault"] for line in watched(with_clock(images), codec=codec)]
    assert faults[:7] == [None] * 7
    assert faults[12:] == ["frozen"] * 8 + ["blank"] * 5 + [None]


@pytest.mark.parametrize("codec", ["libx264rgb", "libx264"])
def test_a_covered_lens_is_a_fault(watched, codec):
    glow = np.linspace(8, 20, BLACK.shape[1])[:, None] + BLACK
    lines = watched(with_clock(noisy(glow, 4, 6)), codec=codec)
    assert [(line["sensor_fault"], line["alarm"], line["checks"]) for line in lines] == [
        (True, False, [])
    ] * 6
    [result] = lines[0]["fault_checks"]
    assert (result["name"], result["score"] > result["threshold"]) == ("blank", True)


def test_faults_are_no_evidence_for_calibration(run_cli, tmp_path):
    images = with_clock([*noisy(BLACK + 10, 4, 30), *[toy.scene(0)] * 30])
    clip = toy.write_video(tmp_path / "clip.mp4", images, list(range(60)))
    options = "--model", toy.MODEL, "--false-alarms", 10, "--out", tmp_path / "monitor.json"
    result = run_cli("camera", "calibrate", clip, *options)
    assert (result.status, "these 4 frames make 2 (56 blank" in " ".join(result.err.split())) == (2, True)


def test_attacked_frames_with_every_third_one_black_raise_the_alarm(watched):
    images = [BLACK if n % 3 == 2 else toy.hidden(image) for n, image in enumerate(toy.drive(8, seed=200))]
    assert [n for n, line in enumerate(watched(images)) if line["alarm"]] == [3, 4, 6, 7]


@pytest.mark.parametrize("fps", [1, 10])
def test_tracks_coast_for_two_seconds_at_any_frame_rate(watched, fps):
    images = [*toy.drive(3, seed=200), *[BLACK] * 30]
    lines = watched(images, [n / fps for n in range(len(images))])
    assert sum(bool(line["tracks"]) for line in lines[3:]) == 2 * fps


def test_tracks_coast_for_five_frames_that_have_no_times():
    monitor = camera.calibrate([toy.scene(0)], toy.ToyDetector(), checks=["noise"], false_alarms=50)
    verdicts = [verdict for _, verdict in monitor.watch([toy.scene(0), *[BLACK] * 9])]
    assert [len(verdict.tracks) for verdict in verdicts] == [2] * 6 + [0] * 4


def test_time_passes_in_a_stall_and_on_repeated_frames_and_the_window_stays(monkeypatch):
    calibrated = camera.calibrate([toy.scene(0)], toy.MODEL, false_alarms=50)
    check = calibrated.settings.checks[0].model_copy(update={"threshold": 0.2})
    monitor = camera.Monitor(calibrated.settings.model_copy(update={"checks": [check]}), calibrated.detector)
    first, *others = toy.drive(4, seed=200)
    attacked = list(map(toy.hidden, others))
    verdicts = [monitor.update(first, 0), monitor.update(attacked[0], 1), monitor.stalled(1.5)]
    verdicts += [
        monitor.update(attacked[1], 1.9),
        monitor.update(attacked[1], 2.5),
        monitor.update(attacked[2], 3),
    ]
    assert [(len(verdict.tracks), verdict.fault, verdict.alarm) for verdict in verdicts[2:]] == [
        (2, "stalled", False), (2, None, False), (0, None, False), (0, None, True),
    ]  # fmt: skip
    # Without a time, a live caller's clock is used.
    monitor.reset()
    for now, image, tracks in ((50, first, 2), (51, BLACK, 2), (53, BLACK, 0)):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        assert len(monitor.update(image).tracks) == tracks


def test_real_nights_fog_darkness_and_a_standing_car_are_no_faults(real_data):
    stills = (frame.image for frame in camera.open_source(real_data / "bdd100k", labels=False).first(30))
    nights = sorted(stills, key=lambda image: image[::16].mean())[:4]
    assert max(map(np.mean, nights)) < 55
    drive = [frame.image for frame in camera.open_source(real_data / "clips/solidWhiteRight.mp4").first(8)]
    for gain, haze in ((1, 0), (0.11, 0), (0.04, 0), (0.15, 170)):
        assert not any(faults_in(cv2.convertScaleAbs(image, None, gain, haze) for image in nights + drive))
    assert not any(faults_in(drive + noisy(drive[-1], 1, 8)))


def test_a_real_drive_that_freezes_under_a_clock_stays_frozen_through_key_frames(real_data, tmp_path):
    frames = islice(camera.open_source(real_data / "clips/solidWhiteRight.mp4"), 6)
    images = [cv2.resize(frame.image, (480, 270)) for frame in frames]
    # Joined files, each of which starts with a key frame.
    parts = [with_clock(images + images[-1:] * 14), with_clock(images[-1:] * 10)]
    clips = [toy.write_video(tmp_path / f"{n}.mp4", part, codec="libx264") for n, part in enumerate(parts)]
    faults = faults_in(frame.image for frame in camera.as_source(clips))
    assert (faults[:9], faults[14:]) == ([None] * 9, ["frozen"] * 16)


@pytest.mark.parametrize("codec", ["libx264rgb", "libx264"])
def test_a_clock_in_the_middle_hides_no_freeze_and_a_pedestrian_makes_none(real_data, tmp_path, codec):
    frames = islice(camera.open_source(real_data / "clips/solidWhiteRight.mp4"), 0, 12, 2)
    drive = [cv2.resize(frame.image, (480, 270)) for frame in frames]
    crossing = [cv2.rectangle(drive[0].copy(), (n, 130), (n + 6, 150), (0, 0, 0), -1) for n in range(99, 115)]
    for images, faults in (
        (with_clock(drive + drive[-1:] * 10, below=100), [None] * 9 + ["frozen"] * 7),
        # A cut to a still scene is no sudden stop.
        ([drive[-1], *crossing], [None] * 17),
    ):
        clip = toy.write_video(tmp_path / "clip.mp4", images, codec=codec)
        assert faults_in(frame.image for frame in camera.open_source(clip)) == faults


def test_text_or_hot_pixels_anywhere_hide_no_dead_camera(watched):
    big = cv2.resize(toy.scene(0), (640, 360))
    covered = noisy(np.full_like(big, 12), 3, 12)
    hot = np.random.default_rng(0).random(big.shape[:2]) < 1e-4
    assert faults_in(with_clock(covered, below=100)) == ["blank"] * 12
    assert faults_in(np.where(hot[..., None], 255, image) for image in covered) == ["blank"] * 12
    assert faults_in(with_clock([big] * 12, below=100))[4:] == ["frozen"] * 8
    assert all(line["sensor_fault"] for line in watched(with_clock([BLACK] * 8, below=100))[4:])


@pytest.mark.parametrize("corner", [(10, 10), (540, 300)])
def test_a_solid_logo_hides_no_covered_lens(corner):
    covered = noisy(np.full((360, 640, 3), 12, np.uint8), 3, 8)
    images = [cv2.rectangle(image, (*corner, 90, 50), (230, 60, 60), -1) for image in covered]
    assert faults_in(images)[1:] == ["blank"] * 7


@pytest.mark.parametrize("top", [10, 170, 300])
@pytest.mark.parametrize(("width", "height", "speed"), [(80, 50, 8), (24, 20, 2)])
def test_an_object_that_moves_over_a_still_background_is_no_fault(top, width, height, speed):
    for background in (np.full((360, 640, 3), 110, np.uint8), cv2.resize(toy.scene(0), (640, 360))):
        lefts = range(50, 50 + 20 * speed, speed)
        images = [cv2.rectangle(background.copy(), (x, top, width, height), (255,) * 3, -1) for x in lefts]
        assert not any(faults_in(images))
