"""What an attacker's laser can add to a scan, or remove from it."""

from askance.lidar.perturbations.condition import Condition

CONDITIONS: tuple[type[Condition], ...] = ()
