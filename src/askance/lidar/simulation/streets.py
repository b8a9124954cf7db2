"""Laying out a world: a street with traffic, parked cars and clutter, or a car park of a given size."""

import math
import random
from collections.abc import Iterator

import numpy as np

from askance.lidar.boxes import Objects
from askance.lidar.shapes import KINDS, VARIANTS
from askance.lidar.simulation.sensor import VIEW_HALF_ANGLE, visible_shares
from askance.lidar.simulation.world import Ground, World

MAX_OBJECTS = 200

# Mean length, width and height, and the spread of each, close to those of KITTI's labels.
_SIZES = {
    "Car": ((3.9, 1.63, 1.53), (0.4, 0.1, 0.13)),
    "Van": ((5.05, 1.9, 2.2), (0.5, 0.12, 0.22)),
    "Truck": ((8.5, 2.5, 3.2), (1.2, 0.1, 0.3)),
    "Pedestrian": ((0.84, 0.66, 1.76), (0.13, 0.08, 0.11)),
    "Cyclist": ((1.76, 0.6, 1.74), (0.14, 0.08, 0.09)),
}
_LABEL_RANGE_M, _CLUTTER_RANGE_M, _LANE_M = 60.0, 85.0, 3.4
_MIN_VISIBLE = 0.35
_Size = tuple[float, float, float]
# Kind, box, shape, and its paint's reflectivity and dropout rate.
_Actor = tuple[str, tuple[float, ...], int, tuple[float, float]]


class _WorldBuilder:
    """A world being filled. Places are given along and across the road, with the sensor at (0, 0)."""

    def __init__(self, rng: random.Random, full_circle: bool, right_m: float, left_m: float) -> None:
        self.rng, self.full_circle = rng, full_circle
        heading = rng.gauss(0, 0.03) if rng.random() < 0.75 else rng.uniform(-0.5, 0.5)
        slopes = rng.gauss(0, 0.008), rng.gauss(0, 0.012)
        bends = rng.gauss(0, 6e-5), -abs(rng.gauss(0, 2e-4))
        self.ground = Ground(*slopes, *bends, heading, right_m, left_m, rng.uniform(0.03, 0.16))
        self.objects: list[_Actor] = []
        self.clutter: list[_Actor] = []
        # The sensor's own car comes first.
        self._taken = [(-1.0, 0.0, 3.5, 1.1)]

    def spots(self, min_gap_m: float, mean_gap_m: float) -> Iterator[float]:
        """Random places along the road."""
        along = -_CLUTTER_RANGE_M if self.full_circle else -min_gap_m
        while (along := along + min_gap_m + self.rng.expovariate(1 / mean_gap_m)) < _CLUTTER_RANGE_M:
            yield along

    def position(self, along: float, across: float) -> tuple[float, float]:
        cos, sin = math.cos(self.ground.heading), math.sin(self.ground.heading)
        return along * cos - across * sin, along * sin + across * cos

    def in_view(self, along: float, across: float, range_m: float) -> bool:
        x, y = self.position(along, across)
        return math.hypot(x, y) < range_m and (
            self.full_circle or abs(math.atan2(y, x)) < VIEW_HALF_ANGLE - 0.05
        )

    def size_of(self, kind: str) -> _Size:
        # One draw is common to the three sides, since a long car tends to be wide too.
        common = self.rng.gauss(0, 0.6)
        length, width, height = (
            mean + spread * min(max(common + self.rng.gauss(0, 0.8), -2.5), 2.5)
            for mean, spread in zip(*_SIZES[kind], strict=True)
        )
        return length, width, height

    def reserve(self, along: float, across: float, size: _Size, turn: float) -> bool:
        """Claim this footprint if nothing stands there yet, and return whether that succeeded."""
        cos, sin = abs(math.cos(turn)), abs(math.sin(turn))
        half_along, half_across = (size[0] * cos + size[1] * sin) / 2, (size[0] * sin + size[1] * cos) / 2
        for u, v, half_u, half_v in self._taken:
            if abs(across - v) < half_across + half_v + 0.2 and abs(along - u) < half_along + half_u + 0.2:
                return False
        self._taken.append((along, across, half_along, half_across))
        return True

    def put(self, kind: str, along: float, across: float, size: _Size, turn: float = 0.0) -> None:
        rng, ground, (x, y) = self.rng, self.ground, self.position(along, across)
        floor = ground.road_height(x, y) + (0 if ground.right_m < across < ground.left_m else ground.kerb_m)
        # Clutter is long and the ground is not level, so it reaches into the ground.
        sunk = 0 if kind in _SIZES else 0.03 * size[0]
        yaw = (ground.heading + turn + math.pi) % math.tau - math.pi
        box = (x, y, floor + (size[2] - sunk) / 2, size[0], size[1], size[2] + sunk, yaw)
        dark = kind in ("Car", "Van") and rng.random() < 0.35
        paint = (0.02, rng.uniform(0.1, 0.5)) if dark else (rng.uniform(0.05, 0.45), rng.uniform(0, 0.06))
        shape = KINDS.index(kind) * VARIANTS + int(rng.random() * VARIANTS)
        (self.objects if kind in _SIZES else self.clutter).append((kind, box, shape, paint))

    def try_object(self, kind: str, along: float, across: float, turn: float) -> None:
        if self.in_view(along, across, _LABEL_RANGE_M) and self.reserve(
            along, across, size := self.size_of(kind), turn
        ):
            self.put(kind, along, across, size, turn)

    def try_clutter(self, kind: str, along: float, across: float, size: _Size, turn: float = 0.0) -> None:
        footprint = (0.5, 0.5, 0) if kind == "tree" else size
        if self.reserve(along, across, footprint, turn):
            self.put(kind, along, across, size, turn)

    def vehicle(self) -> str:
        share = self.rng.random()
        return "Car" if share < 0.9 else "Van" if share < 0.98 else "Truck"

    def world(self, min_visible: float) -> World:
        """The finished world, without the objects that are too well hidden for anyone to label."""
        actors = self.objects + self.clutter
        boxes, count = np.array([box for _, box, _, _ in actors]).reshape(-1, 7), len(self.objects)
        visibility = visible_shares(boxes, np.array([kind != "tree" for kind, *_ in actors], bool), count)
        kept = np.flatnonzero(visibility >= min_visible).tolist()
        actors = [self.objects[index] for index in kept] + self.clutter
        return World(
            self.ground,
            Objects(boxes[kept], np.array([self.objects[index][0] for index in kept], str)),
            boxes[count:],
            np.array([shape for _, _, shape, _ in actors], np.int64),
            np.array([paint for *_, paint in actors]).reshape(-1, 2),
            visibility[kept],
            self.rng.getrandbits(62),
        )


