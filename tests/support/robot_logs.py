"""Writing small robot logs."""

import functools
import struct

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

KINDS = ("ros1", "sqlite3", "mcap")
#: Each way in which a log can be compressed.
COMPRESSED = (("ros1", "BZ2"), ("ros1", "LZ4"), ("mcap", "STORAGE"), ("sqlite3", "MESSAGE"), ("mcap", "FILE"))
_FIELD_TYPES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}


def cloud_message(records, height=1, padding=0):
    """A PointCloud2 of a structured array, with `padding` bytes after each row."""
    rows = np.frombuffer(records.tobytes(), np.uint8).reshape(height, -1)
    rows = np.pad(rows, ((0, 0), (0, padding)))
    return "PointCloud2", {
        "height": height,
        "width": len(records) // height,
        "fields": [
            (name, offset, _FIELD_TYPES[kind.str[1:]], 1)
            for name, (kind, offset) in records.dtype.fields.items()
        ],
        "is_bigendian": records.dtype["x"].str[0] == ">",
        "point_step": records.itemsize,
        "row_step": rows.shape[1],
        "data": rows.ravel(),
        "is_dense": False,
    }


def image_message(pixels, encoding="rgb8", padding=0):
    rows = np.pad(np.frombuffer(pixels.tobytes(), np.uint8).reshape(len(pixels), -1), ((0, 0), (0, padding)))
    return "Image", {
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "encoding": encoding,
        "is_bigendian": int(pixels.dtype.str[0] == ">"),
        "step": rows.shape[1],
        "data": rows.ravel(),
    }


def compressed_message(content, file_format="jpeg"):
    return "CompressedImage", {"format": file_format, "data": np.frombuffer(content, np.uint8)}


@functools.cache
def _store(ros1):
    return get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)


def serialised(message, time_ns, ros1):
    (name, values), store = message, _store(ros1)
    stamp = store.types["builtin_interfaces/msg/Time"](*divmod(time_ns, 10**9))
    header = store.types["std_msgs/msg/Header"](*([0] if ros1 else []), stamp, "sensor")
    if "fields" in values:
        fields = [store.types["sensor_msgs/msg/PointField"](*field) for field in values["fields"]]
        values = values | {"fields": fields}
    serialize, kind = store.serialize_ros1 if ros1 else store.serialize_cdr, f"sensor_msgs/msg/{name}"
    return bytes(serialize(store.types[kind](header, **values), kind))


def write_mcap(path, profile, channels, summary=None):
    """An MCAP file without chunks or an index. A channel is (topic, type, encoding, [(time_ns, bytes)]).

    `summary` holds the opcodes of the records to repeat in a summary, beside its statistics.
    """

    def sized(*texts):
        return b"".join(struct.pack("<I", len(text)) + text.encode("latin-1") for text in texts)

    def record(opcode, content):
        return struct.pack("<BQ", opcode, len(content)) + content

    records, magic = [record(1, sized(profile, ""))], b"\x89MCAP0\r\n"
    for number, (topic, kind, encoding, messages) in enumerate(channels, 1):
        schema_encoding = {"ros1": "ros1msg", "cdr": "ros2msg"}.get(encoding, encoding)
        records.append(record(3, struct.pack("<H", number) + sized(kind, schema_encoding, "\xff binary")))
        records.append(record(4, struct.pack("<HH", number, number) + sized(topic, encoding, "")))
        records += [record(5, struct.pack("<HIQQ", number, 0, ns, ns) + raw) for ns, raw in messages]
    content = magic + b"".join(records) + record(15, bytes(4))
    footer = record(2, struct.pack("<QQI", 0 if summary is None else len(content), 0, 0))
    if summary is not None:
        counts = b"".join(struct.pack("<HQ", number, len(own[3])) for number, own in enumerate(channels, 1))
        content += b"".join(own for own in records if own[0] in summary)
        content += record(11, struct.pack("<QHIIIIQQI", 1, 1, 1, 0, 0, 0, 0, 9, len(counts)) + counts)
    path.write_bytes(content + footer + magic)
    return path


def write_log(folder, kind, messages, compression=None):
    """Write (topic, seconds, message) triples as one of `KINDS`, and return the log's path."""
    ros1 = kind == "ros1"
    store = _store(ros1)
    path = folder / ("drive.bag" if ros1 else "drive")
    writer = (
        rosbag1.Writer(path)
        if ros1
        else rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[kind.upper()])
    )
    if compression and ros1:
        writer.set_compression(writer.CompressionFormat[compression])
    elif compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, seconds, (name, values) in messages:
            kind_name, time_ns = f"sensor_msgs/msg/{name}", round(seconds * 1e9)
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind_name, typestore=store)
            raw = serialised((name, values), time_ns, ros1)
            # Recording lags the stamp.
            writer.write(connections[topic], time_ns + 5_000_000, raw)
    return path / "drive.mcap" if kind == "mcap" and compression in (None, "STORAGE") else path
