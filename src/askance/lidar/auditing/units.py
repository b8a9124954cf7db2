"""The former place of `resampling`."""

from askance.lidar.auditing.resampling import ResamplingUnits as Units

__all__ = ["Units"]
