"""Fog, rain and snow."""

from askance.lidar.perturbations.condition import Condition

CONDITIONS: tuple[type[Condition], ...] = ()
