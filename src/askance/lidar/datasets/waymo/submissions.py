"""Waymo's own file of predictions: a protocol buffer, `Objects` of `metrics.proto`."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from askance.errors import MISSHAPEN, as_input_error
from askance.lidar.boxes import Detections

#: Class names as OpenPCDet spells them, at the index of Waymo's type number.
TYPES = ("unknown", "Vehicle", "Pedestrian", "Sign", "Cyclist")

_VARINT, _DOUBLE, _BYTES, _FLOAT = 0, 1, 2, 5
_FIXED = {_DOUBLE: struct.Struct("<d"), _FLOAT: struct.Struct("<f")}
# The field numbers of x, y, z, length, width, height and heading: the width comes first in a Box.
_BOX_FIELDS = (1, 2, 3, 5, 4, 6, 7)


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = message[at], at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise ValueError("a number is too long")


def message_fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number and value. Nested messages and text come as bytes."""
    at = 0
    while at < len(message):
        key, at = (message[at], at + 1) if message[at] < 128 else _varint(message, at)
        value: Any
        if (kind := key & 7) in _FIXED:
            [value], at = _FIXED[kind].unpack_from(message, at), at + _FIXED[kind].size
        else:
            value, at = _varint(message, at)
            if kind == _BYTES and at + value <= len(message):
                value, at = message[at : at + value], at + value
            elif kind != _VARINT:
                raise ValueError("it is truncated, or holds something else")
        yield key >> 3, value


def read_submission(path: Path) -> dict[tuple[str, int], Detections]:
    """Detections by segment name and timestamp."""
    frames = defaultdict(list)
    with as_input_error(f"{path} is not a file of Waymo's Objects", struct.error, *MISSHAPEN):
        for number, content in message_fields(path.read_bytes()):
            if number == 1:
                entry = dict(message_fields(content))
                label = dict(message_fields(entry[1]))
                box = dict(message_fields(label[1]))
                row = (*(box.get(field, 0.0) for field in _BOX_FIELDS), entry.get(2, 1.0), label.get(3, 0))
                frames[entry[4].decode(), entry[5]].append(row)
        tables = {key: np.array(rows, float) for key, rows in frames.items()}
        names = {key: [TYPES[row[8]] for row in rows] for key, rows in frames.items()}
    return {
        key: Detections.checked(rows[:, :7], rows[:, 7], names[key], source=path)
        for key, rows in tables.items()
    }
