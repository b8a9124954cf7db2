"""Point clouds and images in ROS 1 bags, ROS 2 bags and MCAP files.

Messages are decoded with ROS's standard definitions. The definitions inside a log are never used, since
rosbags would turn them into code.
"""

import functools
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from askance.arrays import Array
from askance.errors import InputError, as_input_error, needs_extra
from askance.io.log_files import Channel, open_log_files
from askance.io.log_files import is_robot_log as is_robot_log
from askance.limits import MAX_POINTS_PER_SCAN, check_limit

_FOXGLOVE_IMAGES = ("foxglove_msgs/msg/CompressedImage", "foxglove_msgs/msg/CompressedVideo")
CLOUDS = ("sensor_msgs/msg/PointCloud2",)
IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage", *_FOXGLOVE_IMAGES)
TRANSFORMS = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")

_ROS_ENCODINGS = ("cdr", "ros1")
_FIELD_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], 1))
# The types that rosbags lacks for ROS 1, ROS 2 or both.
_MORE_TYPES = {
    **dict.fromkeys(TRANSFORMS, "geometry_msgs/TransformStamped[] transforms"),
    **dict.fromkeys(_FOXGLOVE_IMAGES, "time timestamp\nstring frame_id\nuint8[] data\nstring format"),
}


@functools.cache
def _decoder(encoding: str) -> Any:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    types = get_typestore(Stores.ROS1_NOETIC if encoding == "ros1" else Stores.ROS2_HUMBLE)
    for kind in _MORE_TYPES.keys() - types.types.keys():
        types.register(get_types_from_msg(_MORE_TYPES[kind], kind))
    return types.deserialize_ros1 if encoding == "ros1" else types.deserialize_cdr


def _kind(channel: Channel) -> str:
    """A message type as ROS 2 spells it. ROS 1 has no "/msg"."""
    return channel.kind.replace("/", "/msg/") if channel.kind.count("/") == 1 else channel.kind


def message_rows(message: Any, row_step: int, item: np.dtype[Any]) -> Array:
    """The (height, width) items of a cloud or an image, whose rows may be padded."""
    shape = (message.height, message.width)
    if 0 in shape:
        return np.empty(shape, item)
    return np.ndarray(shape, item, message.data, strides=(row_step, item.itemsize))


def stamp_s(stamp: Any, recorded_ns: int) -> float:
    """A message's time stamp, or the time of recording where that is unset."""
    return float(stamp.sec + stamp.nanosec / 1e9 or recorded_ns / 1e9)


def _point_records(message: Any, source: object) -> Array:
    """A PointCloud2 as a structured array with the message's own fields."""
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
    return message_rows(message, row_step, np.dtype(layout)).reshape(-1)  # type: ignore[call-overload]


class RobotLog:
    """An open log. Close it, or use it in a `with` statement."""

    def __init__(self, path: Path) -> None:
        with needs_extra("ros", "Reading a robot log"):
            import rosbags  # noqa: F401
        self.path = path
        with self.reading(), ExitStack() as stack:
            self._files = open_log_files(path, stack)
            self._stack = stack.pop_all()
        self._channels = [own for file in self._files for own in file.channels if own.messages]

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reading(self) -> AbstractContextManager[None]:
        """A damaged log makes rosbags, its decompressors and what reads a message raise any kind of error."""
        return as_input_error(f"{self.path} cannot be read as a ROS 1 bag, a ROS 2 bag or MCAP", Exception)

    def topics(self, kinds: Collection[str]) -> list[str]:
        """The topics that have ROS messages of `kinds`, which are spelt as in ROS 2."""
        return sorted(
            {own.topic for own in self._channels if _kind(own) in kinds and own.encoding in _ROS_ENCODINGS}
        )

    def choose_topic(self, kinds: Collection[str], asked: str | None = None) -> str:
        """The topic `asked` for, or the only one whose messages are of `kinds` (`CLOUDS` or `IMAGES`)."""
        topics = self.topics(kinds)
        what = " or ".join(dict.fromkeys(kind.rpartition("/")[2] for kind in kinds))
        if not topics:
            held = sorted({f"{own.kind} ({own.encoding})" for own in self._channels})
            raise InputError(
                f"{self.path} has no {what} messages of ROS; it holds {', '.join(held[:20]) or 'none at all'}"
            )
        chosen = [topic for topic in topics if asked is None or topic.lstrip("/") == asked.lstrip("/")]
        if len(chosen) != 1:
            fault = f"several {what} topics" if asked is None else f"no {what} topic {asked!r}"
            raise InputError(f"{self.path} has {fault}; choose with --topic from {', '.join(topics)}")
        return chosen[0]

    def count(self, topic: str) -> int:
        return sum(own.messages for own in self._channels if _carries(own, topic))

    def messages(self, topic: str, start_ns: int | None = None) -> Iterator[tuple[int, Any]]:
        """Each message recorded from `start_ns` on, after its time of recording."""
        with self.reading():
            for file in self._files:
                if channels := {own.id: own for own in file.channels if _carries(own, topic)}:
                    for number, time_ns, raw in file.messages(channels, start_ns):
                        yield time_ns, _decoder(channels[number].encoding)(raw, _kind(channels[number]))

    def clouds(self, topic: str, start_ns: int | None = None) -> Iterator[Array]:
        """Each cloud recorded from `start_ns` on, as a structured array with the message's own fields."""
        with self.reading():
            for _, message in self.messages(topic, start_ns):
                yield _point_records(message, self.path)


def _carries(channel: Channel, topic: str) -> bool:
    return channel.topic == topic and channel.encoding in _ROS_ENCODINGS
