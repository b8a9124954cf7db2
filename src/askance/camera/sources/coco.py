"""Reads box labels in COCO's JSON format."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from askance.camera.labels import Labels
from askance.camera.sources.image_files import ImageFile, Labeller, files_below, match_names
from askance.errors import MISSHAPEN, InputError, as_input_error
from askance.io.files import read_text

#: Roboflow puts this file into the folder of each split's images.
BESIDE_IMAGES = "_annotations.coco.json"


def coco_files(place: Path, files: Sequence[ImageFile]) -> list[Path]:
    """The COCO files that are at `place` for these images, if any."""
    paths = [place] if place.is_file() else files_below(place, (".json",))
    if len(paths) == 1:
        text = read_text(paths[0]).lstrip()
        return paths if text.startswith("{") and '"annotations"' in text and '"images"' in text else []
    paths = [path for path in paths if path.name == BESIDE_IMAGES or path.name.startswith("instances_")]
    splits = {file.path.parent.name for file in files}
    return [
        path for path in paths if {path.parent.name, path.stem.removeprefix("instances_")} & splits
    ] or paths


def coco_labeller(paths: Sequence[Path], files: Sequence[ImageFile]) -> Labeller:
    """An image that no file lists is unlabelled. One that is listed without annotations has no objects."""
    labelled: dict[Path, Labels] = {}
    for path in paths:
        beside = [file for file in files if file.path.parent == path.parent]
        with as_input_error(f"{path} does not hold COCO labels", *MISSHAPEN, RecursionError):
            own = _read(path, beside if beside and path.name == BESIDE_IMAGES else files)
        if twice := own.keys() & labelled.keys():
            raise InputError(
                f"{min(twice)} is labelled in {path} and in another file; name one with --labels"
            )
        labelled |= own
    return lambda file: labelled.get(file.path)


def _without_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Drops each outline as it is parsed, since they are most of a large file."""
    entry.pop("segmentation", None)
    return entry


def _read(path: Path, files: Sequence[ImageFile]) -> dict[Path, Labels]:
    content = json.loads(read_text(path), object_hook=_without_mask)
    # Some tools write an id as a number in one place and as text in another.
    classes = {str(category["id"]): category["name"] for category in content["categories"]}
    images = {image["file_name"]: image for image in content["images"]}
    if len({str(image["id"]) for image in images.values()}) < len(content["images"]):
        raise ValueError("two of its images have the same id or file_name")
    by_image = defaultdict(list)
    for entry in content["annotations"]:
        if str(entry["category_id"]) not in classes:
            raise ValueError(f"the category_id {entry['category_id']} is not among its categories")
        by_image[str(entry["image_id"])].append(entry)
    if strays := by_image.keys() - {str(image["id"]) for image in images.values()}:
        raise ValueError(f"the image_id {min(strays)} is not among its images")
    labelled = {}
    for image_path, name in match_names(list(images), files, path).items():
        image = images[name]
        entries = by_image[str(image["id"])]
        if any(len(entry.get("bbox") or ()) != 4 for entry in entries):
            raise ValueError(f"an annotation of {name} has no bbox of four numbers")
        labels = Labels.checked(
            [entry["bbox"] for entry in entries],
            [classes[str(entry["category_id"])] for entry in entries],
            path,
            [entry.get("iscrowd") in (1, "1") for entry in entries],
        )
        size = float(image.get("width") or 0), float(image.get("height") or 0)
        labelled[image_path] = replace(labels, layout="xywh", stated_size=size if min(size) > 0 else None)
    return labelled
