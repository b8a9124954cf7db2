"""The former place of `resampling`."""

from askance.lidar.auditing.resampling import ResamplingUnits as Units
from askance.lidar.auditing.resampling import frame_resampling

__all__ = ["Units", "frame_resampling"]
