"""A removal laser makes a sector's echoes seem too near, and the sensor drops them (Cao et al. 2023)."""

import math

import numpy as np

from askance.lidar.perturbations.condition import Condition
from askance.lidar.perturbations.lasers.sectors import bearing_of, in_sector
from askance.lidar.scene import Scene

# An object is ahead if its centre is within the first of these angles of the heading that holds any.
_AHEAD = np.radians([15, 45])


def target_of(scene: Scene) -> int | None:
    """The index of the nearest object ahead, if there is one."""
    x, y = (scene.objects.boxes[:, :2] - scene.origin[:2]).T
    places = (x + 1j * y) * np.exp(-1j * scene.heading)
    for angle in _AHEAD:
        if len(ahead := np.flatnonzero(np.abs(np.angle(places)) <= angle)):
            return int(ahead[np.abs(places[ahead]).argmin()])
    return None


class Removal(Condition):
    name, kind = "removal", "lasers"
    axis, wording = "erased sector (°)", "{:g}° erased by a laser"
    severities, limits = (10, 20, 45), (0, 45)

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        target, erased = target_of(scene), []
        for span, boxes, origin in scene.each_sweep():
            bearing = scene.heading if target is None else bearing_of(boxes[target], origin)
            erased.append(in_sector(scene.points[span], origin, bearing, math.radians(self.amount)))
        return scene.keeping(~np.concatenate(erased))
