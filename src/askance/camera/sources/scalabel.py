"""Reads box labels in Scalabel's JSON format, and in the formats of BDD100K's 2018 release."""

import functools
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from askance.camera.labels import Labels
from askance.camera.sources.image_files import ImageFile, files_below
from askance.errors import InputError
from askance.io.files import read_text

_OTHER_TASKS = re.compile(r"(?<![a-z])(lane|drivable|seg|pose|coco)(?![a-z])")

#: Boxes keyed by the image's stem, then by the folder or video that its record names ("" if none).
Index = dict[str, dict[str, Labels]]


class ScalabelLabels:
    """Looks up an image's labels in one file, or in a folder with a file for each split, video or image."""

    def __init__(self, place: Path, files: Sequence[ImageFile]) -> None:
        self._place, self._stems = place, Counter(file.path.stem for file in files)
        within = {path: path.relative_to(place).as_posix() for path in _label_files(place)}
        folders = {file.path.parent.name for file in files}
        names = self._stems.keys() | folders
        own = dict.fromkeys(path for path in within if path != place and path.stem in names)
        # A label file whose folder has the name of an image folder labels only that folder's images.
        self._by_stem = {
            path.stem: path for path in own if path.parent.name not in folders or path.stem in folders
        }
        self._by_folder_and_stem = {(path.parent.name, path.stem): path for path in own}
        others = [path for path in within if path not in own]
        split = files[0].path.parent.name
        self._shared_paths = [path for path in others if split in within[path]] or others
        self._read_own = functools.lru_cache(1)(read_labels)

    @functools.cached_property
    def _shared(self) -> Index:
        index: Index = {}
        for path in self._shared_paths:
            for stem, by_folder in read_labels(path).items():
                index.setdefault(stem, {}).update(by_folder)
        return index

    def __call__(self, file: ImageFile) -> Labels | None:
        stem, folder = file.path.stem, file.path.parent.name
        unique = self._stems[stem] == 1
        folders_own = self._by_folder_and_stem.get((folder, stem)) or self._by_stem.get(folder)
        own = folders_own or self._by_stem.get(stem)
        # A BDD100K still may share its name with a tracking sequence, whose label file does not cover it.
        if own and (found := self._read_own(own).get(stem)):
            return self._choose(found, file, unambiguous=unique or folders_own is not None)
        # The shared file labels only stills and is slow to read, so it is skipped for video frames.
        if file.follows and self._by_folder_and_stem:
            return None
        return self._choose(self._shared.get(stem, {}), file, unambiguous=unique)

    def _choose(self, found: dict[str, Labels], file: ImageFile, *, unambiguous: bool) -> Labels | None:
        """The record in `found` that labels `file`. `unambiguous` says that no other image has its name."""
        if file.path.parent.name in found:
            return found[file.path.parent.name]
        if unambiguous and len(found) == 1:
            return next(iter(found.values()))
        if "" in found or (unambiguous and found):
            raise InputError(
                f"{self._place} does not say which {file.path.name} it labels; "
                "put the image's folder in each record's name, or in its videoName"
            )
        return None


def _label_files(place: Path) -> list[Path]:
    if place.is_file():
        return [place]
    paths = files_below(place, (".json",))
    return [path for path in paths if not _OTHER_TASKS.search(path.relative_to(place).as_posix())]


def _compact(entry: dict[str, Any]) -> Any:
    """Shrinks each label to a tuple as it is parsed, since a split's file can be a gigabyte."""
    if "category" not in entry and "box2d" not in entry:
        return entry
    box, attributes = entry.get("box2d"), entry.get("attributes") or {}
    if not box:
        return None
    if entry.get("category") in (None, ""):
        raise ValueError(f"the box {box} has no category")
    crowd = attributes.get("crowd", attributes.get("Crowd")) in (True, "true", "True", "1")
    return tuple(float(box[key]) for key in ("x1", "y1", "x2", "y2")), str(entry["category"]), crowd


def read_labels(path: Path) -> Index:
    text = read_text(path)
    try:
        content = json.loads(text, object_hook=_compact)
        if isinstance(content, dict):
            if not content.keys() & {"name", "frames"}:
                raise ValueError(f"it has no frames, but {', '.join(list(content)[:5])}")
            content = [content] if "name" in content else content["frames"]
        return _index(content, path)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(
            f"{path} does not hold Scalabel or BDD100K labels ({type(error).__name__}: {error})"
        ) from error


def _index(records: list[dict[str, Any]], path: Path) -> Index:
    index: Index = {}
    for record in records:
        name, boxes = PurePosixPath(record["name"].replace("\\", "/")), _boxes(record, path)
        folder = record.get("videoName") or name.parent.name
        first = index.setdefault(name.stem, {}).setdefault(folder, boxes)
        if first is not boxes and first.objects.to_json() != boxes.objects.to_json():
            raise InputError(f"{path} labels {record['name']!r} twice, with different boxes")
    return index


def _boxes(record: dict[str, Any], path: Path) -> Labels:
    # The first release has one file for each image, whose labels are the objects of its only frame.
    entries = record["frames"][0]["objects"] if "frames" in record else record.get("labels") or []
    labels = [entry for entry in entries if entry is not None and not isinstance(entry, dict)]
    boxes, names, is_crowd = zip(*labels, strict=True) if labels else ((), (), ())
    return Labels.checked(boxes, names, path, is_crowd)
