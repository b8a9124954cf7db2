"""The shapes of simulated and spoofed objects: convex parts in a unit box, stretched to the object's box.

In that box x (forward) and y run from -0.5 to 0.5, and z from 0 on the ground to 1.
"""

import functools
import math
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel

Span = tuple[float, float]


class Material(NamedTuple):
    #: Negative for painted parts, which take their reflectivity and dropout rate from the actor.
    reflectivity: float
    #: The share of rays that end here and bring no return.
    loss: float = 0.02
    #: The share of rays that pass through.
    clearness: float = 0.0
    #: How far into the part a return may lie.
    roughness_m: float = 0.0


PAINT = Material(-1.0, roughness_m=0.02)
GLASS = Material(0.03, loss=0.85, clearness=0.35)
RUBBER = Material(0.05, loss=0.15, roughness_m=0.03)
CLOTH = Material(-1.0, roughness_m=0.06)
PLATE = Material(0.9, loss=0.0)
SPOKES = Material(0.15, clearness=0.6)
LEAVES = Material(0.3, loss=0.05, clearness=0.25, roughness_m=0.6)
MESH = Material(0.25, clearness=0.65)


class Part(NamedTuple):
    """A block that may taper upwards, and whose upright edges may be cut off."""

    material: Material
    z: Span = (0.0, 1.0)
    x: Span = (-0.5, 0.5)
    #: Its extent along x at the top, if that differs.
    x_top: Span | None = None
    #: Half its width at the bottom and at the top.
    half_widths: Span = (0.5, 0.5)
    y: float = 0.0
    #: How much of each corner is cut, along x and along y.
    cut: Span = (0.0, 0.0)

    def planes(self) -> list[tuple[float, float, float, float]]:
        """Rows (a, b, c, d), with a·x + b·y + c·z <= d inside."""
        (low, high), (half, top_half) = self.z, self.half_widths

        def side(a: float, b: float, bottom: float, top: float) -> tuple[float, float, float, float]:
            lean = (top - bottom) / (high - low)
            return a, b, -lean, bottom - lean * low

        planes = [(0.0, 0.0, -1.0, -low), (0.0, 0.0, 1.0, high)]
        planes += [side(0, b, b * self.y + half, b * self.y + top_half) for b in (-1, 1)]
        for a, end, top_end in zip((-1, 1), self.x, self.x_top or self.x, strict=True):
            planes.append(side(a, 0, a * end, a * top_end))
            if self.cut[0]:
                ratio = self.cut[0] / self.cut[1]
                for b in (-ratio, ratio):
                    shift = b * self.y - self.cut[0]
                    planes.append(
                        side(a, b, a * end + ratio * half + shift, a * top_end + ratio * top_half + shift)
                    )
        return planes


def _wheels(axles: Span, radius: float, top: float) -> list[Part]:
    return [
        Part(RUBBER, (0, top), (x - radius / 2, x + radius / 2), (x - radius, x + radius), (0.06, 0.06), y)
        for x in axles
        for y in (-0.43, 0.43)
    ]


def _car(rng: random.Random) -> list[Part]:
    """A saloon or a hatchback: body, bonnet, glazed cabin with seats, pillars, roof and wheels."""
    between, saloon = rng.uniform, rng.random() < 0.35
    sill, waist, belt = between(0.12, 0.18), between(0.42, 0.5), between(0.6, 0.68)
    screen, tail = between(0.2, 0.3), between(-0.36, -0.3) if saloon else between(-0.48, -0.45)
    roof = (tail + between(0.1, 0.16) if saloon else tail + between(0.04, 0.1), screen - between(0.15, 0.22))
    narrow, corners = between(0.34, 0.4), (between(0.04, 0.08), between(0.12, 0.22))
    pillar, crown = between(-0.12, -0.05), (roof[0] + 0.05, roof[1] - 0.06)
    return [
        Part(PAINT, (sill, waist), (-0.47, 0.47), (-0.49, 0.49), (0.47, 0.49), cut=corners),
        Part(PAINT, (waist, belt), (-0.49, 0.49), (-0.47, screen + 0.04), (0.49, 0.46), cut=corners),
        Part(GLASS, (belt, 0.92), (tail, screen), roof, (0.45, narrow), cut=(0.03, 0.08)),
        Part(PAINT, (0.92, 0.99), roof, crown, (narrow, narrow - 0.08), cut=(0.03, 0.08)),
        Part(PAINT, (belt, 0.92), (pillar - 0.02, pillar + 0.02), None, (0.46, narrow + 0.01)),
        Part(
            PAINT,
            (belt, 0.92),
            (tail + 0.02, tail + 0.08),
            (roof[0] + 0.02, roof[0] + 0.06),
            (0.46, narrow + 0.01),
        ),
        Part(RUBBER, (belt, 0.84), (pillar - 0.01, pillar + 0.05), None, (0.33, 0.28)),
        Part(PLATE, (waist - 0.1, waist - 0.03), (-0.495, 0.495), None, (0.14, 0.14)),
        *_wheels((between(-0.32, -0.28), between(0.28, 0.33)), 0.08, 0.25),
    ]


