"""The images in a robot log: raw, compressed one by one, or compressed as video."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from askance.arrays import Array
from askance.camera.images import decode, three_channels
from askance.camera.sources.frames import Frame, Source
from askance.camera.sources.pictures import displayed
from askance.errors import InputError
from askance.io.robot_logs import IMAGES, RobotLog, message_rows, stamp_s
from askance.limits import MAX_IMAGE_PIXELS, check_limit

# OpenCV names a Bayer pattern by its second row, ROS by its first.
_BAYER = {"rggb": "BG", "bggr": "RG", "gbrg": "GR", "grbg": "GB"}
# Each encoding's channels, bytes a channel, and OpenCV's conversion to RGB.
_PACKED: dict[str, tuple[int, int, str | None]] = {
    **{
        name.format(8 * size): (channels, size, conversion)
        for size in (1, 2)
        for name, channels, conversion in (
            ("rgb{}", 3, None),
            ("bgr{}", 3, "BGR2RGB"),
            ("rgba{}", 4, None),
            ("bgra{}", 4, "BGRA2RGB"),
            ("mono{}", 1, None),
            ("{}uc1", 1, None),
            ("{}uc3", 3, "BGR2RGB"),
            ("{}uc4", 4, "BGRA2RGB"),
            *((f"bayer_{pattern}{{}}", 1, f"Bayer{code}2RGB") for pattern, code in _BAYER.items()),
        )
    },
    **dict.fromkeys(["yuv422", "uyvy"], (2, 1, "YUV2RGB_UYVY")),
    **dict.fromkeys(["yuv422_yuy2", "yuyv"], (2, 1, "YUV2RGB_YUY2")),
}
# A plane of brightness, then one of colour pairs. Both together are this many times the first one's size.
_PLANAR = {"nv12": 1.5, "nv21": 1.5, "nv24": 3}
_VIDEO_CODECS = {"h264": "h264", "h265": "hevc", "hevc": "hevc", "vp9": "vp9", "av1": "libdav1d"}

_Stamped = Iterator[tuple[int, Any]]


def open_log(path: Path, topic: str | None, labels: str | Path | bool) -> Source:
    """The images on one topic of a ROS bag or an MCAP file."""
    if not isinstance(labels, bool):
        raise InputError(f"labels go with image files, and {path} is a robot log")
    with RobotLog(path) as log:
        chosen = log.choose_topic(IMAGES, topic)
        count = log.count(chosen)

    def read() -> Iterator[Frame]:
        start_us = None
        with RobotLog(path) as log, log.reading():
            for number, (time_us, image) in enumerate(_images(_stamped(log, chosen), f"{path}, {chosen}")):
                start_us = time_us if start_us is None else start_us
                yield Frame(number, image, path.name, number > 0, (time_us - start_us) / 1e6)

    return Source(str(path), read, count, paths=(path,))


def _stamped(log: RobotLog, topic: str) -> _Stamped:
    """Each message after its time in microseconds."""
    for recorded_ns, message in log.messages(topic):
        stamp = message.header.stamp if hasattr(message, "header") else message.timestamp
        yield round(stamp_s(stamp, recorded_ns) * 1e6), message


def _images(messages: _Stamped, source: str) -> Iterator[tuple[int, Array]]:
    for number, (time_us, message) in enumerate(messages):
        place = f"{source}, message {number}"
        if hasattr(message, "encoding"):
            yield time_us, three_channels(_raw_pixels(message, place), place)
        elif codec := _VIDEO_CODECS.get(message.format.lower()):
            yield from _video_images(chain([(time_us, message)], messages), codec, source)
        else:
            yield time_us, three_channels(_compressed_pixels(message, place), place)


def _refuse_depth_map(encoding: str, source: str) -> None:
    if encoding.upper().startswith("32FC1") or "compressedDepth" in encoding:
        raise InputError(f"{source} holds {encoding!r}, which is a depth map; choose a camera with --topic")


def _converted(pixels: Array, conversion: str | None) -> Array:
    return pixels if conversion is None else cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{conversion}"))


def _raw_pixels(message: Any, source: str) -> Array:
    _refuse_depth_map(message.encoding, source)
    check_limit(message.height * message.width, MAX_IMAGE_PIXELS, "pixels", source)
    encoding = message.encoding.lower()
    if encoding in _PLANAR:
        return _planar_pixels(message, encoding)
    if encoding not in _PACKED:
        raise InputError(f"{source}: images encoded as {message.encoding!r} are not supported")
    channels, size, conversion = _PACKED[encoding]
    pixel = np.dtype((f"{'>' if message.is_bigendian else '<'}u{size}", (channels,)))
    pixels = message_rows(message, max(message.step, message.width * pixel.itemsize), pixel)
    return _converted(pixels.astype(f"u{size}"), conversion)


def _planar_pixels(message: Any, encoding: str) -> Array:
    height, width, step = message.height, message.width, message.step
    # Some drivers count both planes in `step`, so that the data is `step` times `height` as for any other.
    if len(message.data) == step * height:
        step = round(step / _PLANAR[encoding])
    if step < width:
        raise ValueError(f"{len(message.data):,} bytes are too few for {width} × {height} in {encoding}")
    rows = message.data[: round(step * height * _PLANAR[encoding])].reshape(-1, step)
    if encoding != "nv24":
        return _converted(rows[:, :width], f"YUV2RGB_{encoding.upper()}")
    # OpenCV has no NV24. With each pixel doubled, it is YUY2.
    luma, chroma = rows[:height, :width], rows[height:].reshape(height, step, 2)[:, :width]
    doubled = np.stack([luma.repeat(2, axis=1), chroma.reshape(height, -1)], axis=2)
    return _converted(doubled, "YUV2RGB_YUY2")[:, ::2]


def _compressed_pixels(message: Any, source: str) -> Array:
    """image_transport's format reads "ORIGINAL; CODEC compressed STORED". Others give the codec alone."""
    _refuse_depth_map(message.format, source)
    pixels = decode(message.data.tobytes(), f"{source} ({message.format!r})").pixels
    original, _, rest = message.format.lower().partition(";")
    stored = rest.partition("compressed")[2].strip() or (original if "tiff" in rest else "")
    if "16" in original and pixels.dtype == np.uint8:
        # JPEG kept the upper 8 bits, which the camera may not fill.
        pixels = pixels.astype(np.uint16) << 8
    if pixels.ndim == 3:
        # OpenCV wrote the file, and took the channels for blue, green and red.
        return pixels[..., ::-1] if stored.startswith("rgb") else pixels
    pattern = _BAYER.get(original.removeprefix("bayer_")[:4])
    return _converted(pixels, pattern and f"Bayer{pattern}2RGB")


def _video_images(messages: _Stamped, codec: str, source: str) -> Iterator[tuple[int, Array]]:
    import av

    decoder: Any = av.CodecContext.create(codec, "r")
    started = False
    for stamped in chain(messages, [None]):
        packet = None
        if stamped is not None:
            packet = av.Packet(stamped[1].data.tobytes())
            packet.pts = stamped[0]
        # A recording may begin between two key frames, and nothing can be decoded until the next.
        with nullcontext() if started else suppress(av.InvalidDataError):
            for picture in decoder.decode(packet):
                started = True
                yield picture.pts, displayed(picture, source, float(decoder.sample_aspect_ratio or 1))
    if not started:
        raise InputError(f"{source} holds no key frame, so its video cannot be decoded")
