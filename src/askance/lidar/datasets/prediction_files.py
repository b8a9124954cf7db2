"""Finding each frame's predictions, and what to say when some have none."""

from collections.abc import Container, Sequence
from pathlib import Path

from askance.errors import InputError
from askance.io.files import visible_stems
from askance.lidar.datasets.splits import bare_id


def missing_frames_notes(frame_ids: Sequence[str], answered: Container[str], source: Path) -> list[str]:
    """A note if some frames have no predictions.

    Some tools write nothing for a frame without detections. When most are missing, that is not the cause.
    """
    absent = [frame_id for frame_id in frame_ids if frame_id not in answered]
    if not absent:
        return []
    missing = (
        f"{len(absent):,} of {len(frame_ids):,} frames have no predictions in {source} (first: {absent[0]})"
    )
    if 2 * len(absent) > len(frame_ids):
        raise InputError(f"{missing}. Choose the predictions' own frames with --split, --every or --limit")
    return [f"{missing}; their objects count as missed."]


def find_prediction_files(folder: Path, names: Sequence[str]) -> dict[str, str]:
    """The path of `NAME.txt` for those of `names` that have one. KITTI's tools keep them under `data`."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of prediction files")
    for place in (folder, folder / "data"):
        stems = visible_stems(place, ".txt")
        stored = {bare_id(stem): stem for stem in stems} | {stem: stem for stem in stems}
        found = ((name, stored.get(name) or stored.get(bare_id(name))) for name in names)
        if paths := {name: f"{place}/{stem}.txt" for name, stem in found if stem}:
            return paths
    return {}
