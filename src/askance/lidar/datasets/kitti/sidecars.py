"""What a KITTI root may say about its frames besides scans and labels: image sizes, drives, origin."""

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from askance.errors import InputError
from askance.io.files import read_text

IMAGE_SIZES, DRIVES, SIMULATED = "image_sizes.txt", "drives.txt", "SIMULATED"


def png_size(path: Path) -> tuple[int, int]:
    with path.open("rb") as file:
        header = file.read(24)
    if len(header) < 24 or header[1:4] != b"PNG":
        raise InputError(f"{path} is not a PNG image")
    width, height = struct.unpack(">II", header[16:])
    return width, height


def _table(path: Path, width: int) -> list[list[str]]:
    rows = [line.split() for line in read_text(path).splitlines() if line.strip()] if path.is_file() else []
    for row in rows:
        if len(row) != width:
            raise InputError(f"{path}: the line {' '.join(row)!r} does not have {width} values")
    return rows


def _frame_key(frame_id: str) -> str:
    return frame_id.zfill(6) if frame_id.isdecimal() else frame_id


def read_image_sizes(root: Path, frame_ids: Sequence[str]) -> dict[str, tuple[int, int]]:
    """From lines of `id width height`, for roots that leave the images out."""
    try:
        sizes = {
            _frame_key(key): (int(width), int(height)) for key, width, height in _table(root / IMAGE_SIZES, 3)
        }
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{root / IMAGE_SIZES}: {error}") from error
    return {frame_id: sizes[_frame_key(frame_id)] for frame_id in frame_ids if _frame_key(frame_id) in sizes}


def read_drives(root: Path, frame_ids: Sequence[str]) -> dict[str, str]:
    """From lines of `id drive`, or else from the devkit's `mapping` folder."""
    drives = {_frame_key(key): drive for key, drive in _table(root / DRIVES, 2)} or _devkit_drives(root)
    return {
        frame_id: drives[_frame_key(frame_id)] for frame_id in frame_ids if _frame_key(frame_id) in drives
    }


def _devkit_drives(root: Path) -> dict[str, str]:
    for folder in (root / "mapping", root / "devkit_object/mapping"):
        if (folder / "train_rand.txt").is_file() and (recordings := _table(folder / "train_mapping.txt", 3)):
            # The nth number is the line, from 1, of frame n's recording.
            lines = read_text(folder / "train_rand.txt").replace(",", " ").split()
            if not all(line.isdecimal() and 0 < int(line) <= len(recordings) for line in lines):
                raise InputError(f"{folder}/train_rand.txt must list line numbers of train_mapping.txt")
            return {f"{frame:06d}": recordings[int(line) - 1][1] for frame, line in enumerate(lines)}
    return {}


def write_sidecars(
    root: Path, sizes: Mapping[str, tuple[int, int]], drives: Mapping[str, str], simulated: bool
) -> None:
    lines = (f"{frame_id} {width} {height}\n" for frame_id, (width, height) in sizes.items())
    (root / IMAGE_SIZES).write_text("".join(lines), "utf-8")
    if simulated:
        (root / SIMULATED).write_text("These scenes come from Askance's simulator.\n", "utf-8")
    if drives:
        (root / DRIVES).write_text(
            "".join(f"{frame_id} {drive}\n" for frame_id, drive in drives.items()), "utf-8"
        )
