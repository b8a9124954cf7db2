"""ScAR: training data in which every size of a class is equally common."""

from askance.lidar.hardening.exporting import harden
from askance.lidar.hardening.transforms import ObjectScaling, RandomScaling, Scar

__all__ = ["ObjectScaling", "RandomScaling", "Scar", "harden"]
