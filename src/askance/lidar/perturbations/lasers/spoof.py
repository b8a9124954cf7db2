"""A spoofing laser answers some of the sensor's pulses early, so that they draw a car (Sun et al. 2020)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from askance.arrays import Floats, Ints
from askance.lidar.perturbations.condition import Condition
from askance.lidar.perturbations.lasers.placing import free_place
from askance.lidar.perturbations.lasers.sectors import bearing_of, in_sector
from askance.lidar.scene import Scene
from askance.lidar.shapes import KINDS, VARIANTS, all_shapes, first_hits

#: All the points of one sweep lie within this angle.
WINDOW = math.radians(10)
_SMALLEST_M, _LARGEST_M = (3.5, 1.5, 1.4), (4.5, 1.85, 1.7)
# Seen exactly from one end, a car shows only a flat piece of itself in the window.
_ASPECTS = np.radians([5, 25])


@dataclass(frozen=True, eq=False)
class SpoofedCar:
    """The car that an attacker draws, and how."""

    box: Floats
    #: Its index in `all_shapes`.
    shape: int
    #: Its paint is brighter than this share of the scan's returns.
    paint: float
    #: Points are spread evenly over cells of this length, width and height, as on a distant car.
    cell_m: Floats
    #: The standard deviation of the error in each spoofed range.
    noise_m: float

    @classmethod
    def drawn(cls, scene: Scene, rng: np.random.Generator) -> "SpoofedCar | None":
        """None if there is no free road ahead. A generator in the same state draws the same car."""
        aspect = rng.uniform(*_ASPECTS) * rng.choice([-1, 1]) + math.pi * rng.integers(2)
        box = free_place(scene, rng.uniform(_SMALLEST_M, _LARGEST_M), aspect, rng)
        shape = KINDS.index("Car") * VARIANTS + int(rng.integers(VARIANTS))
        cell_m = rng.uniform(0.15, 0.3) * np.array([1, 1, rng.uniform(1, 3)])
        paint, noise_m = rng.uniform(0.05, 0.35), rng.uniform(0.01, 0.05)
        return None if box is None else cls(box, shape, paint, cell_m, noise_m)

    def trace(
        self, sweep: Floats, origin: Floats, count: int, rng: np.random.Generator
    ) -> tuple[Ints, Floats, Floats]:
        """Up to `count` rows of `sweep` to replace, with their new places and reflectivities."""
        bearing = bearing_of(self.box, origin)
        rows = np.flatnonzero(in_sector(sweep, origin, bearing, 4 * WINDOW))
        rays = sweep[rows, :3] - origin
        shares, parts = first_hits(self.shape, self.box, origin, rays)
        reflectivities, _, clearness, _ = all_shapes().materials[parts].T
        # A ray that ends sooner on something real is left alone, as are some of those that meet glass.
        hit = (shares < 1) & (rng.random(len(rows)) >= clearness)
        rows, reflectivities, offsets = rows[hit], reflectivities[hit], rays[hit] * shares[hit, None]

        cells = np.floor(offsets / self.cell_m).astype(int) @ (1 << 40, 1 << 20, 1)
        _, members, counts = np.unique(cells, return_inverse=True, return_counts=True)
        azimuths = np.angle((offsets[:, 0] + 1j * offsets[:, 1]) * np.exp(-1j * bearing))
        chosen = _best_window(azimuths, 1 / counts[members])
        chosen = chosen[np.argsort(rng.exponential(counts[members[chosen]] ** 1.5))]

        offsets = offsets[chosen]
        offsets *= (
            1 + rng.normal(0, self.noise_m, (len(chosen), 1)) / np.linalg.norm(offsets, axis=1)[:, None]
        )
        reflectivities = np.where(reflectivities < 0, self.paint, reflectivities)[chosen]
        reflectivities += rng.uniform(-0.15, 0.15, len(chosen))
        # Cut last, so that the same numbers are drawn at every count.
        return rows[chosen[:count]], origin + offsets[:count], reflectivities[:count]


def _best_window(azimuths: Floats, areas: Floats) -> Ints:
    """The rays of the window that shows most of the car's surface, given each ray's area of it."""
    order = np.argsort(azimuths)
    ends, totals = np.searchsorted(azimuths[order], azimuths[order] + WINDOW), np.r_[0, areas[order].cumsum()]
    first = int(np.argmax(totals[ends] - totals[:-1])) if len(order) else 0
    return order[first : ends[first]] if len(order) else order


class Spoof(Condition):
    name, kind = "spoof", "lasers"
    axis, wording = "spoofed points", "{:g} spoofed points"
    severities, limits, whole = (50, 100, 200), (0, 200), True

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        if (car := SpoofedCar.drawn(scene, rng)) is None:
            return scene
        points = scene.points.copy()
        for span, _, origin in scene.each_sweep():
            sweep = points[span]
            rows, places, brightness = car.trace(sweep, origin, int(self.amount), rng)
            sweep[rows, :3] = places
            if "intensity" in scene.fields and len(rows):
                # Values from the scan itself have its range and its steps, whatever the sensor.
                intensities = sweep[:, scene.fields.index("intensity")]
                sample = np.sort(intensities[:: len(sweep) // 1000 + 1])
                intensities[rows] = sample.take((brightness * len(sample)).astype(int), mode="clip")
        return replace(scene, points=points)
