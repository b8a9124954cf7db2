"""Video files and streams, through PyAV."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av

from askance.camera.sources.frames import Frame, read_ahead
from askance.camera.sources.live import read_live
from askance.camera.sources.pictures import displayed
from askance.errors import InputError
from askance.limits import MAX_IMAGE_PIXELS, check_limit

# The first release marked the videos of `watch` with this comment, and wrote no receipt.
_ANNOTATED = "Annotated by Askance"
# A connection that is silent for this long is given up. The short limit is for ordinary live video, and the
# long one for connecting, downloads, playlists and slow cameras.
_SHORT_TIMEOUT_S, _LONG_TIMEOUT_S = 3.0, 15.0
# A camera that gave this many frames on one connection is fast enough for the short timeout.
_STEADY_FRAMES = 25
# A playlist that is opened again repeats its last segments, which last less than this.
_REPLAY_S = 60.0
# A file whose packets end this long before its stated end has been cut short.
_MISSING_S = 0.5
# Files in these formats are joined by plain concatenation. Their clock may then step back, which FFmpeg can
# also take for an overflow and turn into a leap of 26 hours.
_JOINABLE, _LEAP_S = ("mpegts", "mpeg"), 3600.0
# At a join, MPEG-TS's packet counter jumps, and FFmpeg marks one of this many packets before it as corrupt.
_PACKETS_BEFORE_JOIN = 2
_DAMAGED = "the data there is damaged or cut short"
_COVER = av.stream.Disposition.attached_pic


def without_secrets(url: str) -> str:
    """A stream's scheme and host. Cameras take passwords and keys in the path and the query too."""
    scheme, _, rest = url.partition("://")
    # After a later "@", what looks like the host may be a password that holds a slash.
    host = re.fullmatch(r"(?:[^/?#]*@)?([^/?#@]*)[^@]*", rest)
    return f"{scheme}://{host[1] if host else '...'}"


def read_url(url: str, reconnect_s: float) -> Iterator[Frame]:
    """Every frame of a recording that is served at `url`, or a live stream's frames and stall markers."""
    video = Video(url, "stream", _SHORT_TIMEOUT_S)
    if video.playlist or not video.live:
        # PyAV fixes the timeout on opening, before it is known what the URL serves.
        video.close()
        video = Video(url, "stream")
    if not video.live:
        return read_ahead(video)

    def reconnect() -> Video:
        nonlocal video
        steady = video.decoded >= _STEADY_FRAMES and not video.playlist
        again = Video(url, "stream", _SHORT_TIMEOUT_S if steady else _LONG_TIMEOUT_S)
        if not again.live:
            again.close()
            raise InputError(f"{video.name} serves a recording in place of the live stream")
        again.resume_after_s = video.resume_after_s
        video = again
        return video

    return read_live(video.name, video, reconnect, reconnect_s)


