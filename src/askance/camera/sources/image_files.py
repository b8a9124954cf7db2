"""Finds image files in folders, and reads them as frames."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from askance.arrays import Array, Floats
from askance.camera.images import decode_file, size_of, three_channels
from askance.camera.labels import Labels
from askance.camera.sources.frames import Frame
from askance.errors import InputError
from askance.io.files import natural_key, visible_names
from askance.io.receipts import written_by

# Unrelated stills from one dashboard camera correlate below 0.3, and frames 0.2 s apart above 0.65.
_MIN_CORRELATION = 0.5
# In image sizes. A box may start a little past the edge, as when its object has just left the picture.
_MAX_LABEL_START = 1.1


@dataclass(frozen=True)
class ImageFile:
    path: Path
    sequence: str
    #: Whether it is the video frame after the previous file. With None, their correlation decides.
    follows: bool | None = None
    time_s: float | None = None


#: Gives an image's ground-truth boxes, or None if it has not been labelled.
Labeller = Callable[[ImageFile], Labels | None]


def files_below(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The files with these suffixes in `folder` and its subfolders, in natural order, a folder's own first.

    Links are followed, and each folder is read once. Hidden entries are left out, and so are subfolders
    that Askance wrote, which may hold attacked images.
    """
    found, visited, waiting = [], set(), [folder]
    while waiting:
        parent = waiting.pop()
        if (real := parent.resolve()) in visited or (parent != folder and written_by(parent)):
            continue
        visited.add(real)
        with os.scandir(parent) as entries:
            folders = {entry.name for entry in entries if entry.is_dir()}
        found += [parent / name for name in visible_names(parent, suffixes) if name not in folders]
        shown = (name for name in folders if not name.startswith((".", "__MACOSX")))
        waiting += [parent / name for name in sorted(shown, key=natural_key, reverse=True)]
    return found


def split_folder(folder: Path, split: str | None) -> Path:
    """The subfolder named `split`. By default that is `val` if there is one, and otherwise `folder`."""
    if split is None:
        return folder / "val" if (folder / "val").is_dir() else folder
    present = sorted(path.name for path in folder.iterdir() if path.is_dir())
    if split not in present:
        raise InputError(
            f"{folder} has no split {split!r}; it holds {', '.join(present[:10]) or 'no folder'}"
        )
    return folder / split


def name_parts(name: str) -> tuple[str, ...]:
    """The folders and file in a path that any system wrote, without steps that lead up or nowhere."""
    return tuple(part for part in re.split(r"[/\\:\0]", name) if part not in ("", ".", ".."))


def match_names(names: Sequence[str], files: Sequence[ImageFile], source: object) -> dict[Path, str]:
    """For each image that has one, the name among those of a label file or folder that ends its path.

    Suffixes do not count, since images get converted. Names often begin with another machine's folders, so
    they are all shortened from the front until one fits.
    """
    parts = {name: name_parts(os.path.splitext(name)[0]) for name in names}  # noqa: PTH122 (not our paths)
    for length in range(max(map(len, parts.values()), default=0), 0, -1):
        by_tail = defaultdict(list)
        for name, own in parts.items():
            by_tail[own[-length:]].append(name)
        matched: dict[Path, str] = {}
        folders: dict[str, Path] = {}
        for path in (file.path for file in files):
            tails = ((*path.parent.parts, path.stem)[-count:] for count in range(length, 0, -1))
            if fitting := next(filter(None, map(by_tail.get, tails)), None):
                name, *others = [own for own in fitting if own.endswith(path.name)] or fitting
                if others or folders.setdefault(name, path.parent) != path.parent:
                    raise InputError(
                        f"{source} does not say which {path.name} it labels; give each image's folder too"
                    )
                matched[path] = name
        if matched:
            return matched
    return {}


def read_files(root: Path, files: Sequence[ImageFile], labels: Labeller | None) -> Iterator[Frame]:
    """A frame for each of `files`, named by its path from `root`."""
    sequence, before = None, None
    for file in files:
        decoded = decode_file(file.path)
        image, follows = three_channels(decoded.pixels, file.path), file.follows
        if follows is None:
            detail = _detail_vector(image)
            follows = before is not None and float(detail @ before) > _MIN_CORRELATION
            before = detail
        name = file.path.relative_to(root).as_posix()
        frame = Frame(name, image, file.sequence, follows and file.sequence == sequence, file.time_s)
        if stored := labels(file) if labels else None:
            stored = replace(stored, image_size=size_of(image), image_turned=decoded.turned)
            _refuse_far_labels(stored, file.path)
            frame = replace(frame, labels=stored.objects, stored_labels=stored)
        yield frame
        sequence = file.sequence


def _refuse_far_labels(labels: Labels, image: Path) -> None:
    if (labels.boxes[:, :2] > np.multiply(labels.image_size, _MAX_LABEL_START)).any():
        cause = (
            "the image carries a turn in its EXIF tags; were the labels made without it"
            if labels.image_turned
            else "were the images resized after labelling, or x and y exchanged"
        )
        size = "{} × {}".format(*labels.image_size)
        raise InputError(f"a label lies far outside {image}, which is {size}; {cause}?")


def _detail_vector(image: Array) -> Floats:
    """A high-pass filtered thumbnail as a unit vector. The filter removes the layout that all roads share."""
    step = max(min(image.shape[:2]) // 180, 1)
    small = cv2.resize(image[::step, ::step, 1], (48, 27), interpolation=cv2.INTER_AREA).astype(np.float32)
    detail: Floats = (small - cv2.GaussianBlur(small, (0, 0), 2)).ravel()
    return detail / max(float(np.linalg.norm(detail)), 1e-6)
