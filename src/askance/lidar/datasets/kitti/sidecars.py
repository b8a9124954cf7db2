"""What a KITTI root may say about its frames besides scans and labels: image sizes, drives, origin."""

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from askance.errors import InputError
from askance.io.files import as_cell, read_cells
from askance.lidar.datasets.drives import by_frame, read_rows

IMAGE_SIZES, SIMULATED = "image_sizes.txt", "SIMULATED"


def png_size(path: Path) -> tuple[int, int]:
    with path.open("rb") as file:
        header = file.read(24)
    if len(header) < 24 or header[1:4] != b"PNG":
        raise InputError(f"{path} is not a PNG image")
    width, height = struct.unpack(">II", header[16:])
    return width, height


def _is_count(cell: str) -> bool:
    return cell.isdecimal() and len(cell) < 10 and int(cell) > 0


def read_image_sizes(root: Path, frame_ids: Sequence[str]) -> dict[str, tuple[int, int]]:
    """For roots that leave the images out."""
    sizes, rows = {}, read_rows(root / IMAGE_SIZES, "id width height")
    for frame_id, (width, height) in by_frame(rows, frame_ids).items():
        if not (_is_count(width) and _is_count(height)):
            raise InputError(f"{root / IMAGE_SIZES}: {width} by {height} is no size for frame {frame_id}")
        sizes[frame_id] = int(width), int(height)
    return sizes


def read_devkit_drives(root: Path, frame_ids: Sequence[str]) -> dict[str, str]:
    """From the devkit's `mapping` folder, if it is there."""
    for folder in (root / "mapping", root / "devkit_object/mapping"):
        recordings = read_rows(folder / "train_mapping.txt", "day drive frame")
        order = folder / "train_rand.txt"
        if recordings and order.is_file():
            # The nth number is the line, from 1, of frame n's recording.
            lines = [cell for _, cells in read_cells(order) for cell in cells]
            if not all(_is_count(line) and int(line) <= len(recordings) for line in lines):
                raise InputError(f"{order} must list line numbers of train_mapping.txt")
            rows = ((str(frame), recordings[int(line) - 1][1]) for frame, line in enumerate(lines))
            return {frame_id: drive for frame_id, [drive] in by_frame(rows, frame_ids).items()}
    return {}


def write_sidecars(root: Path, sizes: Mapping[str, tuple[int, int]], simulated: bool) -> None:
    lines = (f"{as_cell(frame_id)} {width} {height}\n" for frame_id, (width, height) in sizes.items())
    (root / IMAGE_SIZES).write_text("".join(lines), "utf-8")
    if simulated:
        (root / SIMULATED).write_text("These scenes come from Askance's simulator.\n", "utf-8")