class Video:
    """An open file or stream. Iterating it gives its frames once, and closes it."""

    def __init__(self, place: Path | str, sequence: str, timeout_s: float = _LONG_TIMEOUT_S) -> None:
        self.name = str(place) if isinstance(place, Path) else without_secrets(place)
        self._sequence, self._timeout_s = sequence, timeout_s
        try:
            if isinstance(place, Path):
                # A playlist that poses as a video must not make FFmpeg fetch anything.
                self._container = av.open(str(place.absolute()), options={"protocol_whitelist": "file"})
            else:
                # By default FFmpeg tries UDP first, and gets no frames where a firewall drops it.
                # Measuring the frame rate would delay each reconnection by a second.
                options = {"rtsp_flags": "prefer_tcp", "fpsprobesize": "0"} if place[:4] == "rtsp" else {}
                self._container = av.open(place, options=options, timeout=(_LONG_TIMEOUT_S, timeout_s))
        except av.FFmpegError as error:
            # Not chained: PyAV's own message repeats the address, password and all.
            hint = "; it may be cut short, or no video at all" if isinstance(place, Path) else ""
            raise InputError(f"{self.name} cannot be opened as a video: {error.strerror}{hint}") from None
        # A cover picture or a thumbnail counts as a video stream too.
        streams = [own for own in self._container.streams.video if not own.disposition & _COVER]
        if not streams or streams[0].codec_context is None or self._container.format.name == "tty":
            raise InputError(f"{self.name} holds no video that can be decoded")
        self._stream, self._codec = streams[0], streams[0].codec_context
        check_limit(self._codec.width * self._codec.height, MAX_IMAGE_PIXELS, "pixels", self.name)
        self.count = self._stream.frames or None
        self.annotated = _ANNOTATED in self._container.metadata.values()
        self.playlist = self._container.format.name in ("hls", "dash")
        self.live = not isinstance(place, Path) and not self._is_recording()
        self._joinable = self._container.format.name in _JOINABLE and not self.live
        stated, coded = self._stream.sample_aspect_ratio, self._codec.sample_aspect_ratio
        #: A pixel's width over its height. A container overrules the codec, whose value may change midway.
        self._container_aspect = stated if stated != coded else None
        self._aspect_by_size: dict[tuple[int, int], Any] = {}
        self.decoded = 0
        #: The timestamp of the last frame that a live playlist gave.
        self.resume_after_s = -math.inf

    def _is_recording(self) -> bool:
        """Whether the server states a size or a duration, which a live stream does not have."""
        # In a fragmented MP4, which states no frame count, the duration covers only what has been read.
        fragmented = self._container.format.name.startswith("mov") and self.count is None
        has_size = (self._container.size or 0) > 0 and not self.playlist
        return has_size or (bool(self._container.duration) and not fragmented)

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        # A join misleads FFmpeg's guess at the frame rate.
        rate = (self._joinable and self._codec.framerate) or self._stream.guessed_rate or 25
        start, time_s, period_s = None, 0.0, 1 / float(rate)
        stamp = -period_s
        try:
            for picture in self._live_pictures() if self.live else self._recorded_pictures():
                number = self.decoded
                stamp = stamp + period_s if picture.pts is None else picture.time
                if self.live and self.playlist:
                    if 0 <= self.resume_after_s - stamp < _REPLAY_S:
                        continue
                    self.resume_after_s = stamp
                start = stamp if start is None else start
                step_s = stamp - start - time_s
                restarted = self._joinable and number > 0 and not 0 < step_s < _LEAP_S
                if restarted:
                    start += step_s - period_s
                time_s = stamp - start
                aspect = self._container_aspect or self._aspect_by_size.get((picture.width, picture.height))
                image = displayed(picture, self.name, float(aspect or 1))
                yield Frame(number, image, self._sequence, number > 0 and not restarted, round(time_s, 6))
                self.decoded += 1
        except (av.FFmpegError, EOFError) as error:
            cause = error.strerror if isinstance(error, av.FFmpegError) else error
            cause = "it stopped sending" if isinstance(error, av.ExitError) else cause
            raise InputError(
                f"{self.name} broke off after {self.decoded} frames, at {time_s:.2f} s: {cause}"
            ) from None
        finally:
            self.close()

    def _decode(self, packet: Any) -> list[Any]:
        pictures = list(packet.decode())
        # Pictures leave the decoder late, when it may have moved on to another size.
        self._aspect_by_size[self._codec.width, self._codec.height] = self._codec.sample_aspect_ratio
        return pictures

    def _live_pictures(self) -> Iterator[Any]:
        """Decodes until the connection fails. What the decoder holds then is old, so it is not flushed."""
        waiting_since = time.monotonic()
        for packet in self._container.demux():
            # FFmpeg's own timeout misses a stream that goes on with sound alone, and releases an old packet.
            if time.monotonic() - waiting_since >= self._timeout_s:
                raise EOFError("it stopped sending")
            if packet.stream is self._stream and packet.size:
                # A live stream loses packets now and then, and recovers at the next key frame.
                with suppress(av.InvalidDataError):
                    yield from self._decode(packet)
                waiting_since = time.monotonic()
        raise EOFError("the stream ended")

    def _recorded_pictures(self) -> Iterator[Any]:
        """Decodes to the end, and raises `EOFError` there if the recording is damaged or cut short."""
        packets, end_s, joined = 0, 0.0, False
        # The packets from one that is marked as corrupt on. A key frame soon after shows that it was a join.
        held: list[Any] = []
        # Where in the file our last packet lies, and each other video stream's first.
        position, other_starts = 0, dict[int, int]()
        for packet in self._container.demux():
            if packet.pts is not None and packet.time_base:
                end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream and packet.stream is not self._stream and packet.stream.type == "video":
                other_starts.setdefault(packet.stream.index, packet.pos or 0)
            if packet.stream is not self._stream or not packet.size:
                continue
            position = max(position, packet.pos or 0)
            at_join = bool(held) and packet.is_keyframe
            held.append(packet)
            if held[0].is_corrupt and not at_join:
                if self._joinable and len(held) <= _PACKETS_BEFORE_JOIN:
                    continue
                break
            joined |= at_join
            try:
                pictures = [picture for own in held for picture in self._decode(own)]
            except av.InvalidDataError:
                break
            # Data that was lost just before a key frame looks like a join, but not to the decoder.
            if joined and any(picture.decode_error_flags for picture in pictures):
                raise EOFError(_DAMAGED)
            packets, held = packets + len(held), []
            yield from pictures
        yield from self._stream.decode(None)
        if held:
            raise EOFError(_DAMAGED)
        if self._joinable and max(other_starts.values(), default=0) > position:
            raise EOFError(
                "a recording with other stream numbers is joined on; give the parts as separate files"
            )
        self._refuse_cut_short(packets, end_s)

    def _refuse_cut_short(self, packets: int, end_s: float) -> None:
        stated_s = (self._container.duration or 0) / av.time_base
        if self._container.format.name.startswith("mov") and self.count is not None:
            cut_short = packets < self.count and end_s < stated_s - 1e-3
        else:
            cut_short = not self._joinable and 0 < end_s < stated_s - _MISSING_S
        if cut_short:
            raise EOFError(f"it should last {stated_s:.2f} s, so it is cut short")
