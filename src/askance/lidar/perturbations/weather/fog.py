"""Fog after Hahner et al. (ICCV 2021): it dims every return, and its own echo replaces the fainter ones."""

import math

import numpy as np

from askance.lidar.perturbations.condition import Condition
from askance.lidar.perturbations.weather.returns import Returns, overlap
from askance.lidar.scene import Scene

_LIGHT_M_PER_S = 299_792_458.0
#: The half-power width of the sin² pulse.
_PULSE_S = 20e-9
#: Fog's backscattering coefficient β is this over the visibility.
_BACKSCATTER = 0.046
#: The differential reflectivity β₀ of every hard target.
_TARGET = 1e-6 / math.pi
#: The sensor resolves so many steps of intensity.
_STEPS = 255


def fog_echo(extinction_per_m: float) -> tuple[float, float]:
    """The range at which the echo of fog peaks, and the pulse's integral over the fog there, in s/m².

    The range is counted from the start of the pulse.
    """
    step_m = 0.02
    range_m = np.arange(step_m / 2, 8, step_m)
    fog = overlap(range_m) * np.exp(-2 * extinction_per_m * range_m) / range_m**2
    length_m = _LIGHT_M_PER_S * _PULSE_S
    pulse = np.sin(np.pi * np.arange(0, length_m, step_m) / length_m) ** 2
    # Light takes 2 / c seconds for each metre of range.
    echo = np.convolve(fog, pulse)[: len(range_m)] * step_m * 2 / _LIGHT_M_PER_S
    return float(range_m[echo.argmax()]), float(echo.max())


class Fog(Condition):
    name = "fog"
    kind = "weather"
    axis = "visibility (m)"
    wording = "{:g} m of visibility"
    clean = math.inf
    severities = (300, 100, 50)
    limits = (1, math.inf)

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        if self.amount == self.clean:
            return scene
        returns = Returns.of(scene)
        range_m, extinction_per_m = returns.range_m, math.log(20) / self.amount
        peak_m, integral = fog_echo(extinction_per_m)
        transmission = np.exp(-2 * extinction_per_m * range_m)

        # A return's intensity tells how strong its pulse was, and so how strong the fog's echo is.
        echo = returns.reflectivity * range_m**2 * (integral * _BACKSCATTER / self.amount / _TARGET)
        target = returns.reflectivity * transmission
        # Data that resolves less than a step is not rounded: the thinnest fog would replace all of that.
        resolved = returns.reflectivity >= 0.5 / _STEPS
        target = np.where(resolved, np.rint(target * _STEPS) / _STEPS, target)
        nearest_m = peak_m / 2
        replaced = np.flatnonzero((echo > target) & (range_m > nearest_m))

        # Fog is patchy: its echoes spread from half to twice the peak's range, but not past their target.
        draws = rng.random(len(range_m), np.float32)[replaced]
        moved_m = range_m.copy()
        moved_m[replaced] = nearest_m * np.minimum(range_m[replaced] / nearest_m, 4) ** draws
        return returns.changed(transmission, moved_m, replaced, echo[replaced])
