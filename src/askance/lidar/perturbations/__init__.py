"""Changes to a LiDAR scene. Each maps a scene, and a random generator, to a scene."""

from collections.abc import Callable

from askance.lidar.perturbations import lasers, sensor, weather
from askance.lidar.perturbations.applying import Chain, Perturbation, Perturbed, perturb
from askance.lidar.perturbations.condition import Condition
from askance.registry import Registry

#: The built-in perturbations, by name.
CONDITIONS = {each.name: each for each in (*weather.CONDITIONS, *sensor.CONDITIONS, *lasers.CONDITIONS)}

#: Each entry makes a perturbation from the numbers after the colon: `fog:100` calls `entry(100.0)`.
#: An entry with the attribute `takes_text = True` gets that part as one string instead.
PERTURBATIONS: Registry[Callable[..., Perturbation]] = Registry("perturbation", CONDITIONS)

__all__ = ["CONDITIONS", "PERTURBATIONS", "Chain", "Condition", "Perturbation", "Perturbed", "perturb"]
