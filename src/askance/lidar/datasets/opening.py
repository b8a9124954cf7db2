"""Recognising a dataset's format from its layout."""

import math
from pathlib import Path

from askance.errors import InputError
from askance.lidar.datasets.base import Dataset, DatasetOptions
from askance.lidar.datasets.kitti import KittiDataset

FORMATS: tuple[type[Dataset], ...] = (KittiDataset,)


def open_dataset(
    path: str | Path,
    split: str | None = None,
    *,
    usual_split: str = "val",
    limit: int | None = None,
    every: int = 1,
    intensity_max: float | None = None,
    topic: str | None = None,
) -> Dataset:
    """Open the dataset at `path`.

    Args:
        split: The split to read. Without one, `usual_split` if the data has it, else every frame.
        limit: Keep only the first frames.
        every: Keep one frame in this many.
        intensity_max: The top of the scans' intensity range, where the format does not state it.
        topic: The point cloud topic of a robot log.
    """
    root = Path(path).expanduser().absolute()
    if not root.exists():
        raise InputError(f"there is no dataset at {path}")
    if every < 1 or (limit is not None and limit < 1):
        raise InputError("limit and every must be at least 1")
    if intensity_max is not None and not 0 < intensity_max < math.inf:
        raise InputError(f"the top of the intensity range must be above 0, not {intensity_max}")
    for dataset_type in FORMATS:
        if dataset_type.recognises(root):
            return dataset_type(root, DatasetOptions(split, usual_split, limit, every, intensity_max, topic))
    names = ", ".join(dataset_type.format for dataset_type in FORMATS)
    raise InputError(f"{path} does not have the layout of any format that Askance reads ({names})")
