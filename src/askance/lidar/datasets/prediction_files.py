"""Finding each frame's predictions, and what to say when some have none."""

from collections.abc import Container, Sequence
from pathlib import Path

from askance.errors import InputError
from askance.io.files import visible_names


def missing_frames_notes(frame_ids: Sequence[str], answered: Container[str], lack: str) -> list[str]:
    """A note if some frames have no predictions.

    Some tools write nothing for a frame without detections. When most are missing, that is not the cause.
    """
    absent = [frame_id for frame_id in frame_ids if frame_id not in answered]
    if not absent:
        return []
    missing = f"{len(absent):,} of {len(frame_ids):,} frames have {lack} (first: {absent[0]})"
    if 2 * len(absent) > len(frame_ids):
        raise InputError(f"{missing}. Choose the predictions' own frames with --split, --every or --limit")
    return [f"{missing}; their objects count as missed."]


def find_prediction_files(folder: Path, frame_ids: Sequence[str]) -> tuple[dict[int, str], list[str]]:
    """The path of each frame's file by the frame's index, and a note if some have none."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of prediction files")
    if (folder / "data").is_dir():
        folder = folder / "data"
    names = visible_names(folder, [".txt"])
    by_id = {name[:-4].lstrip("0"): name for name in names} | {name[:-4]: name for name in names}
    found = (by_id.get(frame_id) or by_id.get(frame_id.lstrip("0")) for frame_id in frame_ids)
    paths = {index: f"{folder}/{name}" for index, name in enumerate(found) if name}
    answered = {frame_ids[index] for index in paths}
    return paths, missing_frames_notes(frame_ids, answered, f"no file in {folder}")
