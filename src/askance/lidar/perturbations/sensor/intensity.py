"""Intensities that have drifted by a common factor, as from ageing or another calibration."""

from dataclasses import replace

import numpy as np

from askance.errors import InputError
from askance.lidar.perturbations.condition import Condition
from askance.lidar.scene import Scene


def _column(scene: Scene) -> int:
    if "intensity" not in scene.fields:
        raise InputError(f"the points have no intensity, only {', '.join(scene.fields)}")
    return scene.fields.index("intensity")


class Intensity(Condition):
    name, kind = "intensity", "sensor"
    axis, wording = "intensity factor", "{:g} times the intensity"
    clean, severities, limits = 1, (0.75, 0.5, 0.25), (0, 10)

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        points = scene.points.copy()
        values = points[:, _column(scene)]
        top = max(scene.intensity_max or 0, values.max(initial=0))
        drifted = np.minimum(values * np.float32(self.amount), top)
        # A sensor that reports whole numbers still does, and its files may hold nothing else.
        values[:] = np.rint(drifted) if top > 1 and (values == np.rint(values)).all() else drifted
        return replace(scene, points=points)

    @classmethod
    def amounts_for(cls, scene: Scene) -> tuple[float, ...]:
        _column(scene)
        return cls.severities
