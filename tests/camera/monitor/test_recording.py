import resource
from contextlib import contextmanager

import numpy as np
import pytest

from askance import camera
from askance.camera.monitor.recording import VideoRecording
from tests.support import camera as toy


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_wherever_the_disk_fills_what_is_kept_plays_to_its_end(tmp_path, monkeypatch, suffix):
    monitor = camera.calibrate([toy.scene(seed) for seed in range(4)], toy.ToyDetector(), false_alarms=50)
    verdict, images = monitor.update(toy.scene(0)), [toy.scene(seed) for seed in range(40)]
    uneven_s = np.cumsum([0] + [0.1] * 36 + [2.7, 0.04, 0.04])
    monkeypatch.setattr(VideoRecording, "reserved_bytes", 1)

    def record(name, limit):
        path, warnings = tmp_path / f"{name}{suffix}", []
        with files_limited_to(limit), VideoRecording(path, [], warnings.append) as recording:
            for number, image in enumerate(images):
                recording.add(camera.Frame(number, image, time_s=uneven_s[number]), verdict)
        times = [frame.time_s for frame in camera.open_source(path)] if path.exists() else []
        return path, times, warnings

    path, times, warnings = record("whole", 10**7)
    assert (times, warnings) == (pytest.approx(uneven_s), [])
    size, kept = path.stat().st_size, []
    for limit in (300, size // 2, size * 3 // 4, size - 500, size - 1):
        path, times, [warning] = record(limit, limit)
        assert str(path) in warning
        kept.append(len(times))
    assert kept == sorted(kept)
    assert kept[0] == 0 < kept[1] < 30 <= kept[-1]
