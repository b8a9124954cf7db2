"""From a sensor's range image to points in the vehicle's frame."""

import math
from typing import NamedTuple

import numpy as np

from askance.arrays import Floats
from askance.kernels.jit import kernel


class Laser(NamedTuple):
    #: (4, 4).
    vehicle_from_sensor: Floats
    #: Each beam's inclination, lowest first; empty where they are spread evenly over `span`.
    inclinations: Floats
    span: tuple[float, float]


class PixelPoses(NamedTuple):
    """Where the vehicle was as each pixel was measured."""

    #: (H, W, 6): roll, pitch, yaw, x, y and z, from the vehicle to the world.
    poses: Floats
    #: (4, 4), at the frame's own time.
    vehicle_from_world: Floats


@kernel
def _transformed(matrix: Floats, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3],
    )


@kernel
def _turned(a: float, b: float, angle: float) -> tuple[float, float]:
    cos, sin = math.cos(angle), math.sin(angle)
    return a * cos - b * sin, a * sin + b * cos


@kernel
def _points(
    image: Floats, inclinations: Floats, azimuths: Floats, mount: Floats, poses: Floats, back: Floats
) -> Floats:
    points, count = np.empty((image.shape[0] * image.shape[1], 6), np.float32), 0
    cos, sin = np.cos(azimuths), np.sin(azimuths)
    for row, inclination in enumerate(inclinations):
        level, rise = math.cos(inclination), math.sin(inclination)
        for column in range(len(azimuths)):
            distance = image[row, column, 0]
            if not distance > 0:
                continue
            x, y, z = _transformed(
                mount, distance * level * cos[column], distance * level * sin[column], distance * rise
            )
            if poses.size:
                pose = poses[row, column]
                y, z = _turned(y, z, np.float64(pose[0]))
                z, x = _turned(z, x, np.float64(pose[1]))
                x, y = _turned(x, y, np.float64(pose[2]))
                x, y, z = _transformed(back, x + pose[3], y + pose[4], z + pose[5])
            points[count, 0], points[count, 1], points[count, 2] = x, y, z
            for channel in range(1, 4):
                points[count, 2 + channel] = image[row, column, channel]
            count += 1
    return points[:count]


def range_image_points(image: Floats, laser: Laser, motion: PixelPoses | None = None) -> Floats:
    """(P, 6) points from an (H, W, 4) image of range, intensity, elongation and the no-label-zone flag."""
    height, width, _ = image.shape
    inclinations, (low, high) = laser.inclinations, laser.span
    if len(inclinations) == 0:
        inclinations = low + (np.arange(height) + 0.5) / height * (high - low)
    mount = laser.vehicle_from_sensor
    azimuths = np.pi * (1 - (2 * np.arange(width) + 1) / width) - math.atan2(mount[1, 0], mount[0, 0])
    motion = motion or PixelPoses(np.empty((0, 0, 6), np.float32), np.eye(4))
    return _points(image, inclinations[::-1].copy(), azimuths, mount, *motion)
