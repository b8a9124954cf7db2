"""Live cameras on the loopback address: a real RTSP server (MediaMTX), and Motion JPEG over HTTP."""

import functools
import http.server
import itertools
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import cv2
import numpy as np

from tests.conftest import unavailable
from tests.support import camera as toy

MODEL = "python:tests.support.streams:detector"
_BITS = 24


def detector():
    """Finds one car in the middle of a picture of any size."""
    return lambda images: [
        ([np.tile(image.shape[1::-1], 2) * (0.4, 0.4, 0.6, 0.6)], [0.9], ["car"]) for image in images
    ]


def stamped(number, scale=1):
    """A frame of a toy drive whose bottom rows hold the time at which it was taken, as a bar code."""
    image = toy.scene(0, jitter=number + 1)
    bits = int(time.monotonic() * 100) >> np.arange(_BITS) & 1
    image[-8:] = (255 * bits).repeat(image.shape[1] // _BITS)[:, None]
    return image.repeat(scale, 0).repeat(scale, 1)


def age_s(image):
    """How long ago `stamped` made this image."""
    bits = cv2.resize(image[-4:, :, 1], (_BITS, 1), interpolation=cv2.INTER_AREA)[0] > 127
    return (int(time.monotonic() * 100) - int(bits @ 2 ** np.arange(_BITS))) % 2**_BITS / 100


def _free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RtspCamera:
    """MediaMTX, which speaks one transport and asks for a password, and a thread that feeds it H.264."""

    def __init__(self, folder, transport="tcp", picture=stamped):
        places = [None, Path(sys.prefix, "mediamtx/bin")]
        self._program = next(filter(None, (shutil.which("mediamtx", path=own) for own in places)), None)
        if self._program is None:
            unavailable("mediamtx, an RTSP server, is not on the PATH")
        port, rtp_port = _free_port(), _free_port(socket.SOCK_DGRAM) // 2 * 2
        self.url = f"rtsp://driver:hunter2@127.0.0.1:{port}/front"
        self.transport, self.picture, self._settings = transport, picture, folder / "mediamtx.yml"
        actions = [{"action": "publish"}, {"action": "read"}]
        settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspTransports": [transport],
            "rtspAddress": f"127.0.0.1:{port}",
            "rtpAddress": f"127.0.0.1:{rtp_port}",
            "rtcpAddress": f"127.0.0.1:{rtp_port + 1}",
            "authInternalUsers": [{"user": "driver", "pass": "hunter2", "permissions": actions}],
            "paths": {"front": {}},
        }
        self._settings.write_text(json.dumps(settings))

    def start(self):
        self.server = subprocess.Popen([self._program, self._settings], stdout=subprocess.PIPE, text=True)
        self._wait_for("listener opened")
        self._feeder = threading.Thread(target=self._feed, daemon=True)
        self._feeder.start()
        self._wait_for("is publishing")

    def _wait_for(self, words):
        assert any(words in line for line in self.server.stdout), f"mediamtx ended before {words!r}"

    def kill(self):
        if self.server.poll() is None:
            self.server.kill()
            self.server.communicate()
            self._feeder.join()

    def _feed(self):
        options = {"rtsp_transport": self.transport}
        with suppress(av.FFmpegError), av.open(self.url, "w", "rtsp", options) as container:
            coding = {"tune": "zerolatency", "preset": "ultrafast", "g": "5", "qp": "10"}
            stream = container.add_stream("libx264", rate=25, options=coding)
            stream.codec_context.height, stream.codec_context.width = self.picture(0).shape[:2]
            start = time.monotonic()
            for number in itertools.takewhile(lambda _: self.server.poll() is None, itertools.count()):
                time.sleep(max(start + number / 25 - time.monotonic(), 0))
                frame = av.VideoFrame.from_ndarray(self.picture(number), format="rgb24")
                frame.pts = number
                container.mux(stream.encode(frame))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


@contextmanager
def _serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def http_folder(folder):
    """Serves the files in `folder`. Yields the server's address, and the list of paths asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with _serving(functools.partial(Handler, directory=folder)) as address:
        yield address, asked


@contextmanager
def http_camera(connections, content_type="multipart/x-mixed-replace; boundary=frame"):
    """Yields a URL. Each request is answered with the next of `connections`, an iterable of bytes."""
    waiting = iter(connections)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            parts = next(waiting, None)
            self.send_response(503 if parts is None else 200)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            with suppress(OSError):
                for part in parts or ():
                    self.wfile.write(part)

        def log_message(self, *_):
            pass

    with _serving(Handler) as address:
        yield f"http://driver:hunter2@{address}/front"


def motion_jpeg(frames, interval_s=0.02):
    for number in range(frames):
        jpeg = cv2.imencode(".jpg", stamped(number)[..., ::-1])[1].tobytes()
        yield b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
        time.sleep(interval_s)
