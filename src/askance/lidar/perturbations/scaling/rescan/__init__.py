"""Physically consistent scaling: each object is scanned again, at its new size, along the sensor's own rays.

The rays are recovered from the points (`rays`, `rows`). An object's old returns are a depth image of it, into
which each ray is cast anew (`casting`). Rays that it no longer stops end on what lies around (`background`).
"""

from askance.lidar.perturbations.scaling.rescan.scenes import rescan

__all__ = ["rescan"]
