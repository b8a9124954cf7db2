"""Drives: `drives.txt` and other lists with a line for each frame, and samples that span the drives."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from askance.errors import InputError, as_input_error
from askance.io.files import as_cell, read_cells
from askance.lidar.datasets.splits import unpadded_id

_DRIVES, _TIMES = "drives.txt", "times.txt"


def read_rows(path: Path, form: str) -> list[list[str]]:
    """Each line's values, or none if the file is absent. `form` names the columns, as in 'id drive'."""
    rows = []
    for number, cells in read_cells(path) if path.is_file() else ():
        if len(cells) != len(form.split()):
            raise InputError(f"{path}, line {number}: {len(cells)} values; each line must be '{form}'")
        rows.append(cells)
    return rows


def by_frame(rows: Iterable[Sequence[str]], frame_ids: Sequence[str]) -> dict[str, Sequence[str]]:
    """Maps each of `frame_ids` that some row begins with to the rest of that row."""
    listed = {unpadded_id(row[0]): row[1:] for row in rows}
    return {
        frame_id: listed[key] for frame_id in frame_ids if (key := unpadded_id(as_cell(frame_id))) in listed
    }


def read_drives(root: Path, frame_ids: Sequence[str]) -> dict[str, str]:
    rows = read_rows(root / _DRIVES, "id drive")
    return {frame_id: drive for frame_id, [drive] in by_frame(rows, frame_ids).items()}


def read_times(root: Path, frame_ids: Sequence[str]) -> dict[str, float]:
    rows = by_frame(read_rows(root / _TIMES, "id seconds"), frame_ids)
    with as_input_error(f"{root / _TIMES} must have lines of 'id seconds'", ValueError):
        times = {frame_id: float(seconds) for frame_id, [seconds] in rows.items()}
        if not all(map(math.isfinite, times.values())):
            raise ValueError("a time is not finite")
    return times


def write_times(root: Path, times: Iterable[tuple[str, float | None]]) -> None:
    if lines := "".join(f"{as_cell(frame_id)} {time}\n" for frame_id, time in times if time is not None):
        (root / _TIMES).write_text(lines, "utf-8")


def _evenly(length: int, count: int) -> list[int]:
    """The middles of `count` equal parts of range(length)."""
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]


def spread_over(drives: Sequence[str | None], count: int) -> list[int]:
    """The indices of `count` frames, given each frame's drive, in order.

    Drives get equal shares as far as their lengths allow, since frames of one drive show the same objects.
    """
    by_drive = defaultdict(list)
    for row, drive in enumerate(drives):
        by_drive[drive].append(row)
    runs = list(by_drive.values())
    if count < len(runs):
        runs = [runs[index] for index in _evenly(len(runs), count)]
    chosen: list[int] = []
    for done, run in enumerate(sorted(runs, key=len)):
        share = min(len(run), (count - len(chosen)) // (len(runs) - done))
        chosen += (run[index] for index in _evenly(len(run), share))
    return sorted(chosen)


def write_drives(root: Path, drives: Iterable[tuple[str, str | None]]) -> None:
    if lines := "".join(f"{as_cell(frame_id)} {as_cell(drive)}\n" for frame_id, drive in drives if drive):
        (root / _DRIVES).write_text(lines, "utf-8")
