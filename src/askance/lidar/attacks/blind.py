"""The blind attack: one scale for every object."""

from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats
from askance.lidar.attacks.base import Rules, SizeAttack
from askance.lidar.boxes import Objects


@dataclass(frozen=True)
class BlindAttack(SizeAttack):
    name: str
    #: σ for length, width and height.
    sigmas: tuple[float, ...]

    def scales(self, objects: Objects, rules: Rules) -> Floats:
        return 1 + np.outer(rules.targets(objects), self.sigmas)
