"""BDD100K's images and tracking sequences, and labels in its Scalabel and 2018 layouts."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from askance.camera.detections import Detections
from askance.camera.images import IMAGE_SUFFIXES
from askance.camera.sources.splits import split_folder
from askance.camera.sources.stills import ImageFile, files_below
from askance.errors import InputError
from askance.io.files import read_text

_TRACKING_FPS = 5
_OTHER_TASKS = ("lane", "drivable", "seg", "pose", "coco")


def find_images(root: Path, split: str | None) -> list[ImageFile] | None:
    """The stills of a BDD100K root or, if it has none, its tracking sequences. None if `root` is not one."""
    for name in ("images/100k", "images/10k", "100k", "10k"):
        if (root / name).is_dir():
            # The names are hexadecimal, so natural order would shuffle them.
            paths = sorted(files_below(split_folder(root / name, split), IMAGE_SUFFIXES))
            return [ImageFile(path, name, follows=False) for path in paths]
    tracking = root / "images/track" if (root / "images/track").is_dir() else root / "images"
    if not tracking.is_dir():
        return None
    paths = files_below(split_folder(tracking, split), IMAGE_SUFFIXES)
    # A tracking frame is VIDEO/VIDEO-NUMBER.jpg, counted from 1.
    numbers = [path.stem.removeprefix(f"{path.parent.name}-") for path in paths]
    if not paths or not all(n.isdecimal() and n != path.stem for n, path in zip(numbers, paths, strict=True)):
        return None
    return [
        ImageFile(path, path.parent.name, True, (int(number) - 1) / _TRACKING_FPS)
        for path, number in zip(paths, numbers, strict=True)
    ]


class ScalabelLabels:
    """Labels from one file, or from a folder of files for splits, sequences or single images."""

    def __init__(self, place: Path, files: Sequence[ImageFile]) -> None:
        paths = [place] if place.is_file() else files_below(place, (".json",))
        within = {path: path.relative_to(place).as_posix() for path in paths}
        paths = [path for path in paths if not any(task in within[path] for task in _OTHER_TASKS)]
        stems = {stem for file in files for stem in (file.path.stem, file.sequence)}
        self._own = {path.stem: path for path in paths if path.stem in stems}
        others = [path for path in paths if path.stem not in stems]
        split = files[0].path.parent.name
        self._shared_paths = [path for path in others if split in within[path]] or others
        self._read_own = functools.lru_cache(1)(read_labels)

    @functools.cached_property
    def _shared(self) -> dict[str, Detections]:
        return {stem: found for path in self._shared_paths for stem, found in read_labels(path).items()}

    def __call__(self, file: ImageFile) -> Detections | None:
        own = self._own.get(file.path.stem) or self._own.get(file.sequence)
        if own is None and file.follows and self._own:
            return None
        return (self._shared if own is None else self._read_own(own)).get(file.path.stem)


def _compact(entry: dict[str, Any]) -> Any:
    """Each label becomes a tuple as soon as it is parsed, since a split's file runs to a gigabyte."""
    if "category" not in entry:
        return entry
    box = entry.get("box2d")
    if not box or (entry.get("attributes") or {}).get("crowd"):
        return None
    xs, ys = sorted(map(float, (box["x1"], box["x2"]))), sorted(map(float, (box["y1"], box["y2"])))
    return (xs[0], ys[0], xs[1], ys[1]), str(entry["category"])


def read_labels(path: Path) -> dict[str, Detections]:
    """Each image's boxes, by its file name without the suffix."""
    text = read_text(path)
    try:
        content = json.loads(text, object_hook=_compact)
        if isinstance(content, dict):
            content = [content] if "name" in content else content["frames"]
        return {Path(record["name"]).stem: _boxes(record, path) for record in content}
    except InputError:
        raise
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        IndexError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"{path} does not hold BDD100K labels ({type(error).__name__}: {error})") from error


def _boxes(record: dict[str, Any], path: Path) -> Detections:
    # The first release has one file for each image, whose labels are the objects of its only frame.
    entries = record["frames"][0]["objects"] if "frames" in record else record.get("labels") or []
    labels = [entry for entry in entries if entry is not None]
    boxes, names = [label[0] for label in labels], [label[1] for label in labels]
    return Detections.from_arrays(boxes, [1] * len(labels), names, path)
