"""Gaussian noise on each measured range. A point stays on its ray."""

from dataclasses import replace

import numpy as np

from askance.lidar.perturbations.condition import Condition
from askance.lidar.scene import Scene


class Jitter(Condition):
    name, kind = "jitter", "sensor"
    axis, wording = "range noise (m)", "{:g} m of range noise"
    severities, limits = (0.02, 0.06, 0.1), (0, 1)

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        points = scene.points.copy()
        errors_m = rng.standard_normal(len(points), np.float32) * np.float32(self.amount)
        for rows, _, origin in scene.each_sweep():
            rays = [points[rows, axis] - np.float32(origin[axis]) for axis in range(3)]
            ranges_m = np.sqrt(sum((ray * ray for ray in rays), np.float32(1e-12)))
            # No point may pass through the sensor.
            growth = np.maximum(errors_m[rows] / ranges_m, -0.9)
            for axis, ray in enumerate(rays):
                points[rows, axis] += growth * ray
        return replace(scene, points=points)
