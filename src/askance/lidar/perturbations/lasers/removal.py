"""A removal laser makes a sector's echoes seem too near, and the sensor drops them (Cao et al. 2023)."""

import math

import numpy as np

from askance.lidar.perturbations.condition import Condition
from askance.lidar.perturbations.lasers.sectors import bearing_of, in_sector
from askance.lidar.scene import Scene

# The road ahead: the vehicle's own lane, widening with distance as a bend would, as far as harm counts.
_HALF_LANE_M, _BEND, _REACH_M = 2.0, math.radians(15), 40.0
_IN_FRONT = math.radians(45)


def target_of(scene: Scene) -> int | None:
    """The index of the nearest object on the road ahead or, failing that, anywhere in front."""
    x, y = (scene.objects.boxes[:, :2] - scene.origin[:2]).T
    places = (x + 1j * y) * np.exp(-1j * scene.heading)
    ranges_m, angles = np.abs(places), np.abs(np.angle(places))
    in_front = angles <= _IN_FRONT
    on_road = in_front & (ranges_m <= _REACH_M) & ((np.abs(places.imag) <= _HALF_LANE_M) | (angles <= _BEND))
    candidates = np.flatnonzero(on_road if on_road.any() else in_front)
    return int(candidates[ranges_m[candidates].argmin()]) if len(candidates) else None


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
