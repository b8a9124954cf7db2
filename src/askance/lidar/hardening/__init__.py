"""Training data in which every size is equally common (ScAR), or that has an audit's attacks in it."""

from askance.lidar.hardening.exporting import harden
from askance.lidar.hardening.random_attacks import RandomAttacks
from askance.lidar.hardening.transforms import ObjectScaling, RandomScaling, Scar

__all__ = ["ObjectScaling", "RandomAttacks", "RandomScaling", "Scar", "harden"]
