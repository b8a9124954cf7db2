"""Finds free road ahead of the vehicle, where a spoofed car can stand."""

import math

import numpy as np

from askance.arrays import Floats
from askance.geometry.boxes3d import covered_shares
from askance.geometry.containment import box_members
from askance.lidar.harm.phantoms import on_nothing
from askance.lidar.scene import Scene

#: The distance from the sensor to the car's near end, as Sun et al. place it.
GAP_M = (5.0, 8.0)
# Places are tried within these angles of the heading: in the vehicle's lane first, and then beside it.
_BEARINGS = np.radians(np.repeat([6, 15, 28], 16))
# What is added to a car's box to make the column that must be empty, and a square that holds them all.
_COLUMN_M, _SURROUNDINGS_M = np.array([0, 0, 0, 0.6, 0.6, 20, 0]), (28, 28, 20)
_LEAST_POINTS, _FLAT_M, _HEADROOM_M = 10, 0.3, 2.5
# Snow and fog leave returns above any road. Where no place is bare, this share of them is put up with.
_MOST_CLUTTER = 0.1


def free_place(scene: Scene, size_m: Floats, aspect: float, rng: np.random.Generator) -> Floats | None:
    """A box of `size_m`, turned by `aspect` from the line of sight, on road that the scan shows to be bare.

    None if there is no such place within the labelled view.
    """
    depth_m = abs(size_m[0] * math.cos(aspect)) + abs(size_m[1] * math.sin(aspect))
    ranges_m = rng.uniform(*GAP_M, len(_BEARINGS)) + depth_m / 2
    bearings = scene.heading + rng.uniform(-_BEARINGS, _BEARINGS)
    boxes = np.tile([*scene.origin, *size_m, aspect], (len(bearings), 1))
    boxes[:, [0, 1, 6]] += np.column_stack(
        [ranges_m * np.cos(bearings), ranges_m * np.sin(bearings), bearings]
    )
    points = scene.points[next(scene.each_sweep())[0]]
    points = points.take(
        box_members(points, np.array([[*scene.origin, *_SURROUNDINGS_M, scene.heading]]))[0], 0
    )

    best, least_clutter = None, _MOST_CLUTTER
    for box in boxes[covered_shares(boxes + _COLUMN_M, scene.objects.boxes) == 0]:
        heights_m = points[box_members(points, box[None] + _COLUMN_M)[0], 2]
        if len(heights_m) < _LEAST_POINTS or (road_m := np.median(heights_m)) > scene.origin[2]:
            continue
        box[2], rises_m = road_m + size_m[2] / 2, heights_m - road_m
        clutter = np.mean((np.abs(rises_m) > _FLAT_M) & (rises_m < _HEADROOM_M))
        if clutter < least_clutter and on_nothing(box[None], scene.objects.boxes, scene)[0]:
            best, least_clutter = box, float(clutter)
            if clutter == 0:
                break
    return best