def _van(rng: random.Random) -> list[Part]:
    belt, screen, corners = rng.uniform(0.5, 0.58), rng.uniform(0.32, 0.4), (0.03, 0.1)
    return [
        Part(PAINT, (0.12, belt), (-0.49, 0.495), (-0.49, screen + 0.07), (0.49, 0.49), cut=corners),
        Part(PAINT, (belt, 0.88), (-0.49, rng.uniform(-0.4, 0.1)), None, (0.49, 0.45), cut=corners),
        Part(GLASS, (belt, 0.88), (-0.48, screen), (-0.47, screen - 0.14), (0.48, 0.44)),
        Part(PAINT, (0.88, 0.99), (-0.48, screen - 0.14), (-0.46, screen - 0.22), (0.45, 0.38), cut=corners),
        *_wheels((-0.3, 0.32), 0.07, 0.2),
    ]


def _truck(rng: random.Random) -> list[Part]:
    cab = rng.uniform(0.2, 0.28)
    return [
        Part(PAINT, (0.28, 0.99), (-0.495, cab - 0.02), None, (0.495, 0.495)),
        Part(PAINT, (0.12, 0.5), (cab, 0.495), None, (0.47, 0.47), cut=(0.02, 0.08)),
        Part(GLASS, (0.5, 0.72), (cab, 0.49), (cab, 0.46), (0.46, 0.44)),
        Part(PAINT, (0.72, 0.8), (cab, 0.46), None, (0.44, 0.42)),
        Part(RUBBER, (0.14, 0.28), (-0.47, cab), None, (0.3, 0.3)),
        *_wheels((-0.28, 0.35), 0.06, 0.2),
    ]


def _pedestrian(rng: random.Random) -> list[Part]:
    stride = rng.uniform(-0.36, 0.36)
    legs = [(stride, -0.15), (-stride, 0.15)]
    return [
        *(Part(CLOTH, (0, 0.5), (x - 0.08, x + 0.08), (-0.12, 0.12), (0.09, 0.14), y) for x, y in legs),
        Part(CLOTH, (0.5, 0.84), (-0.17, 0.17), None, (0.42, 0.38), cut=(0.08, 0.15)),
        Part(CLOTH, (0.84, 0.98), (-0.1, 0.14), None, (0.14, 0.14), cut=(0.06, 0.07)),
    ]


def _cyclist(rng: random.Random) -> list[Part]:
    lean = rng.uniform(0.05, 0.2)
    return [
        Part(SPOKES, (0, 0.42), (-0.38, 0.38), (-0.49, 0.49), (0.05, 0.05)),
        Part(CLOTH, (0.15, 0.55), (-0.08, 0.05), (-0.18, 0.03), (0.3, 0.33)),
        Part(CLOTH, (0.55, 0.85), (-0.2, 0.1), (lean - 0.2, lean - 0.04), (0.42, 0.38), cut=(0.03, 0.12)),
        Part(CLOTH, (0.85, 0.98), (lean - 0.14, lean - 0.02), None, (0.16, 0.16), cut=(0.03, 0.08)),
    ]


