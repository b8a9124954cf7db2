"""Recognising a dataset's format from its layout."""

import math
from collections.abc import Iterator
from pathlib import Path

from askance.errors import InputError
from askance.io.files import require_utf8
from askance.io.receipts import refuse_unfinished
from askance.lidar.datasets.adapted import AdaptedDataset
from askance.lidar.datasets.base import Dataset
from askance.lidar.datasets.custom import CloudFolderDataset, CustomDataset, RobotLogDataset
from askance.lidar.datasets.kitti import KittiDataset, KittiTrackingDataset
from askance.lidar.datasets.kitti.raw import KittiRawDataset
from askance.lidar.datasets.options import (
    ORIGIN,
    TRANSFORM,
    ClassMap,
    DatasetOptions,
    Numbers,
    parse_class_map,
    parse_numbers,
)


def formats() -> Iterator[type[Dataset]]:
    """In the order in which they are tried. The later ones load libraries that the earlier do not need."""
    yield from (KittiTrackingDataset, KittiDataset, CustomDataset, RobotLogDataset, KittiRawDataset)
    from askance.lidar.datasets.nuscenes import NuScenesDataset

    yield NuScenesDataset
    from askance.lidar.datasets.waymo import WaymoParquetDataset, WaymoProcessedDataset

    yield from (WaymoProcessedDataset, WaymoParquetDataset, CloudFolderDataset)


def _format_of(root: Path, path: str | Path) -> type[Dataset]:
    for dataset_type in formats():
        if dataset_type.recognises(root):
            return dataset_type
    names = "; ".join(dataset_type.format for dataset_type in formats())
    raise InputError(f"{path} does not have the layout of any format that Askance reads ({names})")


def open_dataset(
    path: str | Path,
    split: str | None = None,
    *,
    usual_split: str = "val",
    limit: int | None = None,
    every: int = 1,
    sample: int | None = None,
    intensity_max: float | None = None,
    topic: str | None = None,
    sweeps: int | None = None,
    labels_only: bool = False,
    transform: Numbers | None = None,
    class_map: ClassMap | None = None,
    origin: Numbers | None = None,
    tf_frame: str | None = None,
    labels: str | Path | None = None,
) -> Dataset:
    """Open the dataset at `path`.

    Args:
        split: The split to read. Without one, `usual_split` if the data has it, else every frame.
        limit: Keep only the first frames.
        every: Keep one frame in this many.
        sample: Of the frames that remain, keep this many, spread over the drives.
        intensity_max: The top of the scans' intensity range, where the format does not state it.
        topic: The point cloud topic of a robot log.
        sweeps: How many turns of the sensor make a nuScenes cloud. By default, as many as the model states,
            else 10.
        labels_only: No scan will be read, so keep the labelled frames whose scans are absent.
        transform: X, Y, Z, roll, pitch and yaw, in metres and degrees, from the data's frame to the model's.
        class_map: From the data's class names to the model's.
        origin: Where the sensor is, in the data's frame.
        tf_frame: The frame of a log's TF tree to move its clouds into, before any `transform`.
        labels: A folder of box files, for a log or for clouds in the custom layout.
    """
    root = Path(path).expanduser().absolute()
    if not root.exists():
        raise InputError(f"there is no dataset at {path}")
    require_utf8(root.parts, root)
    refuse_unfinished(root)
    if any(count is not None and count < 1 for count in (limit, every, sample, sweeps)):
        raise InputError("limit, every, sample and sweeps must be at least 1")
    if intensity_max is not None and not 0 < intensity_max < math.inf:
        raise InputError(f"the top of the intensity range must be above 0, not {intensity_max}")
    options = DatasetOptions(
        split=split,
        usual_split=usual_split,
        limit=limit,
        every=every,
        sample=sample,
        intensity_max=intensity_max,
        topic=topic,
        sweeps=sweeps,
        labels_only=labels_only,
        transform=parse_numbers(transform, TRANSFORM, "--transform"),
        class_map=parse_class_map(class_map),
        origin=parse_numbers(origin, ORIGIN, "--origin"),
        tf_frame=tf_frame,
        labels=None if labels is None else Path(labels).expanduser().absolute(),
    )
    dataset_type = _format_of(root, path)
    if tf_frame is not None and dataset_type is not RobotLogDataset:
        raise InputError(f"{path} is not a robot log, so it has no TF tree; use --transform for --tf-frame")
    if labels is not None and not issubclass(dataset_type, CustomDataset | RobotLogDataset):
        raise InputError(f"--labels is for logs and your own clouds; {path} is {dataset_type.format} data")
    dataset = dataset_type(root, options)
    if sample is not None:
        dataset.keep_sample(sample)
    options = dataset.options
    if any((options.transform, options.class_map, options.origin, tf_frame, dataset.settings.intensity_max)):
        return AdaptedDataset(dataset, options)
    return dataset
