"""What an attacker's laser can add to a scan, or remove from it."""

from askance.lidar.perturbations.condition import Condition
from askance.lidar.perturbations.lasers.removal import Removal
from askance.lidar.perturbations.lasers.spoof import Spoof

CONDITIONS: tuple[type[Condition], ...] = (Spoof, Removal)
