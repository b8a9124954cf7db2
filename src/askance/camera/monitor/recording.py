"""What `watch` can keep of a run: an annotated video, and a timeline of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import av
import cv2

from askance.arrays import Array
from askance.camera.images import size_of
from askance.camera.monitor.drawing import annotated
from askance.camera.monitor.guard import Verdict
from askance.camera.replacing import refuse_replacing
from askance.camera.sources import Frame
from askance.camera.sources.video import ANNOTATED, Video
from askance.errors import InputError
from askance.io.output import refuse_overwriting, whole_file

_MOST_POINTS, _MOST_EVENTS = 4000, 500
_VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov")
_TICKS_PER_S, _USUAL_GAP_S = 1000, 0.04


@dataclass
class Event:
    #: `alarm`, `blank` or `frozen`.
    kind: str
    #: Frames are counted from the start of the run.
    first: int
    last: int
    frame: str
    time_s: float | None
    peak_distance: float


@dataclass
class Timeline:
    """Each point is the greatest distance among `stride` frames. The stride doubles as the run grows."""

    frames: int = 0
    suspicious: int = 0
    alarms: int = 0
    faults: int = 0
    dropped: int = 0
    stride: int = 1
    points: list[float] = field(default_factory=list)
    #: The latest ones.
    events: list[Event] = field(default_factory=list)

    def add(self, frame: Frame, verdict: Verdict) -> None:
        if self.frames % self.stride == 0:
            if len(self.points) == _MOST_POINTS:
                self.points, self.stride = (
                    list(map(max, self.points[::2], self.points[1::2])),
                    2 * self.stride,
                )
            self.points.append(verdict.distance)
        self.points[-1] = max(self.points[-1], verdict.distance)
        if kind := verdict.fault or ("alarm" if verdict.alarm else None):
            self._note(kind, frame, verdict.distance)
        self.frames, self.dropped = self.frames + 1, frame.dropped
        self.suspicious += verdict.suspicious

    def _note(self, kind: str, frame: Frame, distance: float) -> None:
        if self.events and (event := self.events[-1]).kind == kind and event.last == self.frames - 1:
            event.last, event.peak_distance = self.frames, max(event.peak_distance, distance)
            return
        self.alarms += kind == "alarm"
        self.faults += kind != "alarm"
        self.events.append(Event(kind, self.frames, self.frames, frame.name, frame.time_s, distance))
        del self.events[:-_MOST_EVENTS]


def _is_annotated(path: Path) -> bool:
    video = Video(path, "")
    video.close()
    return video.annotated


@contextmanager
def video_writer(path: Path, inputs: Iterable[Path]) -> Iterator[Callable[[Frame, Verdict], None]]:
    """Yield a function that adds an annotated frame. Frames keep their times, at the first one's size."""
    if path.suffix.lower() not in _VIDEO_SUFFIXES:
        raise InputError(f"an annotated video's name ends in {', '.join(_VIDEO_SUFFIXES)}")
    refuse_overwriting(path, inputs)
    refuse_replacing(path, "a video", _is_annotated)
    with whole_file(path) as partial, av.open(str(partial.absolute()), "w") as container:
        container.metadata["comment"] = ANNOTATED
        stream = container.add_stream("libx264", rate=25, options={"preset": "veryfast"})
        stream.codec_context.time_base = Fraction(1, _TICKS_PER_S)
        ticks, before = -1, None

        def write(frame: Frame, verdict: Verdict) -> None:
            nonlocal ticks, before
            image, time_s = annotated(frame.image, verdict), frame.time_s
            if ticks < 0:
                # H.264 needs even sides.
                stream.width, stream.height = (side + side % 2 for side in size_of(image))
            gap_s = (
                time_s - before
                if time_s is not None and before is not None and time_s > before
                else _USUAL_GAP_S
            )
            ticks, before = 0 if ticks < 0 else ticks + max(round(gap_s * _TICKS_PER_S), 1), time_s
            fitted: Array = cv2.resize(image, (stream.width, stream.height))
            picture = av.VideoFrame.from_ndarray(fitted, format="rgb24")
            picture.pts, picture.time_base = ticks, Fraction(1, _TICKS_PER_S)
            container.mux(stream.encode(picture))

        yield write
        container.mux(stream.encode(None))
