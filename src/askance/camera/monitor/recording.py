"""Files that `watch` writes while it runs. One that cannot be written does not stop the monitoring."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import ClassVar, Self

import av
import cv2

from askance.arrays import Array
from askance.camera.images import size_of
from askance.camera.monitor.drawing import annotated
from askance.camera.monitor.verdict import Verdict
from askance.camera.sources import Frame
from askance.errors import InputError
from askance.io.output import output_file

_WRITE_ERRORS = OSError, av.FFmpegError
_TIME_BASE, _DEFAULT_GAP_S = Fraction(1, 1000), 0.04
# Each second of video goes to the disk as a unit that plays by itself. A hybrid MP4 file becomes an
# ordinary one when it is closed.
_MP4_OPTIONS = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000"}
_MUXER_OPTIONS = {".mp4": _MP4_OPTIONS, ".mov": _MP4_OPTIONS, ".mkv": {"cluster_time_limit": "1000"}}


class NothingRecordedError(Exception):
    """A recording has nothing to keep, so an earlier file in its place stays."""


class Recording(ABC):
    """A context manager for one output file, which is kept however the run ends.

    A path that may not be written is refused at once. If writing fails, as on a full
    disk, `warn` is called, `failure` is set, and what was written until then is kept.
    """

    option: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    #: Disk space that is held from the start, so that the file can be finished on a disk that has filled.
    reserved_bytes: ClassVar[int] = 1 << 16

    def __init__(self, path: Path, inputs: Iterable[Path], warn: Callable[[str], None]) -> None:
        if path.suffix.lower() not in self.suffixes:
            raise InputError(f"the name of {self.option} {path} must end in {', '.join(self.suffixes)}")
        self.path, self._warn = path, warn
        self.failure: str | None = None
        #: Holds the locked output until the recording ends.
        self._output: ExitStack | None = None
        try:
            with ExitStack() as output:
                self._partial = output.enter_context(output_file(path, f"camera watch {self.option}", inputs))
                self._reserve = self._partial.with_suffix(".reserve")
                self._reserve.write_bytes(bytes(self.reserved_bytes))
                self._output = output.pop_all()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            self._fail(error)

    def __enter__(self) -> Self:
        return self

    def add(self, frame: Frame, verdict: Verdict) -> None:
        if self._output is not None:
            try:
                self._write(frame, verdict)
            except _WRITE_ERRORS as error:
                self._fail(error)
                self.__exit__(None, None, None)

    def __exit__(self, _kind: object, run_error: BaseException | None, _traceback: object) -> None:
        output, self._output = self._output, None
        if output is not None:
            try:
                with suppress(NothingRecordedError), output:
                    self._finish(run_error)
                    self._reserve.unlink(missing_ok=True)
            except (*_WRITE_ERRORS, InputError) as error:
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        if self.failure is None:
            self.failure = f"writing {self.path} failed: {getattr(error, 'strerror', None) or error}"
            self._warn(f"Warning: {self.failure}. That recording ends here; the monitoring is not affected.")

    @abstractmethod
    def _write(self, frame: Frame, verdict: Verdict) -> None: ...

    @abstractmethod
    def _finish(self, run_error: BaseException | None) -> None:
        """Complete `_partial`, or raise `NothingRecordedError`. `run_error` is what ended the run early."""


class VideoRecording(Recording):
    """The annotated frames, at their own times and at the first one's size."""

    option, suffixes = "--video", tuple(_MUXER_OPTIONS)
    _container: av.container.OutputContainer | None = None
    _pts, _time_s = -1, None
    #: The file's size after its header, and after its last complete second.
    _header_bytes = _playable_bytes = 0

    def _open(self, size: tuple[int, int]) -> av.container.OutputContainer:
        options = _MUXER_OPTIONS[self.path.suffix.lower()] | {"flush_packets": "1"}
        self._container = av.open(str(self._partial), "w", container_options=options)
        # With B-frames and uneven frame times, an MP4 file can state too short a duration and lose frames.
        self._stream = self._container.add_stream(
            "libx264", rate=25, options={"preset": "veryfast", "bf": "0"}
        )
        self._stream.codec_context.time_base = _TIME_BASE
        # H.264 needs even sides.
        self._size = size[0] + size[0] % 2, size[1] + size[1] % 2
        self._stream.codec_context.width, self._stream.codec_context.height = self._size
        self._container.start_encoding()
        self._header_bytes = self._partial.stat().st_size
        return self._container

    def _write(self, frame: Frame, verdict: Verdict) -> None:
        container = self._container or self._open(size_of(frame.image))
        gap_s = 0.0 if frame.time_s is None or self._time_s is None else frame.time_s - self._time_s
        step = max(round((gap_s if gap_s > 0 else _DEFAULT_GAP_S) / _TIME_BASE), 1)
        self._pts, self._time_s = 0 if self._pts < 0 else self._pts + step, frame.time_s
        image: Array = cv2.resize(annotated(frame.image, verdict), self._size)
        picture = av.VideoFrame.from_ndarray(image, format="rgb24")
        picture.pts, picture.time_base = self._pts, _TIME_BASE
        self._mux(container, picture)

    def _mux(self, container: av.container.OutputContainer, picture: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(picture):
            container.mux(packet)
            self._playable_bytes = self._partial.stat().st_size

    def _finish(self, run_error: BaseException | None) -> None:
        if self._container is None:
            raise NothingRecordedError
        try:
            with self._container:
                if self.failure is None:
                    self._mux(self._container, None)
        except _WRITE_ERRORS as error:
            self._fail(error)
        if self.failure is not None:
            if self._playable_bytes <= self._header_bytes:
                raise NothingRecordedError
            os.truncate(self._partial, self._playable_bytes)
