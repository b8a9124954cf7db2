"""Recognising a dataset's format from its layout."""

import math
from collections.abc import Iterator
from pathlib import Path

from askance.errors import InputError
from askance.io.files import require_utf8
from askance.io.receipts import refuse_unfinished
from askance.lidar.datasets.base import Dataset, DatasetOptions
from askance.lidar.datasets.custom import CloudFolderDataset, CustomDataset, RobotLogDataset
from askance.lidar.datasets.kitti import KittiDataset, KittiTrackingDataset


def formats() -> Iterator[type[Dataset]]:
    """In the order in which they are tried. The later ones load libraries that the earlier do not need."""
    yield from (KittiTrackingDataset, KittiDataset, CustomDataset, RobotLogDataset)
    from askance.lidar.datasets.nuscenes import NuScenesDataset

    yield NuScenesDataset
    from askance.lidar.datasets.waymo import WaymoParquetDataset, WaymoProcessedDataset

    yield from (WaymoProcessedDataset, WaymoParquetDataset, CloudFolderDataset)


def open_dataset(
    path: str | Path,
    split: str | None = None,
    *,
    usual_split: str = "val",
    limit: int | None = None,
    every: int = 1,
    intensity_max: float | None = None,
    topic: str | None = None,
    sweeps: int | None = None,
    labels_only: bool = False,
) -> Dataset:
    """Open the dataset at `path`.

    Args:
        split: The split to read. Without one, `usual_split` if the data has it, else every frame.
        limit: Keep only the first frames.
        every: Keep one frame in this many.
        intensity_max: The top of the scans' intensity range, where the format does not state it.
        topic: The point cloud topic of a robot log.
        sweeps: How many turns of the sensor make a nuScenes cloud; 10 by default.
        labels_only: No scan will be read, so keep the labelled frames whose scans are absent.
    """
    root = Path(path).expanduser().absolute()
    if not root.exists():
        raise InputError(f"there is no dataset at {path}")
    require_utf8(root.parts, root)
    refuse_unfinished(root)
    if any(count is not None and count < 1 for count in (limit, every, sweeps)):
        raise InputError("limit, every and sweeps must be at least 1")
    if intensity_max is not None and not 0 < intensity_max < math.inf:
        raise InputError(f"the top of the intensity range must be above 0, not {intensity_max}")
    options = DatasetOptions(split, usual_split, limit, every, intensity_max, topic, sweeps, labels_only)
    for dataset_type in formats():
        if dataset_type.recognises(root):
            return dataset_type(root, options)
    names = "; ".join(dataset_type.format for dataset_type in formats())
    raise InputError(f"{path} does not have the layout of any format that Askance reads ({names})")
