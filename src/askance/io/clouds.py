"""Point cloud files as structured arrays, which can be written back in the form that they came in."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from askance.arrays import Array
from askance.errors import InputError
from askance.limits import MAX_CONFIG_BYTES, MAX_POINTS_PER_SCAN, MAX_SCAN_BYTES, check_limit

_MAX_POINT_BYTES = 4096


class CloudFile(NamedTuple):
    records: Array
    #: The bytes of a file of this form that holds other records.
    encode: Callable[[Array], bytes]
    #: Where the sensor was, if the file says.
    viewpoint: tuple[float, ...] | None = None


def read_npy(path: Path) -> Array:
    """An array with one row a point. It is mapped first, so a size that it only claims costs nothing."""
    check_limit(path.stat().st_size, MAX_SCAN_BYTES, "bytes", path)
    try:
        stored: Array = np.lib.format.open_memmap(path, "r")
    except (ValueError, SyntaxError, TokenError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is truncated, or is not a .npy file of numbers: {error}") from error
    check_limit(len(stored) if stored.ndim else 0, MAX_POINTS_PER_SCAN, "points", path)
    return np.array(stored, order="C")


def npy_bytes(array: Array) -> bytes:
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def read_header(stream: BinaryIO, last: str) -> list[list[str]]:
    """The cells of each line, up to the one that begins with `last`."""
    lines = []
    while stream.tell() < MAX_CONFIG_BYTES and (line := stream.readline(MAX_CONFIG_BYTES)):
        if cells := line.decode("utf-8-sig", "replace").split():
            lines.append(cells)
            if cells[0] == last:
                return lines
    raise ValueError(f"its header has no {last} line")


def header_bytes(lines: list[list[str]]) -> bytes:
    return "".join(" ".join(cells) + "\n" for cells in lines).encode()


def check_size(layout: np.dtype[Any], count: int) -> None:
    width = layout.itemsize
    if not 0 <= count <= MAX_POINTS_PER_SCAN or width > _MAX_POINT_BYTES or count * width > MAX_SCAN_BYTES:
        raise ValueError(f"{count:,} points of {width:,} bytes are past the limit")


def read_records(stream: BinaryIO, layout: np.dtype[Any], count: int, as_text: bool) -> Array:
    check_size(layout, count)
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


def body_bytes(records: Array, as_text: bool) -> bytes:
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


def read_with_header(path: Path, parse: Callable[[BinaryIO], CloudFile]) -> CloudFile:
    """Whatever `parse` trips over in the file is bad input."""
    kind = path.suffix[1:].upper()
    check_limit(path.stat().st_size, MAX_SCAN_BYTES, "bytes", path)
    try:
        with path.open("rb") as file:
            return parse(file)
    except (LookupError, ValueError, TypeError, OverflowError) as error:
        fault = (
            f"{error} is missing from its header, or not understood there"
            if isinstance(error, LookupError)
            else error
        )
        raise InputError(f"{path} is not a valid {kind} file: {fault}") from error
