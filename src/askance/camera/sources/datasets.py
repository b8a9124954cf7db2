"""The folder layouts of BDD100K and Cityscapes, and Cityscapes' labels."""

import re
from pathlib import Path

import numpy as np

from askance.camera.images import IMAGE_SUFFIXES, decode_file
from askance.camera.labels import Labels
from askance.camera.sources.image_files import ImageFile, files_below, split_folder
from askance.errors import InputError

_BDD_TRACKING_FPS = 5
# A tracking frame is VIDEO/VIDEO-NUMBER.jpg, counted from 1.
_BDD_TRACKING_NAME = re.compile(r"(.+)/\1-(\d{1,9})")
_BDD_VIDEO_NAME = re.compile(r"[0-9a-f]{8}-[0-9a-f]{8}")

_CITYSCAPES_FPS = 17
_CITYSCAPES_FOLDERS = ("leftImg8bit", "leftImg8bit_sequence")
_CITYSCAPES_NAME = re.compile(r"(.+_\d+)_(\d+)_leftImg8bit")
# An instance's id is its class's id × 1000 plus its number. A smaller id is a crowd or no object.
_CITYSCAPES_CLASSES = {
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}


def bdd100k_images(root: Path, split: str | None) -> list[ImageFile] | None:
    """The stills of a BDD100K root or, if it has none, its tracking sequences. None if `root` is not one."""
    for name in ("images/100k", "images/10k", "100k", "10k"):
        if (root / name).is_dir():
            # The names are hexadecimal, so natural order would shuffle them.
            paths = sorted(files_below(split_folder(root / name, split), IMAGE_SUFFIXES))
            return [ImageFile(path, name, follows=False) for path in paths]
    tracking = root / "images/track" if (root / "images/track").is_dir() else root / "images"
    if not tracking.is_dir():
        return None
    # A bare `images` folder may belong to another dataset, with another frame rate.
    surely_bdd, files = tracking.name == "track" or (root / "labels").is_dir(), []
    for path in files_below(split_folder(tracking, split), IMAGE_SUFFIXES):
        match = _BDD_TRACKING_NAME.fullmatch(f"{path.parent.name}/{path.stem}")
        if match is None or not (surely_bdd or _BDD_VIDEO_NAME.fullmatch(match[1])):
            return None
        files.append(ImageFile(path, match[1], True, (int(match[2]) - 1) / _BDD_TRACKING_FPS))
    return files or None


def cityscapes_images(root: Path, split: str | None) -> list[ImageFile] | None:
    """The images of a Cityscapes root or image folder, or None if `root` is neither.

    A root that has both stills and sequences gives its stills.
    """
    folders = (
        [root]
        if root.name in _CITYSCAPES_FOLDERS
        else [root / name for name in _CITYSCAPES_FOLDERS if (root / name).is_dir()]
    )
    if not folders:
        return None
    files: list[ImageFile] = []
    before = None
    for path in files_below(split_folder(folders[0], split), (".png", ".jpg")):
        if name := _CITYSCAPES_NAME.fullmatch(path.stem):
            drive, number = name[1], int(name[2])
            follows = before == (drive, number - 1)
            files.append(
                ImageFile(
                    path, files[-1].sequence if follows else path.stem, follows, number / _CITYSCAPES_FPS
                )
            )
            before = drive, number
    return files


def cityscapes_labels(file: ImageFile) -> Labels | None:
    """The boxes around the instances in an image's `gtFine` mask, or None if it has no mask."""
    from scipy import ndimage  # Slow to import, and no other source needs it.

    images = next(folder for folder in file.path.parents if folder.name in _CITYSCAPES_FOLDERS)
    name = f"{file.path.stem.removesuffix('_leftImg8bit')}_gtFine_instanceIds.png"
    path = images.parent / "gtFine" / file.path.parent.relative_to(images) / name
    if not path.is_file():
        return None
    instances = decode_file(path).pixels
    if instances.dtype != np.uint16:
        raise InputError(f"{path} is not a 16-bit grey image of instance ids")
    boxes, names = [], []
    for instance, extent in enumerate(ndimage.find_objects(instances), 1):
        if extent is not None and instance // 1000 in _CITYSCAPES_CLASSES:
            rows, columns = extent
            boxes.append((columns.start, rows.start, columns.stop, rows.stop))
            names.append(_CITYSCAPES_CLASSES[instance // 1000])
    return Labels.checked(boxes, names, path)
