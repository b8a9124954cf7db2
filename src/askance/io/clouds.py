"""Point cloud files as structured arrays, which can be written back in the form that they came in."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import recfunctions

from askance.arrays import Array
from askance.errors import InputError
from askance.geometry.jit import kernel
from askance.limits import MAX_CONFIG_BYTES, MAX_POINTS_PER_SCAN, MAX_SCAN_BYTES, check_limit

_MAX_POINT_BYTES = 4096
_MAX_LZF_RATIO = 88
_PCD_LAYOUT: tuple[str, ...] = ("FIELDS", "SIZE", "TYPE", "COUNT")
_PLY_TYPES = {
    name: code
    for code, names in {
        "i1": "char int8",
        "u1": "uchar uint8",
        "i2": "short int16",
        "u2": "ushort uint16",
        "i4": "int int32",
        "u4": "uint uint32",
        "f4": "float float32",
        "f8": "double float64",
    }.items()
    for name in names.split()
}
_PLY_ORDERS = {"ascii": "<", "binary_little_endian": "<", "binary_big_endian": ">"}


class CloudFile(NamedTuple):
    records: Array
    #: The bytes of a file of this form that holds other records.
    encode: Callable[[Array], bytes]
    #: Where the sensor was, if the file says.
    viewpoint: tuple[float, ...] | None = None


def read_npy(path: Path) -> Array:
    """An array with one row a point. It is mapped first, so a size that it only claims costs nothing."""
    try:
        stored: Array = np.lib.format.open_memmap(path, "r")
    except (ValueError, SyntaxError, TokenError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is truncated, or is not a .npy file of numbers: {error}") from error
    check_limit(len(stored) if stored.ndim else 0, MAX_POINTS_PER_SCAN, "points", path)
    check_limit(stored.nbytes, MAX_SCAN_BYTES, "bytes", path)
    return np.array(stored, order="C")


def npy_bytes(array: Array) -> bytes:
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def _header(stream: BinaryIO, last: str) -> list[list[str]]:
    """The cells of each line, up to the one that begins with `last`."""
    lines = []
    while stream.tell() < MAX_CONFIG_BYTES and (line := stream.readline(MAX_CONFIG_BYTES)):
        if cells := line.decode("utf-8-sig", "replace").split():
            lines.append(cells)
            if cells[0] == last:
                return lines
    raise ValueError(f"its header has no {last} line")


def _header_bytes(lines: list[list[str]]) -> bytes:
    return "".join(" ".join(cells) + "\n" for cells in lines).encode()


def _check_size(layout: np.dtype[Any], count: int) -> None:
    width = layout.itemsize
    if not 0 <= count <= MAX_POINTS_PER_SCAN or width > _MAX_POINT_BYTES or count * width > MAX_SCAN_BYTES:
        raise ValueError(f"{count:,} points of {width:,} bytes are past the limit")


def _records(stream: BinaryIO, layout: np.dtype[Any], count: int, as_text: bool) -> Array:
    _check_size(layout, count)
    body = stream.read()
    if len(body) < count * (layout.itemsize // 8 if as_text else layout.itemsize):
        raise ValueError(f"it is truncated: its header promises {count:,} points")
    if not as_text or count == 0:
        return np.frombuffer(body, layout, count)
    with warnings.catch_warnings(action="ignore"):
        records: Array = np.loadtxt(io.BytesIO(body), layout, max_rows=count, ndmin=1)
    if len(records) < count:
        raise ValueError(f"it is truncated: {len(records):,} of {count:,} points")
    return records


def _body(records: Array, as_text: bool) -> bytes:
    if not as_text or len(records) == 0:
        return records.tobytes()
    # These many digits bring every value back exactly.
    digits = {4: "%.9g", 8: "%.17g"}
    columns = [
        column for name in records.dtype.names or () for column in records[name].reshape(len(records), -1).T
    ]
    line = (
        " ".join(digits[column.itemsize] if column.dtype.kind == "f" else "%d" for column in columns) + "\n"
    )
    return "".join(line % row for row in zip(*(column.tolist() for column in columns), strict=True)).encode()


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
    _check_size(layout, count)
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


def _pcd_encoder(header: dict[str, list[str]]) -> Callable[[Array], bytes]:
    def encode(records: Array) -> bytes:
        count, as_text = [str(len(records))], header["DATA"] == ["ascii"]
        kept = {key: header[key] for key in _PCD_LAYOUT if key in header}
        viewpoint = header.get("VIEWPOINT", ["0 0 0 1 0 0 0"])
        lines: dict[str, list[str]] = {
            "VERSION": ["0.7"],
            **kept,
            "WIDTH": count,
            "HEIGHT": ["1"],
            "VIEWPOINT": viewpoint,
            "POINTS": count,
        }
        lines["DATA"] = ["ascii" if as_text else "binary"]
        return _header_bytes([[key, *cells] for key, cells in lines.items()]) + _body(records, as_text)

    return encode


def _read_pcd(stream: BinaryIO) -> CloudFile:
    header = {key: cells for key, *cells in _header(stream, "DATA")}
    names, [form] = header["FIELDS"], header["DATA"]
    if any(len(header.get(key, names)) != len(names) for key in _PCD_LAYOUT):
        raise ValueError("its FIELDS, SIZE, TYPE and COUNT lines differ in length")
    fields = zip(
        names, header["TYPE"], header["SIZE"], map(int, header.get("COUNT", ["1"] * len(names))), strict=True
    )
    codes = {"F": "f", "I": "i", "U": "u"}
    # PCL calls every run of padding "_".
    layout = np.dtype(
        [
            (
                f"_{index}" if name == "_" else name,
                f"<{codes[kind]}{int(size)}",
                () if count == 1 else (count,),
            )
            for index, (name, kind, size, count) in enumerate(fields)
        ]
    )
    count = (
        int(header["POINTS"][0]) if "POINTS" in header else int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
    )
    if any(
        size not in ("4", "8")
        for kind, size in zip(header["TYPE"], header["SIZE"], strict=True)
        if kind == "F"
    ):
        raise ValueError("a field of type F must have size 4 or 8")
    if form == "binary_compressed":
        records = _compressed_records(stream, layout, count)
    else:
        records = _records(stream, layout, count, {"ascii": True, "binary": False}[form])
    x, y, z = np.asarray_chkfinite(header.get("VIEWPOINT", [0, 0, 0])[:3], float).tolist()
    return CloudFile(records, _pcd_encoder(header), (x, y, z))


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
    return CloudFile(packed, _pcd_encoder(header))


def _read_ply(stream: BinaryIO) -> CloudFile:
    lines = _header(stream, "end_header")
    elements = [number for number, cells in enumerate(lines) if cells[0] in ("element", "end_header")]
    if lines[0] != ["ply"] or lines[elements[0]][1:2] != ["vertex"]:
        raise ValueError("it must begin with 'ply', and its first element must be 'vertex'")
    form = {cells[0]: cells for cells in lines}["format"][1]
    properties = [cells for cells in lines[elements[0] : elements[1]] if cells[0] == "property"]
    layout = np.dtype([(cells[2], _PLY_ORDERS[form] + _PLY_TYPES[cells[1]]) for cells in properties])

    def encode(records: Array) -> bytes:
        # Faces would refer to rows that have moved, so only the vertices are kept.
        header = [
            *lines[: elements[0]],
            ["element", "vertex", str(len(records))],
            *properties,
            ["end_header"],
        ]
        return _header_bytes(header) + _body(records, form == "ascii")

    return CloudFile(_records(stream, layout, int(lines[elements[0]][2]), form == "ascii"), encode)


def read_pcd_or_ply(path: Path) -> CloudFile:
    kind = path.suffix[1:].upper()
    check_limit(path.stat().st_size, MAX_SCAN_BYTES, "bytes", path)
    try:
        with path.open("rb") as file:
            return (_read_pcd if kind == "PCD" else _read_ply)(file)
    except (LookupError, ValueError, TypeError, OverflowError) as error:
        fault = (
            f"{error} is missing from its header, or not understood there"
            if isinstance(error, LookupError)
            else error
        )
        raise InputError(f"{path} is not a valid {kind} file: {fault}") from error
