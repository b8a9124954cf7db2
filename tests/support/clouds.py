"""Comparing the points of cars."""

import numpy as np
from scipy.spatial import KDTree

from askance.geometry import box_owners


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
