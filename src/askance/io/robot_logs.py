"""Point clouds and images in ROS 1 bags, ROS 2 bags and MCAP files.

Messages are decoded with ROS's standard definitions. The definitions inside a log are never used, since
rosbags would turn them into code.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from askance.arrays import Array
from askance.errors import InputError, as_input_error, needs_extra
from askance.io.compression import check_mcap_chunks, limit_rosbags
from askance.limits import MAX_IMAGE_PIXELS, MAX_POINTS_PER_SCAN, check_limit

CLOUDS = ("sensor_msgs/msg/PointCloud2",)
IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")

_FIELD_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], 1))
# Each encoding's channels, bytes a channel, and OpenCV's conversion to RGB.
# OpenCV names a Bayer pattern by its second row, ROS by its first.
_BAYER = {"rggb": "BG", "bggr": "RG", "gbrg": "GR", "grbg": "GB"}
_ENCODINGS: dict[str, tuple[int, int, str | None]] = {
    **{
        f"{name}{8 * size}": (channels, size, conversion)
        for size in (1, 2)
        for name, channels, conversion in (
            ("rgb", 3, None),
            ("bgr", 3, "BGR2RGB"),
            ("rgba", 4, "RGBA2RGB"),
            ("bgra", 4, "BGRA2RGB"),
            ("mono", 1, "GRAY2RGB"),
            *((f"bayer_{pattern}", 1, f"Bayer{code}2RGB") for pattern, code in _BAYER.items()),
        )
    },
    "8uc1": (1, 1, "GRAY2RGB"),
    "8uc3": (3, 1, "BGR2RGB"),
    "8uc4": (4, 1, "BGRA2RGB"),
    **dict.fromkeys(["yuv422", "uyvy"], (2, 1, "YUV2RGB_UYVY")),
    **dict.fromkeys(["yuv422_yuy2", "yuyv"], (2, 1, "YUV2RGB_YUY2")),
}


class LoggedImage(NamedTuple):
    #: The header's stamp, or the time of recording where the stamp is unset.
    time_s: float
    #: (H, W, 3) uint8 RGB pixels from a raw topic; a JPEG or PNG file's bytes from a compressed one.
    content: Array | bytes


def is_robot_log(path: Path) -> bool:
    """Whether `path` is a `.bag`, `.mcap` or `.db3` file, or the folder of a ROS 2 bag."""
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and any(
            any(path.glob(pattern)) for pattern in ("*.db3*", "*.mcap*")
        )
    return path.suffix in (".bag", ".mcap", ".db3")


def _rows(message: Any, row_step: int, item: np.dtype[Any]) -> Array:
    """The (height, width) items of a cloud or an image, whose rows may be padded."""
    shape = (message.height, message.width)
    if 0 in shape:
        return np.empty(shape, item)
    return np.ndarray(shape, item, message.data, strides=(row_step, item.itemsize))


def _point_records(message: Any, source: object) -> Array:
    check_limit(message.height * message.width, MAX_POINTS_PER_SCAN, "points", source)
    order = ">" if message.is_bigendian else "<"
    fields = {field.name: field for field in message.fields if field.count <= 1 and field.name != "_"}
    layout = {
        "names": list(fields),
        "formats": [order + _FIELD_TYPES[field.datatype] for field in fields.values()],
        "offsets": [field.offset for field in fields.values()],
        "itemsize": message.point_step,
    }
    row_step = max(message.row_step, message.width * message.point_step)
    return _rows(message, row_step, np.dtype(layout)).reshape(-1)  # type: ignore[call-overload]


def _rgb(message: Any, source: object) -> Array:
    if message.encoding.lower() not in _ENCODINGS:
        raise InputError(f"{source}: images encoded as {message.encoding!r} are not supported")
    check_limit(message.height * message.width, MAX_IMAGE_PIXELS, "pixels", source)
    with needs_extra("camera", "Reading images"):
        import cv2
    channels, size, conversion = _ENCODINGS[message.encoding.lower()]
    pixel = np.dtype((f"{'>' if message.is_bigendian else '<'}u{size}", (channels,)))
    pixels = _rows(message, max(message.step, message.width * pixel.itemsize), pixel)
    pixels = np.ascontiguousarray(pixels if size == 1 else np.rint(pixels / 257), dtype=np.uint8)
    return pixels if conversion is None else cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{conversion}"))


class RobotLog:
    """An open log. Close it, or use it in a `with` statement."""

    def __init__(self, path: Path) -> None:
        with needs_extra("ros", "Reading a robot log"):
            from rosbags import rosbag1, rosbag2
            from rosbags.typesys import Stores, get_typestore
        limit_rosbags()
        self.path = path
        ros1 = path.suffix == ".bag" and path.is_file()
        types = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
        self._decode = types.deserialize_ros1 if ros1 else types.deserialize_cdr
        with self._reading():
            self._reader: Any = (rosbag1.Reader if ros1 else rosbag2.Reader)(path)
            self._reader.open()
            # A ROS 2 bag is one file or a folder of them. Only MCAP files have chunks.
            storage = getattr(self._reader, "storage", None)
            for file in getattr(storage, "storages", [storage]):
                check_mcap_chunks(getattr(file, "chunks", ()))

    def close(self) -> None:
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reading(self) -> AbstractContextManager[None]:
        """A damaged log makes rosbags and its decompressors raise errors of any type."""
        message = f"{self.path} cannot be read as a ROS 1 bag, a ROS 2 bag or ROS 2 MCAP"
        return as_input_error(message, Exception)

    def choose_topic(self, kinds: Collection[str], asked: str | None = None) -> str:
        """The topic `asked` for, or the only one whose messages are of `kinds` (`CLOUDS` or `IMAGES`)."""
        connections = self._reader.connections
        topics = sorted({link.topic for link in connections if link.msgtype in kinds and link.msgcount})
        what = " or ".join(kind.rpartition("/")[2] for kind in kinds)
        if not topics:
            raise InputError(f"{self.path} has no {what} messages")
        chosen = [topic for topic in topics if asked is None or topic.lstrip("/") == asked.lstrip("/")]
        if len(chosen) != 1:
            fault = f"several {what} topics" if asked is None else f"no {what} topic {asked!r}"
            raise InputError(f"{self.path} has {fault}; choose with --topic from {', '.join(topics)}")
        return str(chosen[0])

    def _connections(self, topic: str) -> list[Any]:
        return [link for link in self._reader.connections if link.topic == topic]

    def count(self, topic: str) -> int:
        return sum(link.msgcount for link in self._connections(topic))

    def times_ns(self, topic: str) -> Iterator[int]:
        """When each message of a topic was recorded, in order."""
        with self._reading():
            for _, time_ns, _ in self._reader.messages(self._connections(topic)):
                yield time_ns

    def _messages(self, topic: str, start_ns: int | None = None) -> Iterator[tuple[int, Any]]:
        for link, time_ns, raw in self._reader.messages(self._connections(topic), start_ns):
            yield time_ns, self._decode(raw, link.msgtype)

    def clouds(self, topic: str, start_ns: int | None = None) -> Iterator[Array]:
        """Each cloud recorded from `start_ns` on, as a structured array with the message's own fields."""
        with self._reading():
            for _, message in self._messages(topic, start_ns):
                yield _point_records(message, self.path)

    def images(self, topic: str) -> Iterator[LoggedImage]:
        with self._reading():
            for recorded_ns, message in self._messages(topic):
                stamp = message.header.stamp
                time_s = stamp.sec + stamp.nanosec / 1e9 or recorded_ns / 1e9
                if hasattr(message, "encoding"):
                    yield LoggedImage(time_s, _rgb(message, self.path))
                elif "bayer" in message.format or "compressedDepth" in message.format:
                    raise InputError(f"{self.path}: {topic} holds {message.format!r}, not a colour image")
                else:
                    yield LoggedImage(time_s, message.data.tobytes())
