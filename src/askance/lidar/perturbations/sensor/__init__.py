"""Faults of the sensor and of its mounting."""

from askance.lidar.perturbations.condition import Condition

CONDITIONS: tuple[type[Condition], ...] = ()
