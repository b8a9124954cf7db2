"""Dirt on the sensor's window: nothing returns from one sector, at any elevation."""

import math

import numpy as np

from askance.arrays import Floats
from askance.lidar.perturbations.condition import Condition
from askance.lidar.scene import Scene

# A scan without a gap this wide goes all round.
_MIN_GAP = math.radians(45)


def _labelled_arc(scene: Scene, azimuths: Floats) -> tuple[float, float] | None:
    """The start and width of the arc that was scanned and labelled. None if that is the full circle."""
    stride = len(azimuths) // 4000 + 1
    seen = azimuths[::stride]
    if scene.view is not None:
        seen = seen[scene.view.holds_points(scene.points[::stride])]
    if len(seen) == 0:
        return None
    seen = np.sort(seen % math.tau)
    gaps = np.diff(seen, prepend=seen[-1] - math.tau)
    widest = gaps.argmax()
    return (float(seen[widest]), math.tau - float(gaps[widest])) if gaps[widest] > _MIN_GAP else None


class Blocked(Condition):
    name, kind = "blocked", "sensor"
    axis, wording = "view blocked (°)", "{:g}° of blocked view"
    severities, limits = (10, 20, 40), (0, 360)

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        azimuths = np.empty(len(scene.points), np.float32)
        for sweep, (rows, _, origin) in enumerate(scene.each_sweep()):
            x, y = (scene.points[rows, axis] - np.float32(origin[axis]) for axis in range(2))
            # The dirt turns with the vehicle.
            azimuths[rows] = np.arctan2(y, x) - (scene.sweeps.turn(sweep) if scene.sweeps else 0)
        width, place = math.radians(self.amount), rng.random()
        if arc := _labelled_arc(scene, azimuths):
            start = arc[0] + place * (arc[1] - width)
        else:
            start = place * math.tau - width / 2
        turns = (azimuths - np.float32(start)) / np.float32(math.tau)
        return scene.keeping((turns - np.floor(turns)).astype(float) * (1 - 1e-9) >= self.amount / 360)
