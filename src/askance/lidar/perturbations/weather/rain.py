"""Rain after LISA (Kilic et al. 2021): it dims returns, loses the faintest, and near drops replace some."""

import functools
import math

import numpy as np

from askance.arrays import Floats
from askance.lidar.perturbations.condition import Condition
from askance.lidar.perturbations.weather.particles import (
    DIVERGENCE_RAD,
    StrongestParticles,
    log_spaced,
    spread_evenly,
)
from askance.lidar.perturbations.weather.returns import Returns
from askance.lidar.scene import Scene

#: Marshall and Palmer: a cubic metre holds N₀ exp(-ΛD) drops for each metre of diameter D. This is N₀.
_DROPS_PER_M4 = 8e6
#: Fresnel's reflectivity of water, whose refractive index is 1.328 at 905 nm.
_WATER = (0.328 / 2.328) ** 2
#: The sensor sees no drop that is nearer.
_NEAREST_M = 1.5
#: The faintest echo that the sensor detects, as reflectivity / range²: that of a 90% target at 200 m.
_FAINTEST = 0.9 / 200**2
#: The range noise is this over √(2 · echo / faintest echo).
_ACCURACY_M = 0.09


def _slope_per_m(rate_mm_per_h: float) -> float:
    """Marshall and Palmer's Λ."""
    return 4100 * math.pow(rate_mm_per_h, -0.21)


def rain_extinction_per_m(rate_mm_per_h: float) -> float:
    """A drop is far larger than the wavelength, so it takes twice its cross-section out of the beam."""
    return math.pi * _DROPS_PER_M4 / _slope_per_m(rate_mm_per_h) ** 3


@functools.lru_cache(maxsize=8)
def _drops(rate_mm_per_h: float) -> StrongestParticles:
    nodes = spread_evenly()
    # No drop that is farther or smaller can be detected.
    range_m, range_step = log_spaced(nodes[0], _NEAREST_M, 10)
    diameter_m, diameter_step = log_spaced(nodes[1], 2e-4, 1e-2)
    beam_m = DIVERGENCE_RAD * range_m
    drops_per_m4 = _DROPS_PER_M4 * np.exp(-_slope_per_m(rate_mm_per_h) * diameter_m)
    count = drops_per_m4 * diameter_step * math.pi / 4 * beam_m**2 * range_step
    transmission = np.exp(-2 * rain_extinction_per_m(rate_mm_per_h) * range_m)
    reflectivity = _WATER * np.minimum(diameter_m / beam_m, 1) ** 2 * transmission
    return StrongestParticles.among(range_m, reflectivity, reflectivity / range_m**2, count)


def _dry_echo(returns: Returns, rng: np.random.Generator) -> Floats:
    """Each return's reflectivity / range² before the rain."""
    echo = returns.reflectivity / returns.range_m**2
    # A return that reads below the limit, often as 0, was detected all the same, by an unknown margin.
    # With this margin, its chance to survive is the share of its light that the rain lets through.
    faint = np.flatnonzero(echo < _FAINTEST)
    echo[faint] = _FAINTEST / (1 - rng.random(len(echo), np.float32)[faint])
    return echo


class Rain(Condition):
    name = "rain"
    kind = "weather"
    axis = "rain (mm/h)"
    wording = "{:g} mm/h of rain"
    severities = (7.3, 25, 100)
    limits = (0, 500)

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        if self.amount == self.clean:
            return scene
        returns, drops = Returns.of(scene), _drops(self.amount)
        range_m = returns.range_m
        transmission = np.exp(-2 * rain_extinction_per_m(self.amount) * range_m)
        echo = _dry_echo(returns, rng) * transmission
        kept = echo >= _FAINTEST
        np.maximum(echo, _FAINTEST, out=echo)

        # The scan already has the range noise of dry air, so only the rest is added.
        moved_m = _ACCURACY_M * np.sqrt(_FAINTEST / 2 * (1 - transmission) / echo)
        moved_m *= rng.standard_normal(len(echo), np.float32)
        moved_m += range_m
        replaced, met = drops.replacing(echo, range_m, rng)
        moved_m[replaced], kept[replaced] = drops.range_m[met], True
        return returns.changed(transmission, moved_m, replaced, drops.reflectivity[met]).keeping(kept)
