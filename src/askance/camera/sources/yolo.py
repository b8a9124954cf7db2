"""YOLO datasets: a `data.yaml` that names the splits and classes, and a label file for each image."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from askance.camera.images import IMAGE_SUFFIXES
from askance.camera.labels import Labels
from askance.camera.sources.image_files import ImageFile, Labeller, files_below, match_names, name_parts
from askance.errors import MISSHAPEN, InputError, as_input_error
from askance.io.files import read_cells, read_lines, read_text, visible_names
from askance.io.yaml_files import read_yaml
from askance.limits import MAX_CONFIG_BYTES, MAX_FRAME_TEXT_BYTES

YAML_SUFFIXES = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
# Other YAML files, such as a camera's calibration, need not even parse.
_NAMES_KEY = re.compile(rb"""(?:^(?:\xef\xbb\xbf)?|[{,]\s*)["']?names["']? *:""", re.MULTILINE)
_SPLITS = ("val", "valid", "validation", "test", "train")
# A box may reach past the image, but numbers beyond this are no fractions of it.
_LARGEST_FRACTION = 2


def settings_in(folder: Path) -> Path | None:
    """The YAML file in `folder` that describes a dataset: `data.yaml`, or the only one with class names."""
    paths = [
        path
        for path in (folder / name for name in visible_names(folder, YAML_SUFFIXES))
        if path.is_file() and path.stat().st_size <= MAX_CONFIG_BYTES and _NAMES_KEY.search(path.read_bytes())
    ]
    paths = [path for path in paths if path.stem == "data"] or paths
    if len(paths) > 1:
        raise InputError(f"{folder} has both {paths[0].name} and {paths[1].name}; name one of them")
    return paths[0] if paths else None


def split_images(settings: Path, split: str | None) -> list[Path] | None:
    """The images of a split, by default of the first in `_SPLITS`. None if `settings` names no split."""
    content = read_yaml(settings)
    # CVAT keeps the names that its users gave, such as "Validation".
    present = [key for name in _SPLITS for key in content if str(key).lower() == name and content[key]]
    if not present:
        return None
    split = "val" if split == "valid" and split not in present else split or present[0]
    if split not in present:
        raise InputError(f"{settings} has no split {split!r}; it has {', '.join(present)}")
    images = []
    for entry in content[split] if isinstance(content[split], list) else [content[split]]:
        # Alone, the end of `valid/images` or `images/val` would be another folder of images.
        shortest = 2 if len(name_parts(str(entry))) == 2 and "images" in name_parts(str(entry)) else 1
        place = _located(f"{content.get('path') or ''}/{entry}", settings, shortest)
        if place.is_dir():
            images += files_below(place, IMAGE_SUFFIXES)
            continue
        within = place.parent.relative_to(settings.parent)
        images += [_located(f"{within}/{line}", settings) for _, line in read_lines(place)]
    return list(dict.fromkeys(images))


def _located(written: str, settings: Path, shortest: int = 1) -> Path:
    """The longest tail of a path that exists below the settings. It is often another machine's path."""
    parts = name_parts(written)
    for start in range(len(parts) - shortest + 1):
        if (path := settings.parent.joinpath(*parts[start:])).exists():
            return path
    raise InputError(
        f"{settings} leads to {'/'.join(parts)}, which is not in its folder. Choose another --split, move "
        "it to the dataset's root, or name the folder of images and give this file as --labels"
    )


def _label_path(image: Path) -> Path:
    """Where YOLO's trainers look: in `labels` in place of the last `images`, or else beside the image."""
    for folder in image.parents:
        if folder.name == "images":
            if (labels := folder.with_name("labels")).is_dir():
                return (labels / image.relative_to(folder)).with_suffix(".txt")
            break
    return image.with_suffix(".txt")


def own_labeller(files: Sequence[ImageFile], settings: Path | None) -> Labeller | None:
    """For the label files that lie where YOLO's trainers look. None if there are none."""
    paths = {file.path: _label_path(file.path) for file in files}
    first = next(((image, path) for image, path in paths.items() if path.is_file()), None)
    if first is None:
        return None
    described = settings or _description_near(first[1].parent)
    # Without a list of classes, text beside an image or text that starts with a word is something else.
    if described is None and (first[0].parent == first[1].parent or read_text(first[1])[:1].isalpha()):
        return None
    return _labeller(paths, described)


def named_labeller(folder: Path, files: Sequence[ImageFile]) -> Labeller | None:
    """For the label files in a folder of any name. None if it has none for these images."""
    names = [path.relative_to(folder).as_posix() for path in files_below(folder, (".txt",))]
    own = {image: folder / name for image, name in match_names(names, files, folder).items()}
    # The images of a folder without any label file have not been labelled.
    labelled = {image.parent for image in own}
    paths = {file.path: own.get(file.path) for file in files if file.path.parent in labelled}
    return _labeller(paths, _description_near(next(iter(own.values())).parent)) if own else None


def _description_near(folder: Path) -> Path | None:
    """The nearest list of classes or YAML file. The root is at most three folders above the labels."""
    for parent in (folder, *folder.parents[:3]):
        lists = (parent / name for name in _NAME_LISTS if (parent / name).is_file())
        if found := settings_in(parent) or next(lists, None):
            return found
    return None


def _labeller(paths: Mapping[Path, Path | None], described: Path | None) -> Labeller:
    classes, has_keypoints = _read_description(described) if described else (None, False)

    def label(file: ImageFile) -> Labels | None:
        path = paths.get(file.path)
        if file.path not in paths or (path and not path.parent.is_dir()):
            return None
        # An image without objects needs no file.
        rows = read_cells(path, MAX_FRAME_TEXT_BYTES) if path and path.is_file() else ()
        return _parse(rows, classes, has_keypoints, path)

    return label


def _read_description(path: Path) -> tuple[dict[int, str], bool]:
    """The class names by number, and whether each box is followed by keypoints."""
    if path.suffix.lower() not in YAML_SUFFIXES:
        return dict(enumerate(map(str.strip, read_text(path, MAX_CONFIG_BYTES).splitlines()))), False
    content = read_yaml(path)
    with as_input_error(f"{path} has no list or mapping of class names", *MISSHAPEN):
        names = content["names"]
        numbered = enumerate(names) if isinstance(names, list) else names.items()
        return {int(number): str(name) for number, name in numbered}, "kpt_shape" in content


def _parse(
    rows: Iterable[tuple[int, list[str]]], classes: dict[int, str] | None, has_keypoints: bool, path: object
) -> Labels:
    boxes, names = [], []
    for line, cells in rows:
        with as_input_error(f"{path}, line {line}, is no YOLO label", ValueError):
            number, *values = map(float, cells[:5] if has_keypoints else cells)
            if len(values) < 4 or len(values) % 2:
                raise ValueError("give a class and then x, y, width and height, or the corners of a polygon")
            if not all(abs(value) <= _LARGEST_FRACTION for value in values):
                raise ValueError("its numbers must be fractions of the image's width and height, not pixels")
            if not number.is_integer() or number < 0 or (classes is not None and number not in classes):
                raise ValueError(f"no class has the number {number:g}; they are counted from 0")
        if len(values) > 4:
            corners = np.reshape(values, (-1, 2))
            values = [*(corners.min(axis=0) + corners.max(axis=0)) / 2, *np.ptp(corners, axis=0)]
        boxes.append(values)
        names.append(f"{number:.0f}" if classes is None else classes[int(number)])
    return replace(Labels.checked(boxes, names, path), layout="cxcywh", normalised=True)
