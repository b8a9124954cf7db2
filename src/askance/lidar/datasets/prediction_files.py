"""Folders that hold one text file of predictions for each frame."""

from collections.abc import Sequence
from pathlib import Path

from askance.errors import InputError
from askance.io.files import visible_names


def find_prediction_files(folder: Path, frame_ids: Sequence[str]) -> tuple[dict[int, str], list[str]]:
    """The path of each frame's file by the frame's index, and a note if some have none.

    Some tools write no file for a frame without detections. When most are missing, that is not the cause.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of prediction files")
    if (folder / "data").is_dir():
        folder = folder / "data"
    names = visible_names(folder, [".txt"])
    by_id = {name[:-4].lstrip("0"): name for name in names} | {name[:-4]: name for name in names}
    found = (by_id.get(frame_id) or by_id.get(frame_id.lstrip("0")) for frame_id in frame_ids)
    paths = {index: f"{folder}/{name}" for index, name in enumerate(found) if name}
    if len(paths) == len(frame_ids):
        return paths, []
    first = next(frame_id for index, frame_id in enumerate(frame_ids) if index not in paths)
    missing = f"{len(frame_ids) - len(paths):,} of {len(frame_ids):,} frames have no file in {folder} (first: {first})"
    if 2 * len(paths) < len(frame_ids):
        raise InputError(f"{missing}. Choose the predictions' own frames with --split or --limit")
    return paths, [f"{missing}; their objects count as missed."]
