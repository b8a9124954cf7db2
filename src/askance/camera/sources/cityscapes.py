"""Cityscapes' stills and sequences, with boxes from its instance masks."""

import re
from pathlib import Path

import numpy as np

from askance.camera.detections import Detections
from askance.camera.images import read_pixels
from askance.camera.sources.folders import files_below, split_folder
from askance.camera.sources.stills import ImageFile
from askance.errors import InputError

_FPS = 17
_FOLDERS = ("leftImg8bit", "leftImg8bit_sequence")
_NAME = re.compile(r"(.+_\d+)_(\d+)_leftImg8bit")
# An instance's id is its class's id × 1000 plus its number. A smaller id is a crowd or no object.
_CLASSES = {
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}


def find_images(root: Path, split: str | None) -> list[ImageFile] | None:
    """The images of a root (its stills, if it has both kinds) or of one of its image folders."""
    folders = (
        [root] if root.name in _FOLDERS else [root / name for name in _FOLDERS if (root / name).is_dir()]
    )
    if not folders:
        return None
    files: list[ImageFile] = []
    before = None
    for path in files_below(split_folder(folders[0], split), (".png", ".jpg")):
        if name := _NAME.fullmatch(path.stem):
            drive, number = name[1], int(name[2])
            follows = before == (drive, number - 1)
            files.append(
                ImageFile(path, files[-1].sequence if follows else path.stem, follows, number / _FPS)
            )
            before = drive, number
    return files


def read_labels(file: ImageFile) -> Detections | None:
    from scipy import ndimage  # Slow to import, and no other source needs it.

    images = next(folder for folder in file.path.parents if folder.name in _FOLDERS)
    name = f"{file.path.stem.removesuffix('_leftImg8bit')}_gtFine_instanceIds.png"
    path = images.parent / "gtFine" / file.path.parent.relative_to(images) / name
    if not path.is_file():
        return None
    instances = read_pixels(path)
    if instances.dtype != np.uint16:
        raise InputError(f"{path} is not a 16-bit grey image of instance ids")
    boxes, names = [], []
    for instance, extent in enumerate(ndimage.find_objects(instances), 1):
        if extent is not None and instance // 1000 in _CLASSES:
            rows, columns = extent
            boxes.append((columns.start, rows.start, columns.stop, rows.stop))
            names.append(_CLASSES[instance // 1000])
    return Detections.from_arrays(boxes, np.ones(len(boxes)), names, path)