def _add_traffic(builder: _WorldBuilder, lanes: range) -> None:
    rng, mean_gap_m = builder.rng, builder.rng.uniform(15, 70)
    for lane in lanes:
        direction = math.pi if lane > 0 and rng.random() < 0.8 else 0.0
        for along in builder.spots(6.5, mean_gap_m):
            across, turn = lane * _LANE_M + rng.gauss(0, 0.25), direction + rng.gauss(0, 0.04)
            builder.try_object(builder.vehicle(), along, across, turn)


def _add_junction(builder: _WorldBuilder, along: float) -> None:
    rng = builder.rng
    for _ in range(rng.randint(2, 6)):
        turn = rng.choice((-1, 1)) * math.pi / 2 + rng.gauss(0, 0.1 if rng.random() < 0.5 else 0.8)
        builder.try_object(builder.vehicle(), along + rng.uniform(-4, 4), rng.uniform(-22, 22), turn)


def _add_parking(builder: _WorldBuilder, edge_m: float, side: int) -> float:
    """Park a row of cars beyond the edge of the lanes, or none. Gives the width that it takes."""
    rng, style = builder.rng, builder.rng.random()
    if style < 0.3:
        return 0.3
    parallel = style < 0.75
    angle = 0.0 if parallel else rng.choice((math.pi / 2, math.pi / 2, 0.9, -0.9))
    width_m, min_gap_m = (2.5, 5.2) if parallel else (5.4, 2.8)
    for along in builder.spots(min_gap_m, rng.uniform(1.5, 14)):
        turn = angle + (math.pi if rng.random() < 0.5 + 0.3 * side else 0) + rng.gauss(0, 0.04)
        kind = "Car" if rng.random() < 0.92 else "Van"
        builder.try_object(kind, along, edge_m + side * (width_m / 2 + rng.gauss(0, 0.15)), turn)
    return width_m


