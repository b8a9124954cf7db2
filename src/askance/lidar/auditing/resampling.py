"""Chooses what the bootstrap resamples: drives or tracks if known, since one car appears in many frames."""

from dataclasses import dataclass

from askance.arrays import Ints
from askance.lidar.auditing.results import Resampled
from askance.lidar.datasets import Dataset, FrameResampling
from askance.lidar.datasets.label_table import LabelTable
from askance.metrics.intervals import Resampling, resample_units

# With fewer drives than this, tracks give the more useful interval.
_ENOUGH_DRIVES = 8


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
        by_frame = FrameResampling.of([dataset.drive_id(frame_id) for frame_id in dataset.frame_ids], seed)
        tracks = labels.objects.track_ids
        if tracks is None or (by_frame.unit == "drive" and by_frame.count >= _ENOUGH_DRIVES):
            resampled = Resampled(unit=by_frame.unit, count=by_frame.count)
            return cls(resampled, by_frame.resampling, by_frame.frame_units[labels.frames], by_frame)
        resampling, units, count = resample_units(tracks, seed)
        return cls(Resampled(unit="track", count=count), resampling, units, by_frame)
