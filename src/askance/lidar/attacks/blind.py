"""Scales every object alike. ScAR calls this blind because it uses neither the detector nor the data."""

from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats
from askance.lidar.attacks.base import Rules, SizeAttack
from askance.lidar.boxes import Objects


@dataclass(frozen=True)
class BlindAttack(SizeAttack):
    name: str
    #: The relative change of length, width and height: scale = 1 + σ.
    sigmas: tuple[float, ...]

    def scales(self, objects: Objects, rules: Rules) -> Floats:
        return 1 + np.outer(rules.targets(objects), self.sigmas)
