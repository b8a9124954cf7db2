"""Returns that are lost at random, each as likely as any other."""

import numpy as np

from askance.lidar.perturbations.condition import Condition
from askance.lidar.scene import Scene


class Dropout(Condition):
    name, kind = "dropout", "sensor"
    axis, wording = "share of returns lost", "{:.0%} of returns lost"
    severities, limits = (0.06, 0.18, 0.3), (0, 1)

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        return scene.keeping(rng.random(len(scene.points), np.float32) >= self.amount)
