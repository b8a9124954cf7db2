"""Splits kept as lists of frame ids in `ImageSets`, and the ids of copied frames."""

from collections.abc import Collection, Sequence
from pathlib import Path

from askance.errors import InputError
from askance.io.files import read_text, visible_names
from askance.lidar.datasets.base import DatasetOptions

EVERY_FRAME = "all"


def _bare(frame_id: str) -> str:
    return frame_id.lstrip("0") if frame_id.isdecimal() else frame_id


def choose_split(folder: Path, options: DatasetOptions) -> str | None:
    """The split to read from the `ImageSets` folder; None stands for every frame."""
    known = [name[:-4] for name in visible_names(folder, [".txt"])] if folder.is_dir() else []
    if options.split is None:
        listed = options.usual_split in known and read_text(folder / f"{options.usual_split}.txt").strip()
        return options.usual_split if listed else None
    if options.split in known:
        return options.split
    if options.split != EVERY_FRAME:
        raise InputError(
            f"no split {options.split!r} in {folder}; there is {', '.join([*known, EVERY_FRAME])}"
        )
    return None


def read_split(path: Path, stored_ids: Collection[str], where: Path) -> list[str]:
    """The ids that a split lists, once each and spelt as they are stored."""
    stored = set(stored_ids)
    by_number = {_bare(frame_id): frame_id for frame_id in stored_ids}
    frame_ids = []
    for listed in filter(None, map(str.strip, read_text(path).splitlines())):
        frame_id = listed if listed in stored else by_number.get(_bare(listed))
        if frame_id is None:
            raise InputError(f"{path} lists frame {listed!r}, which is not in {where}")
        frame_ids.append(frame_id)
    return list(dict.fromkeys(frame_ids))


def write_splits(folder: Path, split: str, frame_ids: Sequence[str]) -> None:
    """List `frame_ids` as `split`. The usual splits all get a file, because trainers open each of them."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in {"train", "val", "test", split}:
        listed = frame_ids if name == split else ()
        (folder / f"{name}.txt").write_text("".join(f"{frame_id}\n" for frame_id in listed), "utf-8")


def copy_stride(stored_ids: Collection[str]) -> int | None:
    """A round number above every frame id, or None unless they are all numbers."""
    if not all(frame_id.isdecimal() for frame_id in stored_ids):
        return None
    return int(10 ** len(str(max(map(int, stored_ids), default=0))))


def copied_id(frame_id: str, copy: int, stride: int | None) -> str:
    """Numeric ids stay numeric, since MMDetection3D reads them as integers."""
    if copy == 0:
        return frame_id
    return f"{frame_id}.{copy}" if stride is None else f"{copy * stride + int(frame_id):0{len(frame_id)}d}"


def refuse_repeated_ids(written: Sequence[str], source: Path) -> None:
    if len(set(written)) < len(written):
        raise InputError(f"{source} already holds copies, whose ids new ones would take; copy its source")