def _add_pavement(builder: _WorldBuilder, edge_m: float, side: int) -> None:
    rng, between = builder.rng, builder.rng.uniform
    for along in builder.spots(1, between(25, 150)):
        builder.try_object("Pedestrian", along, edge_m + side * between(0.4, 2.2), between(-math.pi, math.pi))
    for along in builder.spots(5, between(3, 30)):
        across, choice = edge_m + side * between(0.4, 2.4), rng.random()
        if choice < 0.35:
            builder.try_clutter("pole", along, across, (width := between(0.08, 0.3), width, between(2.2, 7)))
        elif choice < 0.7:
            builder.try_clutter("tree", along, across, (width := between(3, 6), width, between(6, 10)))
        elif choice < 0.85:
            size = between(1, 4.5), between(0.8, 2), between(0.6, 2)
            builder.try_clutter("bush", along, across + side, size, between(-0.3, 0.3))
        else:
            size = between(0.5, 3), between(0.4, 1.6), between(0.7, 2.2)
            builder.try_clutter("block", along, across + side, size, between(-0.3, 0.3))


def _add_frontage(builder: _WorldBuilder, line_m: float, side: int, gap_at_m: float) -> None:
    """Houses, walls, hedges and yards along one side, except where a road joins."""
    rng, between = builder.rng, builder.rng.uniform
    built_up, start = between(0.1, 1), -_CLUTTER_RANGE_M if builder.full_circle else 0.0
    while start < _CLUTTER_RANGE_M:
        length, setback = between(7, 20), between(0, 7)
        along, start = start + length / 2, start + length + between(0, 4)
        if abs(along - gap_at_m) < length / 2 + 6:
            continue
        if setback > 1.5 and rng.random() < 0.5:
            kind, depth = rng.choice((("hedge", 0.9), ("fence", 0.05), ("block", 0.25)))
            builder.try_clutter(kind, along, line_m + side * 0.5, (length, depth, between(0.6, 2)))
        if rng.random() < built_up:
            builder.try_clutter("block", along, line_m + side * (setback + 5), (length, 10, between(4, 12)))
            continue
        across, width = line_m + side * between(4, 22), between(3, 9)
        builder.try_clutter(
            rng.choice(("tree", "bush")), along, across, (width, width, width * between(0.6, 1.6))
        )
        if rng.random() < 0.4:
            builder.try_object(
                "Car", along + between(-5, 5), line_m + side * between(3, 12), between(-math.pi, math.pi)
            )


def street(rng: random.Random, full_circle: bool) -> World:
    lanes = range(-rng.choice((0, 0, 1)), rng.choice((1, 2, 2, 3)))
    edges = {-1: (lanes[0] - 0.5) * _LANE_M, 1: (lanes[-1] + 0.5) * _LANE_M}
    builder = _WorldBuilder(rng, full_circle, edges[-1] - rng.uniform(0.3, 3), edges[1] + rng.uniform(0.3, 3))
    junction_m = rng.uniform(10, 45) if rng.random() < 0.35 else math.inf
    if junction_m < math.inf:
        _add_junction(builder, junction_m)
    _add_traffic(builder, lanes)
    for side, edge_m in edges.items():
        for along in builder.spots(3, 200):
            builder.try_object(
                "Cyclist", along, edge_m - side * 0.4, (side > 0) * math.pi + rng.gauss(0, 0.1)
            )
        pavement_m = edge_m + side * _add_parking(builder, edge_m, side)
        _add_pavement(builder, pavement_m, side)
        _add_frontage(builder, pavement_m + side * 3, side, junction_m)
    return builder.world(_MIN_VISIBLE)


def car_park(rng: random.Random, full_circle: bool, count: int) -> World:
    """Exactly `count` cars, hidden ones included, in bays around the sensor."""
    builder = _WorldBuilder(rng, full_circle, -200.0, 200.0)
    bays = [
        (5.6 * row, 2.6 * column)
        for row in range(-14, 15)
        for column in range(-30, 31)
        if column or abs(row) > 1
    ]
    bays = sorted(
        (bay for bay in bays if builder.in_view(*bay, 80) and math.hypot(*bay) > 4),
        key=lambda bay: math.hypot(*bay),
    )
    for along, across in rng.sample(bays[: max(3 * count, 60)], count):
        builder.put(
            "Car", along, across, builder.size_of("Car"), rng.choice((0, math.pi)) + rng.uniform(-0.06, 0.06)
        )
    for along, across, turn in ((95, 0, math.pi / 2), (-95, 0, math.pi / 2), (0, 95, 0), (0, -95, 0)):
        builder.put("block", along, across, (180, 10, 12), turn)
    return builder.world(0.0)
