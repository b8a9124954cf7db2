"""What every attack is given, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from askance.arrays import Array
from askance.camera.attacks.goals import Aim
from askance.camera.detections import Detections


@dataclass(frozen=True)
class Target:
    """One image to attack."""

    image: Array
    clean: Detections
    aim: Aim
    rng: np.random.Generator


class Attempt(NamedTuple):
    image: Array
    #: Gradient steps or, for an attack without gradients, queries.
    steps: int
    #: For noise and darkening: the same at the greatest lesser strength that lost no object.
    harmless: Array | None = None
