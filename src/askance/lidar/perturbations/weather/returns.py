"""The range and reflectivity of each return, and the scene in which weather has changed them."""

from dataclasses import dataclass, replace

import numpy as np

from askance.arrays import Floats, Ints
from askance.errors import InputError
from askance.lidar.scene import Scene

#: For scans that measure no intensity. It is about the median of KITTI's.
TYPICAL_REFLECTIVITY = 0.25
#: The receiver sees none of the beam before the first range, and all of it after the second.
OVERLAP_M = (0.9, 1.0)


def overlap(range_m: Floats) -> Floats:
    """The share of the beam that the receiver sees."""
    return np.interp(range_m, OVERLAP_M, (0, 1))


@dataclass(frozen=True, eq=False)
class Returns:
    scene: Scene
    #: From the sensor, where it was during the return's own sweep.
    range_m: Floats
    #: Intensity as a share of its full scale.
    reflectivity: Floats
    #: None if the scan measures no intensity.
    full_scale: float | None

    @classmethod
    def of(cls, scene: Scene) -> "Returns":
        range_m = np.zeros(len(scene.points), np.float32)
        for rows, _, origin in scene.each_sweep():
            for axis in range(3):
                range_m[rows] += (scene.points[rows, axis] - np.float32(origin[axis])) ** 2
        # The models divide by the range.
        range_m = np.maximum(np.sqrt(range_m), 1e-3)

        intensity = np.zeros_like(range_m)
        if "intensity" in scene.fields:
            np.maximum(scene.points[:, scene.fields.index("intensity")], 0, out=intensity)
        # Exporters fill the field with zeros if the sensor has none.
        if not (lit := np.count_nonzero(intensity > 0)):
            return cls(scene, range_m, np.full_like(range_m, TYPICAL_REFLECTIVITY), None)
        full_scale = scene.intensity_max or 1.0
        # Some sensors, such as Waymo's, report retroreflectors far above their scale.
        if np.count_nonzero(intensity > full_scale) > lit / 2:
            raise InputError(
                f"most intensities are above {full_scale:g}, and weather needs the top of their range. "
                "State it, as in --intensity-max 255"
            )
        return cls(scene, range_m, intensity / np.float32(full_scale), full_scale)

    def changed(self, transmission: Floats, range_m: Floats, replaced: Ints, reflectivity: Floats) -> Scene:
        """The scene with each return dimmed by `transmission` and moved along its ray to `range_m`.

        The rows `replaced` are echoes of the weather itself, and get `reflectivity` instead.
        """
        scene, points = self.scene, self.scene.points.copy()
        stretch = range_m / self.range_m - 1
        for rows, _, origin in scene.each_sweep():
            for axis in range(3):
                points[rows, axis] += (points[rows, axis] - np.float32(origin[axis])) * stretch[rows]
        if self.full_scale is not None:
            intensity = points[:, scene.fields.index("intensity")]
            intensity *= transmission
            intensity[replaced] = np.minimum(reflectivity, 1) * self.full_scale
        return replace(scene, points=points)
