"""What a simulated sensor looks at."""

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
    """The ground and the things on it. The labelled things come first, and then the clutter."""

    ground: Ground
    objects: Objects
    #: (C, 7) boxes.
    clutter: Floats
    #: For each thing, its index in `all_shapes`.
    shapes: Ints
    #: (things, 2): each one's reflectivity, and the share of rays that its paint loses.
    paints: Floats
    #: For each object, about how much of it is in the sensor's sight, from 0 to 1.
    visibility: Floats
    #: Decides the noise of each ray, whatever it hits.
    noise_seed: int
