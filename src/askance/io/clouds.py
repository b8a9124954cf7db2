"""Point cloud files as structured arrays, which can be written back in the form that they came in."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from askance.arrays import Array, Floats
from askance.errors import MISSHAPEN, InputError, as_input_error
from askance.limits import MAX_CONFIG_BYTES, MAX_POINTS_PER_SCAN, MAX_SCAN_BYTES, check_limit

_MAX_POINT_BYTES, _PROBED_POINTS = 4096, 256


class CloudFile(NamedTuple):
    records: Array
    #: Turns other records into the bytes of a file of the same form.
    encode: Callable[[Array], bytes]
    #: Where the sensor was, if the file says.
    viewpoint: tuple[float, ...] | None = None


def _implausible(values: Array) -> float:
    """The share of `values` that are too large or small for coordinates. 0 and NaN are missing returns."""
    sizes = np.abs(values[:: len(values) // _PROBED_POINTS + 1])
    sizes = sizes[np.isfinite(sizes) & (sizes != 0)]
    return np.count_nonzero((sizes < 1e-6) | (sizes > 1e10)) / max(len(sizes), 1)


def _other_content(content: Array, width: int) -> str | None:
    """What the bytes of a scan hold, if that is plainly not rows of `width` float32 values."""

    def values(kind: str) -> Array:
        return content[: len(content) // 8 * 8].view(kind)

    head = content[:256].tobytes()
    if head.startswith(b"\x93NUMPY"):
        return "a .npy file's header"
    if head.startswith((b"# .PCD", b"VERSION", b"ply")):
        return "a PCD or PLY file's header"
    if len(head) > 32 and head.isascii() and b"".join(head.split()).decode().isprintable():
        return "text"
    with np.errstate(invalid="ignore"):
        words = values("<f4")
        # The lower half of a float64 reads as an absurd float32, or as 0 if the number is round.
        round_numbers = len(words) > 32 and not words[:64:2].any() and not words[::2].any() and words.any()
        if not round_numbers and max(_implausible(words[axis::width]) for axis in (0, 1)) < 0.3:
            return None
        kinds = {"<f8": "float64 values", ">f4": "big-endian values"}
        named = (name for kind, name in kinds.items() if _implausible(values(kind)) < 0.05)
        return next(named, "numbers of another type, such as float16 or integers")


def read_raw_scan(path: Path, width: int, intensity_column: int | None = 3) -> Floats:
    """(P, width) points from a file of bare float32 values, which does not say how many make a point."""
    size = path.stat().st_size
    check_limit(size // (4 * width), MAX_POINTS_PER_SCAN, "points", path)
    check_limit(size, MAX_SCAN_BYTES, "bytes", path)
    content = np.fromfile(path, np.uint8)
    if other_content := _other_content(content, width):
        raise InputError(
            f"{path} holds {other_content}, where bare float32 values are expected. "
            "Write scans with points.astype('<f4').tofile(path)"
        )
    fitting = [str(other) for other in range(3, 7) if other != width and size % (4 * other) == 0]
    hint = f"; its size fits {' or '.join(fitting)} values a point" if fitting else ""
    if size % (4 * width):
        raise InputError(
            f"{path} is truncated, or does not hold {width} float32 values a point: "
            f"{size:,} bytes is no whole number of points{hint}"
        )
    points = content.view("<f4").reshape(-1, width)
    if intensity_column is None:
        return points
    # At the wrong width the intensity column runs through the coordinates, many of which are negative.
    intensity = points[:, intensity_column]
    if np.count_nonzero(intensity < 0) > 0.02 * len(points) and intensity.min() != intensity.max():
        raise InputError(f"{path} does not hold {width} values a point: intensities come out negative{hint}")
    return points


def write_raw_scan(path: Path, points: Floats) -> None:
    path.write_bytes(np.ascontiguousarray(points, "<f4").data)


def read_npy(path: Path) -> Array:
    """An array with one row a point. It is mapped first, so a header with a false size allocates nothing."""
    check_limit(path.stat().st_size, MAX_SCAN_BYTES, "bytes", path)
    message = f"{path} is truncated, or is not a .npy file of numbers"
    with as_input_error(message, SyntaxError, TokenError, *MISSHAPEN):
        stored: Array = np.lib.format.open_memmap(path, "r")
    check_limit(len(stored) if stored.ndim else 0, MAX_POINTS_PER_SCAN, "points", path)
    return np.array(stored, order="C")


def write_npy(path: Path, array: Array) -> None:
    """Like `np.save`, whose own error for a full disk does not give the cause."""
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.ravel("A").data)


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
    # This many digits bring every value back exactly.
    digits, names = {4: "%.9g", 8: "%.17g"}, records.dtype.names or ()
    columns = [column for name in names for column in records[name].reshape(len(records), -1).T]
    line = " ".join(digits[column.itemsize] if column.dtype.kind == "f" else "%d" for column in columns)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return "".join(line % row + "\n" for row in rows).encode()


def read_with_header(path: Path, parse: Callable[[BinaryIO], CloudFile]) -> CloudFile:
    """Open `path` and `parse` it. Errors of parsing become InputErrors that name the file."""
    check_limit(path.stat().st_size, MAX_SCAN_BYTES, "bytes", path)
    kind = path.suffix[1:].upper()
    with path.open("rb") as file, as_input_error(f"{path} is not a valid {kind} file", *MISSHAPEN):
        try:
            return parse(file)
        except LookupError as error:
            raise ValueError(f"{error} is missing from its header, or not understood there") from error
