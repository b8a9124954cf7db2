"""Comparing the points of cars."""

import numpy as np
from scipy.spatial import KDTree

from askance.geometry import box_owners, iou_3d


def cars_of(scene):
    return np.char.lower(scene.objects.labels) == "car"


def car_scales(scene, scale):
    """(N, 3) scales that leave all but the cars alone; `scale` is one factor, or one for each axis."""
    return np.where(cars_of(scene)[:, None], np.ones(3) * scale, 1.0)


def car_clouds(scene):
    owners = box_owners(scene.points, scene.objects.boxes)
    return [scene.points[owners == car, :3] for car in np.flatnonzero(cars_of(scene))]


def chamfer_m(cloud, truth):
    """The mean distance to the nearest point of the other cloud, averaged over both directions."""
    if len(cloud) == 0:
        return np.inf
    return (KDTree(truth).query(cloud)[0].mean() + KDTree(cloud).query(truth)[0].mean()) / 2


def cars_found(detector, scene):
    """Whether each car has a box of its class, scoring 0.1 or more, at an IoU of 0.7."""
    [found] = detector([scene.points])
    boxes = found.boxes[(found.labels == "Car") & (found.scores >= 0.1)]
    return iou_3d(scene.objects.boxes[cars_of(scene)], boxes).max(axis=1, initial=0) >= 0.7
