"""Lasers that have failed, or a cheaper sensor: only some beams remain, evenly spread."""

import math

import numpy as np

from askance.errors import InputError
from askance.lidar.perturbations.beam_numbers import beam_numbers
from askance.lidar.perturbations.condition import Condition
from askance.lidar.scene import Scene


class Beams(Condition):
    name, kind = "beams", "sensor"
    axis, wording = "beams", "{:g} beams"
    clean, severities, limits, whole = math.inf, (48, 32, 16), (1, math.inf), True

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        if len(scene.points) == 0:
            return scene
        beams, count = beam_numbers(scene)
        if self.amount > count:
            raise InputError(f"the sensor has only {count} beams")
        # In this order the first half is every second beam, the first quarter every fourth, and so on.
        order = sorted(range(count), key=lambda beam: f"{beam:010b}"[::-1])
        kept = np.zeros(count, bool)
        kept[order[: int(self.amount)]] = True
        return scene.keeping(kept.take(beams))

    @classmethod
    def amounts_for(cls, scene: Scene) -> tuple[float, ...]:
        """The benchmarks' severities are of 64 beams."""
        _, count = beam_numbers(scene)
        return tuple(amount * count // 64 for amount in cls.severities)
