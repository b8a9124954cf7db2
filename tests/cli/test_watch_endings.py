"""However `watch` ends, as a process of its own, its outputs are kept and its exit status is true."""

import functools
import itertools
import json
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from askance import camera
from tests.support import camera as toy
from tests.support import streams


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    path = tmp_path_factory.mktemp("monitor") / "monitor.json"
    camera.calibrate([toy.scene(seed) for seed in range(24)], streams.MODEL, false_alarms=5).save(path)
    return path


@pytest.fixture
def watch(monitor, tmp_path):
    """Starts `watch`, which writes seen.mp4 and seen.html in `tmp_path`."""
    started = []

    def start(source, *options, prefix=(), **popen):
        outputs = "--video", tmp_path / "seen.mp4", "--timeline", tmp_path / "seen.html"
        arguments = source, "--monitor", monitor, "--model", streams.MODEL, *outputs, *options
        command = [*prefix, sys.executable, "-m", "askance", "camera", "watch", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes | popen))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def endless():
    with streams.http_camera([streams.motion_jpeg(10_000)]) as url:
        yield url


def kept_frames(folder):
    """How many frames the video holds. It must play to its end, and the page must be whole."""
    assert (folder / "seen.html").read_text().endswith("</html>")
    return len(list(camera.open_source(folder / "seen.mp4")))


def test_an_rtsp_camera_that_stalls_drops_returns_and_stays_away(watch, tmp_path, open_page):
    verdicts = []

    def read_until(fault, count=1):
        while [verdict["fault"] for verdict in verdicts[-count:]] != [fault] * count:
            verdicts.append(json.loads(process.stdout.readline()))

    # This server refuses UDP.
    with streams.RtspCamera(tmp_path, "tcp") as rtsp:
        process = watch(rtsp.url, "--reconnect", 5)
        read_until(None, 3)
        rtsp.server.send_signal(signal.SIGSTOP)
        read_until("stalled", 2)
        rtsp.server.send_signal(signal.SIGCONT)
        read_until(None, 3)
        rtsp.kill()
        read_until("stalled")
        rtsp.picture = functools.partial(streams.stamped, scale=2)
        rtsp.start()
        read_until(None, 3)
    verdicts += map(json.loads, process.stdout)
    errors = process.stderr.read()
    assert process.wait() == 2
    faults = [fault for fault, _ in itertools.groupby(verdict["fault"] for verdict in verdicts)]
    stalls = faults.count("stalled")
    # A busy machine may add a stall of its own.
    assert faults == [None, "stalled"] * max(stalls, 3)
    assert all(verdict["sensor_fault"] and not verdict["tracks"] for verdict in verdicts[-2:])
    assert (np.diff([verdict["time_s"] for verdict in verdicts]) > 0).all()
    assert kept_frames(tmp_path) == len(verdicts)
    page = open_page(tmp_path / "seen.html")
    for words in (
        "The camera was silent for",
        f"in {stalls} stalls",
        "still stalled at the end",
        "gave no frame for",
    ):
        assert words in errors
        assert words in page.inner_text("main")
    assert page.inner_text("#events").count("stalled") == stalls
    assert "hunter2" not in errors + json.dumps(verdicts) + (tmp_path / "seen.html").read_text()


def test_a_reader_that_closes_the_pipe(watch, endless, tmp_path):
    process = watch(endless, stderr=subprocess.STDOUT)
    next(line for line in process.stdout if line.startswith("{"))
    process.stdout.close()
    assert (process.wait(), kept_frames(tmp_path) >= 1) == (0, True)


def test_a_signal_while_the_camera_is_stalled_is_no_clean_ending(watch, tmp_path):
    with streams.http_camera([streams.motion_jpeg(60)]) as url:
        process = watch(url)
        stalls = (line for line in process.stdout if json.loads(line)["fault"] == "stalled")
        next(itertools.islice(stalls, 1, None))
        process.terminate()
        errors = process.communicate()[1]
    assert (process.returncode, "still stalled when watching stopped" in errors) == (2, True)
    assert kept_frames(tmp_path) >= 3


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_the_recordings_are_kept_when_standard_output_is_full(watch, tmp_path):
    with Path("/dev/full").open("w") as full:
        process = watch(toy.write_video(tmp_path / "drive.mp4", toy.drive(5)), stdout=full)
    assert "writing standard output failed" in process.communicate()[1]
    assert (process.returncode, kept_frames(tmp_path)) == (2, 1)


def test_a_terminal_that_hangs_up(watch, endless, tmp_path):
    ours, theirs = pty.openpty()
    name = os.ttyname(theirs)

    def take_terminal():
        os.close(os.open(name, os.O_RDWR))
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    process = watch(endless, stdout=theirs, stderr=theirs, start_new_session=True, preexec_fn=take_terminal)
    os.close(theirs)
    with os.fdopen(ours) as terminal:
        next(itertools.islice((line for line in terminal if line.startswith("{")), 2, None))
    assert (process.wait(), kept_frames(tmp_path) >= 3) == (0, True)


def test_under_nohup_a_hang_up_does_not_stop_it(watch, endless, tmp_path):
    process = watch(endless, "--limit", 20, prefix=["nohup"])
    process.stdout.readline()
    process.send_signal(signal.SIGHUP)
    assert (len(process.stdout.readlines()) >= 19, process.wait()) == (True, 0)
    assert kept_frames(tmp_path) >= 20


def test_the_video_goes_on_when_the_pages_disk_is_full(watch, tmp_path):
    """Here and below, a limit on the size of files stands in for a full disk."""
    clip = toy.write_video(tmp_path / "drive.mp4", toy.drive(5))
    full = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    process = watch(clip, stderr=subprocess.STDOUT, preexec_fn=full)
    warning, *verdicts, _, error = process.stdout.readlines()
    assert (process.wait(), len(verdicts), len(list(camera.open_source(tmp_path / "seen.mp4")))) == (2, 5, 5)
    assert all(f"writing {tmp_path / 'seen.html'} failed" in line for line in (warning, error))
    assert not (tmp_path / "seen.html").exists()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs to limit a running process")
def test_monitoring_and_the_page_go_on_when_the_videos_disk_fills(watch, endless, tmp_path):
    process = watch(endless, stderr=subprocess.STDOUT)
    while (size := sum(path.stat().st_size for path in tmp_path.glob(".*/*/seen.mp4"))) < 2000:
        assert process.stdout.readline().startswith("{")
    room = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size + 100, room[1]))
    warning = next(line for line in process.stdout if not line.startswith("{"))
    assert all(process.stdout.readline().startswith("{") for _ in range(3))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, room)
    process.terminate()
    error = process.stdout.readlines()[-1]
    assert all(f"writing {tmp_path / 'seen.mp4'} failed" in line for line in (warning, error))
    assert (process.wait(), kept_frames(tmp_path) > 0) == (2, True)
