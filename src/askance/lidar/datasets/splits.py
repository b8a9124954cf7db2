"""Splits kept as lists of frame ids in `ImageSets`, and the ids of copied frames."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from askance.errors import InputError
from askance.io.files import read_lines

EVERY_FRAME = "all"


def unpadded_id(frame_id: str) -> str:
    """A numeric id without its leading zeros, so that `7` and `000007` compare equal."""
    return (frame_id.lstrip("0") or "0") if frame_id.isdecimal() else frame_id


def match_ids(wanted: Iterable[str], stored: Collection[str]) -> dict[str, str | None]:
    """For each `wanted` id, the `stored` one that equals it, leading zeros aside; or None."""
    spellings = {unpadded_id(name): name for name in stored} | {name: name for name in stored}
    return {name: spellings.get(name) or spellings.get(unpadded_id(name)) for name in wanted}


def refuse_unknown(asked: str | None, known: Collection[str], where: Path) -> None:
    if asked not in (None, EVERY_FRAME, *known):
        raise InputError(f"no split {asked!r} in {where}; there is {', '.join([*known, EVERY_FRAME])}")


def listed_ids(folder: Path, split: str) -> Iterator[str]:
    return (line for _, line in read_lines(folder / f"{split}.txt"))


def read_split(folder: Path, split: str, stored_ids: Collection[str], where: Path) -> list[str]:
    """The ids that a split lists, once each and spelt as they are stored."""
    frame_ids = {}
    for listed, frame_id in match_ids(listed_ids(folder, split), stored_ids).items():
        if frame_id is None:
            raise InputError(f"{folder / split}.txt lists {listed!r}, which is not in {where}")
        frame_ids[frame_id] = True
    return list(frame_ids)


def write_splits(out: Path, split: str, written: Sequence[str], source: Path) -> None:
    """List what was `written` as `split`. The usual splits all get a file, because trainers open each."""
    refuse_repeated_ids(written, source)
    (out / "ImageSets").mkdir(parents=True, exist_ok=True)
    for name in {"train", "val", "test", split}:
        listed = written if name == split else ()
        (out / f"ImageSets/{name}.txt").write_text("".join(f"{line}\n" for line in listed), "utf-8")


def copy_stride(stored_ids: Collection[str]) -> int | None:
    """What is added to a numeric id for each copy: a power of ten above every id. None for other ids."""
    if not all(frame_id.isdecimal() for frame_id in stored_ids):
        return None
    return int(10 ** len(str(max(map(int, stored_ids), default=0))))


def copied_id(frame_id: str, copy: int, stride: int | None) -> str:
    """The id of a frame's copy. Numeric ids stay numeric, since MMDetection3D reads them as integers."""
    if copy == 0:
        return frame_id
    return f"{frame_id}.{copy}" if stride is None else f"{copy * stride + int(frame_id):0{len(frame_id)}d}"


def refuse_repeated_ids(written: Sequence[str], source: Path) -> None:
    if len(set(written)) < len(written):
        raise InputError(f"{source} already holds copies, whose ids new copies would reuse; use the original")
