"""Snow after Hahner et al. (CVPR 2022): flakes cover part of each beam, and near ones replace its return.

As in their model, a beam is a flat wedge, and a flake is the disc in which its sphere cuts that plane.
"""

import functools
import math

import numpy as np

from askance.lidar.perturbations.condition import Condition
from askance.lidar.perturbations.weather.particles import (
    DIVERGENCE_RAD,
    StrongestParticles,
    log_spaced,
    spread_evenly,
)
from askance.lidar.perturbations.weather.returns import OVERLAP_M, Returns, overlap
from askance.lidar.scene import Scene

_FALL_M_PER_S = 1.6
#: A flake's density over water's.
_DENSITY = 0.1
_REFLECTIVITY = 0.9
#: The rates for which flakes grow with the rate. Beyond them only their number changes.
_MODELLED_MM_PER_H = (0.4, 2.5)


def flake_statistics(rate_mm_per_h: float) -> tuple[float, float]:
    """The mean of the flakes' exponentially distributed diameters in metres, and their number per m²."""
    least, most = _MODELLED_MM_PER_H
    # The rate of rain that goes with this snowfall, for 3 mm flakes, and Gunn and Marshall's sizes for it.
    rain_mm_per_h = math.pow(
        min(max(rate_mm_per_h, least), most) / (487 * _DENSITY * 0.003 * _FALL_M_PER_S), 1.5
    )
    diameter_m = math.pow(rain_mm_per_h, 0.48) / 2550
    filled = rate_mm_per_h / 3.6e6 / _FALL_M_PER_S / _DENSITY
    # A sphere cut at a random height leaves a disc of πD²/6, and the mean of D² is twice the squared mean.
    return diameter_m, filled / (math.pi * diameter_m**2 / 3)


@functools.lru_cache(maxsize=8)
def _flakes(rate_mm_per_h: float) -> StrongestParticles:
    mean_m, flakes_per_m2 = flake_statistics(rate_mm_per_h)
    nodes = spread_evenly()
    range_m, range_step = log_spaced(nodes[0], OVERLAP_M[0], 80)
    # An exponential diameter, cut at a uniform height.
    width_m = -mean_m * np.log(nodes[1]) * np.sqrt(1 - nodes[2] ** 2)
    beam_m = DIVERGENCE_RAD * range_m
    # How far the disc has crossed the wedge, from touching one edge to leaving the other.
    crossing_m = beam_m + width_m
    inside_m = crossing_m * np.minimum(nodes[3], 1 - nodes[3])
    covered = np.minimum(np.minimum(inside_m, width_m) / beam_m, 0.999)
    reflectivity = _REFLECTIVITY * covered * overlap(range_m) / range_m**2
    # A flake also takes its share of the beam from the target.
    echo = reflectivity / (1 - covered)
    return StrongestParticles.among(range_m, reflectivity, echo, flakes_per_m2 * crossing_m * range_step)


class Snow(Condition):
    name = "snow"
    kind = "weather"
    axis = "snow (mm/h of water)"
    wording = "{:g} mm/h of snow"
    severities = (0.2, 1, 2.5)
    limits = (0, 50)

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        if self.amount == self.clean:
            return scene
        returns, flakes = Returns.of(scene), _flakes(self.amount)
        mean_m, flakes_per_m2 = flake_statistics(self.amount)
        # The share of the beam that passes all flakes. A disc's mean width is π/4 of its sphere's diameter.
        transmission = np.exp(-flakes_per_m2 * mean_m * math.pi / 4 * returns.range_m)
        # As in the authors' code, the target competes as if it were as bright as snow.
        target_echo = _REFLECTIVITY * transmission / returns.range_m**2
        replaced, met = flakes.replacing(target_echo, returns.range_m, rng)
        moved_m = returns.range_m.copy()
        moved_m[replaced] = flakes.range_m[met]
        return returns.changed(transmission, moved_m, replaced, flakes.reflectivity[met])
