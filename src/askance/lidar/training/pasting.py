"""Pastes objects from a database into a scan (ground-truth sampling), without leaving clues to their boxes.

Cutting a box-shaped hole for each object, as is usual, draws the label on the ground. Here an object goes
only where there is room, leaves the road under it alone, and hides what lies behind its own points.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.geometry import iou_bev, nms_bev
from askance.geometry.containment import box_members
from askance.kernels.jit import kernel
from askance.lidar.boxes import Objects
from askance.lidar.scene import Scene
from askance.lidar.training.ground import Ground

# The mean and spread of the height of KITTI's labels above the lowest ground points nearby.
_LIFT_M, _LIFT_SPREAD_M = 0.03, 0.04
# Points this close to the bottom of a box are road.
_ROAD_M = 0.08
# The chance that a point strays outside its box, by its distance from a face. Fitted to KITTI's train cars.
_STRAY_AT_FACE, _STRAY_FADE_M, _STRAY_FAR, _STRAY_REACH_M, _STRAY_JITTER_M = 0.7, 0.03, 0.06, 0.25, 0.015
# Space is free if the box, raised by this much and widened by this much, holds at most this many points.
_CLEARANCE_M, _MARGIN_M, _FEW_POINTS = 0.25, 0.1, 8
# A range image for occlusion, with cells about one beam and one firing of a 64-beam sensor across.
_AZIMUTHS, _SLOPES, _SLOPE_STEP = 2048, 160, 0.007


def find_free_space(
    scene: Scene, ground: Ground, boxes: Floats, most: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """The rows of at most `most` candidate `boxes` that fit into the scene, and those boxes on its ground."""
    standing = boxes.copy()
    standing[:, 2] = ground.heights(boxes) + rng.normal(_LIFT_M, _LIFT_SPREAD_M, len(boxes)) + boxes[:, 5] / 2
    room = standing + np.array([0, 0, _CLEARANCE_M, 2 * _MARGIN_M, 2 * _MARGIN_M, 0, 0])
    crowding = np.bincount(box_members(scene.points, room)[1], minlength=len(boxes))
    free = np.flatnonzero(crowding <= _FEW_POINTS)
    free = free[~iou_bev(room[free], scene.objects.boxes).any(axis=1)]
    kept = free[nms_bev(room[free], np.zeros(len(free)), 0.0, most)]
    return kept, standing[kept]


@kernel
def _range_image_cell(points: Floats, row: int, origin: Floats) -> tuple[int, float]:
    """A point's cell in the range image, and its horizontal distance from the sensor."""
    x, y, z = points[row, 0] - origin[0], points[row, 1] - origin[1], points[row, 2] - origin[2]
    distance = math.sqrt(x * x + y * y) + 1e-6
    # A pseudo-angle from the L1 norm. It sorts as the azimuth does, and is far cheaper than atan2.
    quarter = y / (abs(x) + abs(y) + 1e-6)
    azimuth = int(((quarter if x >= 0 else 2 - quarter) + 1) * (_AZIMUTHS / 4)) % _AZIMUTHS
    slope = int(min(max(z / distance / _SLOPE_STEP + _SLOPES / 2, 0), _SLOPES - 1))
    return azimuth * _SLOPES + slope, distance


@kernel
def _not_occluded(points: Floats, pasted: Floats, protected: Ints, origin: Floats) -> Mask:
    nearest = np.full(_AZIMUTHS * _SLOPES, np.inf, np.float32)
    for row in range(len(pasted)):
        cell, distance = _range_image_cell(pasted, row, origin)
        nearest[cell] = min(nearest[cell], distance)
    seen = np.empty(len(points), np.bool_)
    for row in range(len(points)):
        cell, distance = _range_image_cell(points, row, origin)
        seen[row] = distance < nearest[cell]
    for row in protected:
        seen[row] = True
    return seen


def with_stray_points(points: Floats, box: Floats, rng: np.random.Generator) -> Floats:
    """An object's points, relative to its centre, without the road and with some points outside its box.

    Real objects have points just outside their labels, which stay behind when the object is shrunk. A network
    that never saw any takes them for the outline. They are made by mirroring points across a nearby face.
    """
    points = points[points[:, 2] > _ROAD_M - box[5] / 2]
    cos, sin = math.cos(box[6]), math.sin(box[6])
    axes = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    local = points[:, :3] @ axes.T + rng.normal(0, _STRAY_JITTER_M, (len(points), 3))
    depths = box[3:6] / 2 - np.column_stack([np.abs(local[:, :2]), local[:, 2]])
    faces, depth = depths.argmin(axis=1), np.abs(depths.min(axis=1))
    chances = (_STRAY_AT_FACE * np.exp(-depth / _STRAY_FADE_M) + _STRAY_FAR) * (depth < _STRAY_REACH_M)
    rows = np.flatnonzero(rng.random(len(points)) < chances * rng.uniform(0, 2))
    local[rows, faces[rows]] = np.copysign(box[3 + faces[rows]] / 2 + depth[rows], local[rows, faces[rows]])
    return np.concatenate([points, np.column_stack([local[rows] @ axes, points[rows, 3:]])], dtype=np.float32)


def paste(scene: Scene, objects: Objects, clouds: Sequence[Floats]) -> Scene:
    """Add objects whose `clouds` are relative to their centres. They occlude only unlabelled points."""
    if not len(objects):
        return scene
    pasted = np.concatenate(clouds)
    pasted[:, :3] += np.repeat(objects.boxes[:, :3].astype(np.float32), list(map(len, clouds)), axis=0)
    labelled = box_members(scene.points, scene.objects.boxes)[0]
    scene = scene.keeping(_not_occluded(scene.points, pasted, labelled, scene.origin))
    points, sweeps = np.concatenate([scene.points, pasted]), scene.sweeps
    if sweeps is not None:
        still = np.broadcast_to(objects.boxes[:, [0, 1, 2, 6]], (len(sweeps.poses), len(objects), 4))
        starts = np.append(sweeps.starts[:-1], len(points))
        sweeps = replace(sweeps, starts=starts, poses=np.concatenate([sweeps.poses, still], axis=1))
    everything = Objects.joined([scene.objects, objects])
    return replace(scene, points=points, objects=everything, sweeps=sweeps, source_rows=None)
