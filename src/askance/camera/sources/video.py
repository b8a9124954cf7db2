"""Video files and streams, through PyAV."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from askance.camera.sources.frames import Frame
from askance.errors import InputError
from askance.limits import MAX_IMAGE_PIXELS, check_limit

#: The comment in the videos that `watch` writes.
ANNOTATED = "Annotated by Askance"
_STREAM_TIMEOUT_S = 15.0
# A file whose packets end this long before its stated end has been cut short.
_MISSING_S = 0.5
_COVER = av.stream.Disposition.attached_pic
# Dashboard cameras write their tags in any encoding.
_open = functools.partial(av.open, mode="r", metadata_errors="replace")


def without_secrets(url: str) -> str:
    """A stream's scheme and host. Cameras take passwords and keys in the path and the query too."""
    scheme, _, rest = url.partition("://")
    # After a later "@", what looks like the host may be a password that holds a slash.
    host = re.fullmatch(r"(?:[^/?#]*@)?([^/?#@]*)[^@]*", rest)
    return f"{scheme}://{host[1] if host else '...'}"


class Video:
    """An open file or stream. Iterating it gives its frames once, and closes it."""

    def __init__(self, place: Path | str, sequence: str) -> None:
        self.name = str(place) if isinstance(place, Path) else without_secrets(place)
        self._sequence = sequence
        try:
            if isinstance(place, Path):
                # A playlist that poses as a video must not make FFmpeg fetch anything.
                self._container = _open(str(place.absolute()), options={"protocol_whitelist": "file"})
            else:
                self._container = _open(place, timeout=_STREAM_TIMEOUT_S)
        except av.FFmpegError as error:
            # Not chained: PyAV's own message repeats the address, password and all.
            hint = "; it may be cut short, or no video at all" if isinstance(place, Path) else ""
            raise InputError(f"{self.name} cannot be opened as a video: {error.strerror}{hint}") from None
        # A cover picture or a thumbnail counts as a video stream too.
        streams = [own for own in self._container.streams.video if not own.disposition & _COVER]
        if not streams or streams[0].codec_context is None or self._container.format.name == "tty":
            raise InputError(f"{self.name} holds no video that can be decoded")
        self._stream = streams[0]
        check_limit(self._stream.width * self._stream.height, MAX_IMAGE_PIXELS, "pixels", self.name)
        self.count = self._stream.frames or None
        self.annotated = ANNOTATED in self._container.metadata.values()
        self.live = not isinstance(place, Path) and self._container.duration is None

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        count, start, time_s = 0, None, 0.0
        try:
            for picture in self._pictures():
                stamp = (
                    count / float(self._stream.guessed_rate or 25) if picture.pts is None else picture.time
                )
                start = stamp if start is None else start
                time_s = stamp - start
                image = np.rot90(picture.to_ndarray(format="rgb24"), round(picture.rotation / 90))
                yield Frame(count, np.ascontiguousarray(image), self._sequence, count > 0, round(time_s, 6))
                count += 1
        except (av.FFmpegError, EOFError) as error:
            cause = error.strerror if isinstance(error, av.FFmpegError) else error
            raise InputError(
                f"{self.name} broke off after {count} frames, at {time_s:.2f} s: {cause}"
            ) from None
        finally:
            self.close()

    def _pictures(self) -> Iterator[Any]:
        packets, end_s, damaged = 0, 0.0, False
        for packet in self._container.demux():
            if packet.pts is not None and packet.time_base:
                end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not self._stream or not packet.size:
                continue
            if damaged := packet.is_corrupt and not self.live:
                break
            packets += 1
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                # A live stream loses packets now and then, and mends itself at the next key frame.
                if damaged := not self.live:
                    break
        yield from self._stream.decode(None)
        if damaged:
            raise EOFError("the data there is damaged or cut short")
        stated_s = (self._container.duration or 0) / av.time_base
        counted = self._container.format.name.startswith("mov") and self.count is not None
        if (
            (packets < (self.count or 0) and end_s < stated_s - 1e-3)
            if counted
            else 0 < end_s < stated_s - _MISSING_S
        ):
            raise EOFError(f"it should last {stated_s:.2f} s, so it is cut short")
