"""Physically consistent scaling: each object is scanned again, at its new size, along the sensor's own rays.

The rays are recovered from the points (`rays`, `rows`). An object's original returns form a depth image of
it, into which each ray is cast again (`casting`). Rays that a shrunken object no longer stops end on an
estimate of the background (`background`). Ranges in this package are horizontal distances from the sensor.
"""

from askance.lidar.perturbations.scaling.rescan.scenes import rescan

__all__ = ["rescan"]
