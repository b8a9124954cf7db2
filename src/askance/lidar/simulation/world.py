"""A simulated world: the ground, and the actors that stand on it."""

from dataclasses import dataclass
from typing import NamedTuple

from askance.arrays import Floats, Ints
from askance.lidar.boxes import Objects

SENSOR_HEIGHT_M = 1.73


class Ground(NamedTuple):
    """A road that slopes and curves a little, between two raised verges."""

    slope_x: float
    slope_y: float
    bend_x: float
    bend_y: float
    #: The road's direction, and where its edges are across that direction.
    heading: float
    right_m: float
    left_m: float
    kerb_m: float

    def road_height(self, x: float, y: float) -> float:
        return (self.slope_x + self.bend_x * x) * x + (self.slope_y + self.bend_y * y) * y - SENSOR_HEIGHT_M


@dataclass(frozen=True, eq=False)
class World:
    """Arrays with a row for each actor list the labelled objects first, and then the clutter."""

    ground: Ground
    objects: Objects
    #: (C, 7) boxes.
    clutter: Floats
    #: For each actor, its index in `all_shapes`.
    shapes: Ints
    #: (actors, 2): each one's reflectivity, and the dropout rate of its paint.
    paints: Floats
    #: For each object, about how much of it is not occluded, from 0 to 1.
    visibility: Floats
    #: Seeds each ray's noise, which does not depend on what the ray hits.
    noise_seed: int
