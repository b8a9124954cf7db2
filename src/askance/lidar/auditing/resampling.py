"""Chooses what the bootstrap resamples: drives or tracks if known, since one car appears in many frames."""

from dataclasses import dataclass

import numpy as np

from askance.arrays import Array, Ints
from askance.lidar.auditing.results import Resampled
from askance.lidar.datasets import Dataset, FrameResampling
from askance.lidar.datasets.label_table import LabelTable
from askance.metrics.intervals import Resampling

# With fewer drives than this, tracks give the more useful interval.
_ENOUGH_DRIVES = 8
_STRETCHES = 10
# Beyond this many, units are merged into groups. The groups are still independent, and the cost is bounded.
_MAX_UNITS = 1000


def _numbered(names: Array | list[str]) -> tuple[Ints, int]:
    """A unit number for each name, and the count of distinct names."""
    distinct, numbers = np.unique(names, return_inverse=True)
    return numbers * min(len(distinct), _MAX_UNITS) // len(distinct), len(distinct)


def frame_resampling(dataset: Dataset, seed: int) -> tuple[FrameResampling, Resampled]:
    """Whole drives; stretches of consecutive frames if there is just one drive; else single frames."""
    drives = [dataset.drive_id(frame_id) for frame_id in dataset.frame_ids]
    if None in drives:
        units, count = _numbered(np.arange(len(drives)))
        resampled = Resampled(unit="frame", count=count)
    elif len(set(drives)) > 1:
        units, count = _numbered([str(drive) for drive in drives])
        resampled = Resampled(unit="drive", count=count)
    else:
        units, count = _numbered(np.arange(len(drives)) * _STRETCHES // len(drives))
        resampled = Resampled(unit="stretch", count=count)
    return FrameResampling(Resampling(min(count, _MAX_UNITS), seed), units), resampled


@dataclass(frozen=True, eq=False)
class ResamplingUnits:
    resampled: Resampled
    resampling: Resampling
    #: The unit of each labelled object.
    of_objects: Ints
    #: For figures such as AP, whose false positives belong to no track.
    by_frame: FrameResampling

    @classmethod
    def of(cls, dataset: Dataset, labels: LabelTable, seed: int) -> "ResamplingUnits":
        by_frame, resampled = frame_resampling(dataset, seed)
        tracks = labels.objects.track_ids
        if tracks is None or (resampled.unit == "drive" and resampled.count >= _ENOUGH_DRIVES):
            return cls(resampled, by_frame.resampling, by_frame.frame_units[labels.frames], by_frame)
        units, count = _numbered(tracks)
        return cls(
            Resampled(unit="track", count=count), Resampling(min(count, _MAX_UNITS), seed), units, by_frame
        )
