"""A sensor that is mounted otherwise than the model expects. The same returns appear in another place."""

import math
from abc import abstractmethod

import numpy as np

from askance.geometry.rigid import pose_matrix
from askance.lidar.perturbations.condition import Condition
from askance.lidar.scene import Scene


class _Mounting(Condition):
    kind, signed = "mounting", True

    @abstractmethod
    def pose(self) -> tuple[float, ...]:
        """The sensor's pose where it should be, with x ahead: x, y, z, roll, pitch and yaw."""

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        if self.amount == 0:
            return scene
        mount = pose_matrix((*scene.origin, 0, 0, math.degrees(scene.heading)))
        return scene.displaced_by(mount @ np.linalg.inv(mount @ pose_matrix(self.pose())))


class Pitch(_Mounting):
    name, axis, wording = "pitch", "pitch, nose down (°)", "{:g}° of pitch"
    severities, limits = (0.5, 1, 2), (-15, 15)

    def pose(self) -> tuple[float, ...]:
        return 0, 0, 0, 0, self.amount, 0


class Roll(_Mounting):
    name, axis, wording = "roll", "roll, right side down (°)", "{:g}° of roll"
    severities, limits = (0.5, 1, 2), (-15, 15)

    def pose(self) -> tuple[float, ...]:
        return 0, 0, 0, self.amount, 0, 0


class Height(_Mounting):
    name, axis, wording = "height", "height above the expected (m)", "{:+g} m of height"
    severities, limits = (0.1, 0.25, 0.5), (-3, 10)

    def pose(self) -> tuple[float, ...]:
        return 0, 0, self.amount, 0, 0, 0
