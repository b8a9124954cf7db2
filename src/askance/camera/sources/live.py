"""Cameras, and reading any source beside the work on it."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

import cv2

from askance.camera.sources.frames import Frame
from askance.errors import InputError

_FRAMES_AHEAD = 4


def camera_frames(device: int | str) -> Iterator[Frame]:
    camera = cv2.VideoCapture(device)
    try:
        if not camera.isOpened():
            raise InputError(f"camera {device} cannot be opened; is it connected, and not in use?")
        start = time.monotonic()
        for number in count():
            grabbed, image = camera.read()
            if not grabbed:
                raise InputError(f"camera {device} stopped giving frames after {number}")
            time_s = round(time.monotonic() - start, 6)
            yield Frame(
                number, cv2.cvtColor(image, cv2.COLOR_BGR2RGB), f"camera {device}", number > 0, time_s
            )
    finally:
        camera.release()


def read_ahead(frames: Iterable[Frame], *, drop: bool) -> Iterator[Frame]:
    """`frames`, decoded on another thread. With `drop` only the newest waits, and the others are counted."""
    waiting: deque[Frame] = deque()
    changed = threading.Condition()
    failure: Exception | None = None
    over = False

    def read() -> None:
        nonlocal failure, over
        dropped = 0
        try:
            for frame in frames:
                with changed:
                    changed.wait_for(lambda: over or len(waiting) < _FRAMES_AHEAD)
                    if over:
                        return
                    if drop:
                        dropped += len(waiting)
                        waiting.clear()
                    waiting.append(replace(frame, dropped=dropped) if drop else frame)
                    changed.notify()
        except Exception as error:
            failure = error
        finally:
            with changed:
                over = True
                changed.notify()

    reader = threading.Thread(target=read, name="askance-frames", daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: over or waiting)
                if not waiting:
                    break
                frame = waiting.popleft()
                changed.notify()
            yield frame
        if failure is not None:
            raise failure
    finally:
        with changed:
            over = True
            changed.notify()
        # A thread that is still inside a decoder when Python exits can crash it.
        reader.join(timeout=2)
