"""`Frame` and `Source`, which every kind of camera input is read into, and ways to iterate over frames."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from queue import Queue
from typing import TypeVar

from askance.arrays import Array
from askance.camera.detections import Detections
from askance.camera.images import DepthConverter
from askance.camera.labels import Labels
from askance.errors import InputError
from askance.text import print_note

_FRAMES_AHEAD = 4

Extra = TypeVar("Extra")


def _as_utf8(name: str) -> str:
    """Escapes the bytes of a file name that are not UTF-8, which JSON, Parquet and HTML cannot hold."""
    return name.encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Frame:
    #: A file's path within its source, or a frame's number within its video.
    id: str | int
    image: Array
    #: The video or folder that the frame belongs to.
    sequence: str = ""
    #: True for consecutive frames of a video; False for a still, and for the first frame of a connection.
    follows: bool = False
    time_s: float | None = None
    labels: Detections | None = None
    #: How many frames a live source has dropped so far.
    dropped: int = 0
    #: True for a stall marker: a live source is silent, and `image` is a black placeholder.
    stalled: bool = False
    #: `labels` as their file gives them, with any crowd regions.
    stored_labels: Labels | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "sequence", _as_utf8(self.sequence))
        if isinstance(self.id, str):
            object.__setattr__(self, "id", _as_utf8(self.id))

    @property
    def name(self) -> str:
        """Unique within a source."""
        return self.id if isinstance(self.id, str) else f"{self.sequence}/{self.id:06d}".lstrip("/")

    def to_json(self) -> dict[str, object]:
        return {"frame": self.id, "time_s": self.time_s, "sequence": self.sequence}


@dataclass(frozen=True)
class Source:
    """A sequence of frames. Each iteration reads it again from the start, one frame at a time."""

    name: str
    #: Gives the frames at their own depth, of 8 or 16 bits.
    read: Callable[[], Iterator[Frame]]
    count: int | None = None
    #: True for a camera or a URL, which may never end.
    live: bool = False
    #: The files and folders that it reads, which no output may overwrite.
    paths: tuple[Path, ...] = ()
    #: How many bits of a 16-bit value the camera uses, if the user has stated that.
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        if self.bit_depth not in (None, *range(8, 17)):
            raise InputError(f"the bit depth must be from 8 to 16, not {self.bit_depth}")
        object.__setattr__(self, "name", _as_utf8(self.name))

    def __iter__(self) -> Iterator[Frame]:
        """The pictures. While a live source is silent this waits, and says so on standard error."""
        stalled = False
        for frame in self.with_stalls():
            if not frame.stalled:
                yield frame
            elif not stalled:
                print_note(f"{self.name} is silent; waiting for it")
            stalled = frame.stalled

    def with_stalls(self) -> Iterator[Frame]:
        """The pictures, and a marker (`Frame.stalled`) twice a second while a live source is silent."""
        sequence = None
        for frame in self.read():
            if frame.sequence != sequence:
                sequence, to_8_bits = frame.sequence, DepthConverter(self.bit_depth)
            image = to_8_bits(frame.image, f"{self.name} (frame {frame.name})")
            yield frame if image is frame.image else replace(frame, image=image)

    def require_end(self) -> None:
        if self.live and self.count is None:
            raise InputError(f"{self.name} may never end; say how many frames to take with --limit")

    def first(self, limit: int | None) -> "Source":
        """The source cut to `limit` frames. Stall markers do not count."""
        if limit is None:
            return self
        if limit < 1:
            raise InputError(f"the limit must be at least one frame, not {limit}")

        def read() -> Iterator[Frame]:
            taken = 0
            for frame in self.read():
                yield frame
                taken += not frame.stalled
                if taken == limit:
                    return

        return replace(self, read=read, count=min(self.count or limit, limit))


def total_count(counts: Iterable[int | None]) -> int | None:
    """The sum of `counts`, or None if any is unknown."""
    known = list(counts)
    return None if None in known else sum(filter(None, known))


def read_ahead(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Gives every frame of `frames`, while another thread decodes the next few."""
    # After the frames comes the error that ended them, or None.
    waiting: Queue[Frame | Exception | None] = Queue(_FRAMES_AHEAD)
    stopping = threading.Event()

    def read() -> None:
        try:
            for frame in frames:
                waiting.put(frame)
                if stopping.is_set():
                    return
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    reader = threading.Thread(target=read, name="askance-frames", daemon=True)
    reader.start()
    try:
        while isinstance(item := waiting.get(), Frame):
            yield item
        if item is not None:
            raise item
    finally:
        stopping.set()
        if waiting.full():
            waiting.get()
        # A thread that is still inside a decoder when Python exits can crash it.
        reader.join(timeout=2)


def batches(frames: Iterable[tuple[Frame, Extra]], size: int) -> Iterator[list[tuple[Frame, Extra]]]:
    """Groups (frame, anything) pairs into lists of up to `size` whose images have one shape.

    If the source breaks off, the frames read so far are given before the error is raised.
    """
    batch: list[tuple[Frame, Extra]] = []
    try:
        for item in frames:
            if batch and item[0].image.shape != batch[0][0].image.shape:
                yield batch
                batch = []
            batch.append(item)
            if len(batch) == size:
                yield batch
                batch = []
    except InputError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
