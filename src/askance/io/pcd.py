"""PCL's point cloud files: text, binary or compressed."""

from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import recfunctions

from askance.arrays import Array
from askance.io.clouds import CloudFile, body_bytes, check_size, header_bytes, read_header, read_records
from askance.kernels.jit import kernel

_MAX_LZF_RATIO = 88
_KINDS = {"F": "f", "I": "i", "U": "u"}
_LAYOUT: tuple[str, ...] = ("FIELDS", "SIZE", "TYPE", "COUNT")


@kernel
def _lzf_expand(packed: Array, out: Array) -> bool:
    """Fill `out` from LZF's literal runs and back references. False if they do not fill it exactly."""
    read = written = np.int64(0)
    while read < len(packed):
        control, read = np.int64(packed[read]), read + 1
        if control < 32:
            source, start, length = packed, read, control + 1
            read += length
        else:
            extra = 1 if control >> 5 == 7 else 0
            if read + extra >= len(packed):
                return False
            length = (control >> 5) + 2 + extra * np.int64(packed[read])
            source, start = out, written - ((control & 31) << 8) - np.int64(packed[read + extra]) - 1
            read += extra + 1
        if start < 0 or read > len(packed) or written + length > len(out):
            return False
        for offset in range(length):
            out[written + offset] = source[start + offset]
        written += length
    return bool(written == len(out))


def _compressed_records(stream: BinaryIO, layout: np.dtype[Any], count: int) -> Array:
    """PCL compresses one field after another."""
    check_size(layout, count)
    packed_size, size = np.frombuffer(stream.read(8), "<u4", 2).tolist()
    packed = np.frombuffer(stream.read(), np.uint8)[:packed_size].copy()
    if size != count * layout.itemsize or size > _MAX_LZF_RATIO * len(packed):
        raise ValueError("its compressed data is truncated, or does not fit its header")
    if not _lzf_expand(packed, plain := np.empty(size, np.uint8)):
        raise ValueError("its compressed data is damaged")
    records = np.empty(count, layout)
    for name, (kind, offset, *_) in (layout.fields or {}).items():
        records[name] = np.frombuffer(plain, kind, count, offset * count)
    return records


def _encode(header: dict[str, list[str]], records: Array) -> bytes:
    """A file of `records` in one row, with the fields and the viewpoint of `header`."""
    count, as_text = str(len(records)), header["DATA"] == ["ascii"]
    lines = [
        ["VERSION", "0.7"],
        *([key, *header[key]] for key in _LAYOUT if key in header),
        ["WIDTH", count],
        ["HEIGHT", "1"],
        ["VIEWPOINT", *header.get("VIEWPOINT", ["0 0 0 1 0 0 0"])],
        ["POINTS", count],
        ["DATA", "ascii" if as_text else "binary"],
    ]
    return header_bytes(lines) + body_bytes(records, as_text)


def _point_layout(header: dict[str, list[str]]) -> np.dtype[Any]:
    names = header["FIELDS"]
    fields: list[tuple[str, str, tuple[int, ...]]] = []
    if any(len(header.get(key, names)) != len(names) for key in _LAYOUT):
        raise ValueError("its FIELDS, SIZE, TYPE and COUNT lines differ in length")
    counts = map(int, header.get("COUNT", ["1"] * len(names)))
    for name, kind, size, count in zip(names, header["TYPE"], header["SIZE"], counts, strict=True):
        if kind == "F" and size not in ("4", "8"):
            raise ValueError("a field of type F must have size 4 or 8")
        # PCL calls every run of padding "_".
        unique_name = f"_{len(fields)}" if name == "_" else name
        fields.append((unique_name, f"<{_KINDS[kind]}{int(size)}", () if count == 1 else (count,)))
    return np.dtype(fields)


def parse_pcd(stream: BinaryIO) -> CloudFile:
    header = {key: cells for key, *cells in read_header(stream, "DATA")}
    layout, [form] = _point_layout(header), header["DATA"]
    if "POINTS" in header:
        count = int(header["POINTS"][0])
    else:
        count = int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
    if form == "binary_compressed":
        records = _compressed_records(stream, layout, count)
    else:
        records = read_records(stream, layout, count, {"ascii": True, "binary": False}[form])
    x, y, z = np.asarray_chkfinite(header.get("VIEWPOINT", [0, 0, 0])[:3], float).tolist()
    return CloudFile(records, partial(_encode, header), (x, y, z))


def pcd_file(records: Array) -> CloudFile:
    """Any records of numbers, to be written as binary PCD."""
    packed = recfunctions.repack_fields(records)
    packed = packed.astype(packed.dtype.newbyteorder("<"))
    kinds = [packed.dtype[name] for name in packed.dtype.names or ()]
    header = {
        "FIELDS": ["_".join(name.split()) for name in packed.dtype.names or ()],
        "SIZE": [str(kind.itemsize) for kind in kinds],
        "TYPE": [kind.kind.upper() for kind in kinds],
        "COUNT": ["1"] * len(kinds),
        "DATA": ["binary"],
    }
    return CloudFile(packed, partial(_encode, header))
