"""Changes to a LiDAR scene. Each maps a scene, and a random generator, to a scene."""

from collections.abc import Callable

from askance.lidar.perturbations.applying import Perturbation, Perturbed, perturb
from askance.registry import Registry

#: Each entry makes a perturbation from the numbers after the colon: `fog:100` calls `entry(100.0)`.
#: An entry with the attribute `takes_text = True` gets that part as one string instead.
PERTURBATIONS: Registry[Callable[..., Perturbation]] = Registry("perturbation")

__all__ = ["PERTURBATIONS", "Perturbation", "Perturbed", "perturb"]