def _crown(low: float, widest: float) -> list[Part]:
    return [
        Part(LEAVES, (low, widest), (-0.3, 0.3), (-0.5, 0.5), (0.3, 0.5), cut=(0.2, 0.2)),
        Part(LEAVES, (widest, 1), (-0.5, 0.5), (-0.22, 0.22), (0.5, 0.22), cut=(0.2, 0.2)),
    ]


def _tree(rng: random.Random) -> list[Part]:
    radius, fork = rng.uniform(0.03, 0.07), rng.uniform(0.3, 0.45)
    trunk = Part(CLOTH, (0, fork), (-radius, radius), None, (radius, radius), cut=(radius / 2, radius / 2))
    return [trunk, *_crown(fork, 0.65)]


_DESIGNS: dict[str, Callable[[random.Random], list[Part]]] = {
    "Car": _car,
    "Van": _van,
    "Truck": _truck,
    "Pedestrian": _pedestrian,
    "Cyclist": _cyclist,
    "tree": _tree,
    "bush": lambda rng: _crown(0, rng.uniform(0.3, 0.6)),
    "hedge": lambda _: [Part(LEAVES)],
    "fence": lambda _: [Part(MESH)],
    "pole": lambda _: [Part(PAINT, cut=(0.3, 0.3))],
    "block": lambda _: [Part(CLOTH)],
}
KINDS = tuple(_DESIGNS)
VARIANTS = 48


class Shapes(NamedTuple):
    """Every variant of every kind. Variant v of kind k is shape k * VARIANTS + v."""

    #: Shape s has the parts first_parts[s]:first_parts[s + 1], and likewise a part has its planes.
    first_parts: Ints
    first_planes: Ints
    planes: Floats
    #: (parts, 4), as in `Material`.
    materials: Floats


@functools.cache
def all_shapes() -> Shapes:
    rng = random.Random(0)
    shapes = [design(rng) for design in _DESIGNS.values() for _ in range(VARIANTS)]
    parts = [part for shape in shapes for part in shape]
    planes = [part.planes() for part in parts]
    return Shapes(
        np.cumsum([0, *map(len, shapes)]),
        np.cumsum([0, *map(len, planes)]),
        np.concatenate(planes),
        np.array([part.material for part in parts]),
    )


@kernel
def part_entry(
    planes: Floats, first: int, last: int, ox: float, oy: float, oz: float, dx: float, dy: float, dz: float
) -> float:
    """Where a ray enters a convex part; infinity if it does not."""
    enter, leave = 0.0, math.inf
    for plane in range(first, last):
        a, b, c = planes[plane, 0], planes[plane, 1], planes[plane, 2]
        approach = a * dx + b * dy + c * dz
        crossing = (planes[plane, 3] - a * ox - b * oy - c * oz) / approach
        if approach < 0:
            enter = max(enter, crossing)
        else:
            leave = min(leave, crossing)
        if enter >= leave:
            return math.inf
    return enter if enter > 0 else math.inf


@kernel
def _first_hits(library: Shapes, shape: int, start: Floats, steps: Floats) -> tuple[Floats, Ints]:
    first_parts, first_planes, planes, _ = library
    shares, parts = np.full(len(steps), math.inf), np.zeros(len(steps), np.int64)
    for ray, (dx, dy, dz) in enumerate(steps):
        for part in range(first_parts[shape], first_parts[shape + 1]):
            first, last = first_planes[part], first_planes[part + 1]
            share = part_entry(planes, first, last, start[0], start[1], start[2], dx, dy, dz)
            if share < shares[ray]:
                shares[ray], parts[ray] = share, part
    return shares, parts


def first_hits(shape: int, box: Floats, origin: Floats, rays: Floats) -> tuple[Floats, Ints]:
    """Where each of the (N, 3) `rays` from `origin` meets a shape that fills `box`, and on which part.

    The place is a multiple of the ray, and infinite if it misses.
    """
    cos, sin = math.cos(box[6]), math.sin(box[6])
    to_unit_box = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) / box[3:6]
    start = (origin - box[:3]) @ to_unit_box + (0, 0, 0.5)
    return _first_hits(all_shapes(), shape, start, rays @ to_unit_box)
