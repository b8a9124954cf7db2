import itertools
import json
import signal
import time

import numpy as np
import pytest

from askance import camera
from askance.camera.sources import Frame, live, video
from askance.errors import InputError
from tests.support import camera as toy
from tests.support import streams


@pytest.fixture
def hurried(monkeypatch):
    """Every wait of a live source, five times shorter."""
    for name in ("_STALL_S", "_MARKER_INTERVAL_S", "_RETRY_INTERVAL_S", "_BACKLOG_WINDOW_S"):
        monkeypatch.setattr(live, name, getattr(live, name) / 5)
    monkeypatch.setattr(video, "_SHORT_TIMEOUT_S", video._SHORT_TIMEOUT_S / 5)


def until_lost(frames):
    seen = []
    with pytest.raises(InputError, match="gave no frame for") as error:
        seen.extend(frames)
    assert "hunter2" not in str(error.value)
    return seen, str(error.value)


def stalls(frames):
    """Whether each stretch of `frames` is a stall."""
    return [stalled for stalled, _ in itertools.groupby(frame.stalled for frame in frames)]


def paced(count, interval_s):
    for number in range(count):
        yield Frame(number, streams.stamped(number), "", number > 0, number * interval_s)
        time.sleep(interval_s)


def refused():
    raise InputError("cam gives no answer")


def test_a_slow_detector_drops_frames_and_is_no_stall(hurried):
    frames, seen = live.read_live("cam", paced(1000, 0.01), refused, 0.1), []
    for frame in itertools.islice(frames, 3):
        seen.append(frame)
        time.sleep(0.3)
    assert stalls(seen) == [False]
    assert [frame.dropped for frame in seen] == [frame.id - taken for taken, frame in enumerate(seen)]
    assert seen[-1].dropped > 10


def test_a_frame_that_aged_while_the_detector_was_busy_is_not_judged(hurried):
    frames = live.read_live("cam", paced(15, 0.01), refused, 0.1)
    assert not next(frames).stalled
    time.sleep(0.6)
    seen, error = until_lost(frames)
    assert (stalls(seen), "no answer" in error) == ([True], True)


def test_a_slow_camera_has_every_frame_judged_and_stalls_between_them(hurried):
    seen, _ = until_lost(live.read_live("cam", paced(3, 0.35), refused, 0.5))
    assert stalls(seen) == [False, True] * 3
    pictures = [(frame.id, frame.follows) for frame in seen if not frame.stalled]
    assert pictures == [(0, False), (1, True), (2, True)]


def test_a_backlog_that_takes_long_to_decode_is_dropped(hurried):
    def connection():
        for number in range(60):
            yield Frame(number, toy.scene(0), "", number > 0, number / 25)
            time.sleep(0.002)

    assert next(live.read_live("cam", connection(), refused, 1)).id == 59


def test_a_fault_of_ours_in_the_reading_thread_is_not_taken_for_silence():
    with pytest.raises(ZeroDivisionError):
        list(live.read_live("cam", (1 / 0 for _ in "a"), refused, 5))


def test_a_connection_that_hangs_is_replaced_and_the_end_of_a_stream_is_an_error(hurried):
    def hanging():
        yield from streams.motion_jpeg(10)
        time.sleep(30)

    with streams.http_camera([hanging(), streams.motion_jpeg(10)]) as url:
        seen, error = until_lost(camera.open_source(url, reconnect_s=1.2).with_stalls())
    assert stalls(seen) == [False, True, False, True]
    assert [frame.follows for frame in seen if not frame.stalled].count(False) == 2
    assert (np.diff([frame.time_s for frame in seen]) > 0).all()
    assert "127.0.0.1" in error


@pytest.mark.parametrize(
    ("name", "options"), [("live.ts", {}), ("live.mp4", {"movflags": "frag_keyframe+empty_moov"})]
)
def test_a_stream_without_a_size_is_live_even_if_its_fragments_have_a_duration(
    hurried, tmp_path, name, options
):
    clip = toy.write_video(tmp_path / name, toy.drive(12), codec="libx264", options=options)
    with streams.http_camera([[clip.read_bytes()]], "application/octet-stream") as url:
        until_lost(camera.open_source(url, reconnect_s=0))


def test_a_playlist_is_not_replayed_after_a_reconnection(hurried, tmp_path):
    playlist = tmp_path / "live.m3u8"
    toy.write_video(tmp_path / "live0.ts", toy.drive(150), codec="libx264")
    playlist.write_text(
        text := "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:0.1,\nlive0.ts\n"
    )
    with streams.http_folder(tmp_path) as (address, asked):
        frames = camera.open_source(f"http://{address}/live.m3u8", reconnect_s=5).with_stalls()
        seen = [next(frames)]
        fetched = asked.count("/live0.ts")
        playlist.unlink()
        seen += itertools.islice(frames, 3)
        playlist.write_text(text)
        seen += itertools.islice(frames, 6)
        playlist.unlink()
        frames.close()
    assert asked.count("/live0.ts") > fetched
    assert stalls(seen) == [False, True]


def test_a_local_camera_gives_rgb_and_is_opened_again_after_it_is_unplugged(hurried, monkeypatch):
    plugged = iter([True, False, False, False, True])

    class Capture:
        def __init__(self, device):
            self.left, self.opened = [toy.scene(device)[..., ::-1].copy()], next(plugged, False)

        def isOpened(self):
            return self.opened

        def read(self):
            return (True, self.left.pop()) if self.left else (False, None)

        def release(self):
            pass

    monkeypatch.setattr("cv2.VideoCapture", Capture)
    seen, error = until_lost(camera.open_source("3", reconnect_s=0.6).with_stalls())
    assert stalls(seen) == [False, True, False, True]
    assert np.array_equal(seen[0].image, toy.scene(3))
    assert "(it cannot be opened" in error


def test_detect_waits_through_a_stall_and_exits_2_when_the_stream_stays_away(hurried, run_cli):
    connections = [streams.motion_jpeg(10), None, None, None, streams.motion_jpeg(10)]
    with streams.http_camera(connections) as url:
        result = run_cli("camera", "detect", url, "--model", toy.MODEL, "--reconnect", 0.8)
    assert (result.status, result.err.count("is silent; waiting for it")) == (2, 2)
    assert {tuple(json.loads(line)["labels"]) for line in result.out.splitlines()} == {("car",)}


def test_the_backlog_of_an_rtsp_server_that_was_paused_is_not_judged(tmp_path):
    with streams.RtspCamera(tmp_path) as rtsp:
        frames = camera.open_source(rtsp.url).with_stalls()
        next(frames)
        rtsp.server.send_signal(signal.SIGSTOP)
        next(frame for frame in frames if frame.stalled)
        assert next(frames).stalled
        rtsp.server.send_signal(signal.SIGCONT)
        resumed = time.monotonic()
        first = next(frame for frame in frames if not frame.stalled)
        # The backlog begins 1.5 s before the server resumed.
        assert time.monotonic() - streams.age_s(first.image) > resumed - 0.5


def test_an_rtsp_server_that_has_only_udp_is_read_too(tmp_path):
    with streams.RtspCamera(tmp_path, "udp") as rtsp:
        assert [frame.image.shape for frame in camera.open_source(rtsp.url).first(2)] == [(64, 96, 3)] * 2
