"""Live sources: gives the newest frame, reports silence, and reconnects."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count

import cv2
import numpy as np

from askance.camera.sources.frames import Frame
from askance.errors import InputError

#: A source is stalled after this long without a fresh frame, and a frame is stale at this age.
_STALL_S = 1.0
_MARKER_INTERVAL_S = _RETRY_INTERVAL_S = 0.5
_BACKLOG_WINDOW_S, _MAX_BACKLOG_WAIT_S = 0.2, 3.0

#: Opens a source again and gives its frames. Raises `InputError` if it cannot, or when it breaks off.
Reconnect = Callable[[], Iterable[Frame]]


def read_camera(device: int | str, reconnect_s: float) -> Iterator[Frame]:
    """A local camera's frames and stall markers."""
    name = f"camera {device}"

    def connect() -> Iterator[Frame]:
        camera = cv2.VideoCapture(device)
        if not camera.isOpened():
            raise InputError(f"{name} cannot be opened; is it connected, and not in use?")
        return frames(camera)

    def frames(camera: cv2.VideoCapture) -> Iterator[Frame]:
        try:
            for number in count():
                grabbed, image = camera.read()
                if not grabbed:
                    raise InputError(f"{name} stopped giving frames")
                yield Frame(number, cv2.cvtColor(image, cv2.COLOR_BGR2RGB), name, number > 0)
        finally:
            camera.release()

    return read_live(name, connect(), connect, reconnect_s)


def read_live(
    name: str, connection: Iterable[Frame], reconnect: Reconnect, reconnect_s: float
) -> Iterator[Frame]:
    """The newest frame whenever one is asked for, or a stall marker if none comes in time.

    Frames are numbered and timed by their arrival, so both keep rising across connections. This never ends
    normally: after `reconnect_s` without a frame it raises `InputError`.
    """
    receiver = _Receiver(connection, reconnect)
    receiver.start()
    last: Frame | None = None
    start = time_s = 0.0
    taken, stalled, waiting_since = 0, False, time.monotonic()
    try:
        while True:
            # Only time spent waiting here counts as silence, so a slow detector cannot cause a stall.
            if received := receiver.take(_MARKER_INTERVAL_S if stalled else _STALL_S):
                frame, number, arrived_at = received
                start = arrived_at if last is None else start
                # A frame that was held back may have arrived before the marker that precedes it.
                time_s = 0.0 if last is None else round(max(arrived_at - start, time_s + 1e-6), 6)
                last = replace(frame, id=number, time_s=time_s, dropped=number - taken)
                yield last
                taken, stalled, waiting_since = taken + 1, False, time.monotonic()
                continue
            stalled, now = True, time.monotonic()
            if last is not None:
                time_s = round(now - start, 6)
                yield replace(last, image=np.zeros_like(last.image), time_s=time_s, stalled=True)
            if now - waiting_since >= reconnect_s:
                cause = f" (it{str(receiver.last_error).removeprefix(name)})" if receiver.last_error else ""
                raise InputError(
                    f"{name} gave no frame for {now - waiting_since:.0f} s{cause}; "
                    "to wait longer, raise --reconnect (reconnect_s in Python)"
                )
    finally:
        receiver.stopping.set()
        # A thread that is still inside a decoder when Python exits can crash it.
        receiver.join(timeout=2)


class _Receiver(threading.Thread):
    """Reads one connection after another, and keeps only the newest frame.

    After connecting or after a pause, the network and the decoder first deliver a backlog of old frames,
    faster than real time. Frames are held back until that burst is over.
    """

    def __init__(self, connection: Iterable[Frame], reconnect: Reconnect) -> None:
        super().__init__(name="askance-frames", daemon=True)
        self.stopping = threading.Event()
        #: Why the latest connection, or attempt at one, failed. It begins with the source's name.
        self.last_error: InputError | None = None
        self._connection, self._reconnect = connection, reconnect
        self._changed = threading.Condition()
        self._newest: Frame | None = None
        self._crash: Exception | None = None
        self._number, self._follows, self._after_pause = -1, False, False
        self._arrived_at = self._held_since = self._held_until = self._window_start_s = 0.0

    def run(self) -> None:
        for attempt in count():
            try:
                for frame in self._reconnect() if attempt else self._connection:
                    if self.stopping.is_set():
                        return
                    self._put(frame)
            except InputError as error:
                self.last_error = error
            except Exception as error:
                self._crash = error
                return
            with self._changed:
                # When a connection dies in a pause, FFmpeg flushes the frames from before the pause.
                if self._after_pause and self._arrived_at < self._held_until:
                    self._newest = None
            if self.stopping.wait(_RETRY_INTERVAL_S):
                return

    def _put(self, frame: Frame) -> None:
        now, stream_s = time.monotonic(), frame.time_s or 0.0
        with self._changed:
            if backlog_begins := not frame.follows or now - self._arrived_at >= _STALL_S:
                self._held_since, self._after_pause = now, frame.follows
            backlog_goes_on = (
                now < min(self._held_until, self._held_since + _MAX_BACKLOG_WAIT_S)
                and stream_s - self._window_start_s > 2 * _BACKLOG_WINDOW_S
            )
            if backlog_begins or backlog_goes_on:
                self._held_until, self._window_start_s = now + _BACKLOG_WINDOW_S, stream_s
            self._newest, self._number, self._arrived_at = frame, self._number + 1, now
            self._follows, self.last_error = self._follows and frame.follows, None
            self._changed.notify()

    def take(self, timeout_s: float) -> tuple[Frame, int, float] | None:
        """The newest frame, its number and its time of arrival, or None if no fresh one comes in time."""
        deadline = time.monotonic() + timeout_s
        with self._changed:
            while self._crash is None:
                now = time.monotonic()
                if now - self._arrived_at >= _STALL_S:
                    self._newest = None
                if self._newest is not None and now >= self._held_until:
                    frame = replace(self._newest, follows=self._follows)
                    self._newest, self._follows = None, True
                    return frame, self._number, self._arrived_at
                if now >= deadline:
                    return None
                self._changed.wait((min(deadline, self._held_until) if self._newest else deadline) - now)
        raise self._crash
