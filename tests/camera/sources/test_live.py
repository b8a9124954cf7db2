import itertools
import json
import signal
import threading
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


def stalls(frames):
    """Whether each stretch of `frames` is a stall."""
    return [stalled for stalled, _ in itertools.groupby(frame.stalled for frame in frames)]


def until_reconnected(frames):
    """The frames up to the first of the second connection."""
    seen = [next(frames)]
    while len(seen) == 1 or seen[-1].stalled or seen[-1].follows:
        seen.append(next(frames))
    return seen


def paced(count, interval_s):
    for number in range(count):
        yield Frame(number, streams.stamped(number), "", number > 0, number * interval_s)
        time.sleep(interval_s)


def refused():
    raise InputError("cam gives no answer")


def test_a_slow_detector_drops_frames_and_is_no_stall():
    frames = live.read_live("cam", paced(1000, 0.01), refused, 0)
    first = next(frames)
    time.sleep(1.1)
    second = next(frames)
    assert not second.stalled
    assert second.dropped - first.dropped == second.id - first.id - 1 > 10


def test_a_frame_that_aged_while_the_detector_was_busy_is_not_judged(hurried):
    busy, sent = threading.Event(), threading.Event()

    def connection():
        yield from itertools.takewhile(lambda _: not busy.is_set(), paced(1000, 0.01))
        yield Frame(0, toy.scene(0), "", follows=True)
        sent.set()

    frames = live.read_live("cam", connection(), refused, 5)
    next(frames)
    busy.set()
    sent.wait()
    time.sleep(0.25)
    assert next(frames).stalled


def test_a_slow_camera_has_every_frame_judged_and_stalls_between_them():
    seen = list(itertools.islice(live.read_live("cam", paced(2, 1.4), refused, 5), 4))
    assert stalls(seen)[:3] == [False, True, False]
    assert [(frame.id, frame.follows) for frame in seen if not frame.stalled] == [(0, False), (1, True)]


def test_a_backlog_that_takes_long_to_decode_is_dropped():
    def connection():
        for number in range(60):
            yield Frame(number, toy.scene(0), "", number > 0, number / 5)
            time.sleep(0.006)

    assert next(live.read_live("cam", connection(), refused, 5)).id == 59


def test_a_fault_of_ours_in_the_reading_thread_is_not_taken_for_silence():
    with pytest.raises(ZeroDivisionError):
        list(live.read_live("cam", (1 / 0 for _ in "a"), refused, 5))


def test_a_connection_that_hangs_is_replaced(hurried):
    def hanging():
        yield from streams.motion_jpeg(15)
        time.sleep(60)

    with streams.http_camera([hanging(), streams.motion_jpeg(1000)]) as url:
        seen = until_reconnected(camera.open_source(url, reconnect_s=10).with_stalls())
    assert seen[-2].stalled
    assert seen[-1].id > seen[0].id
    assert (np.diff([frame.time_s for frame in seen]) > 0).all()


@pytest.mark.parametrize(
    ("name", "options"), [("live.ts", {}), ("live.mp4", {"movflags": "frag_keyframe+empty_moov"})]
)
def test_a_stream_without_a_size_is_live_even_if_its_fragments_have_a_duration(
    hurried, tmp_path, name, options
):
    clip = toy.write_video(tmp_path / name, toy.drive(12), codec="libx264", options=options)
    with streams.http_camera([[clip.read_bytes()]], "application/octet-stream") as url:
        frames = camera.open_source(url, reconnect_s=0)
        with pytest.raises(InputError, match="gave no frame for"):
            list(frames)


def test_a_playlist_is_not_replayed_after_a_reconnection(hurried, tmp_path):
    playlist = tmp_path / "live.m3u8"
    toy.write_video(tmp_path / "live0.ts", toy.drive(150), codec="libx264")
    playlist.write_text(
        text := "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:0.1,\nlive0.ts\n"
    )
    with streams.http_folder(tmp_path) as (address, asked):
        frames = camera.open_source(f"http://{address}/live.m3u8", reconnect_s=10).with_stalls()
        seen = [next(frames)]
        fetched = asked.count("/live0.ts")
        playlist.unlink()
        reloads = asked.count("/live.m3u8")
        while asked.count("/live.m3u8") < reloads + 3:
            seen.append(next(frames))
        playlist.write_text(text)
        while asked.count("/live0.ts") == fetched:
            seen.append(next(frames))
        seen += itertools.islice(frames, 4)
        playlist.unlink()
        frames.close()
    assert stalls(seen) == [False, True]


def test_a_local_camera_gives_rgb_and_is_opened_again_after_it_is_unplugged(hurried, monkeypatch):
    plugged = iter([True, False, False, False, False, True])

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
    seen = until_reconnected(camera.open_source("3").with_stalls())
    assert stalls(seen) == [False, True, False]
    assert np.array_equal(seen[-1].image, toy.scene(3))
    with pytest.raises(InputError, match="camera 3 cannot be opened"):
        list(camera.open_source("3"))


def test_detect_notes_a_stall_and_exits_2_when_the_stream_stays_away(hurried, run_cli):
    with streams.http_camera([streams.motion_jpeg(25)]) as url:
        result = run_cli("camera", "detect", url, "--model", toy.MODEL, "--reconnect", 1)
    assert (result.status, "is silent; waiting for it" in result.err) == (2, True)
    assert {tuple(json.loads(line)["labels"]) for line in result.out.splitlines()} == {("car",)}
    assert "(it cannot be opened" in result.err
    assert "hunter2" not in result.err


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
