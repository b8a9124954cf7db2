"""Faults of the sensor and of its mounting."""

from askance.lidar.perturbations.condition import Condition
from askance.lidar.perturbations.sensor.beams import Beams
from askance.lidar.perturbations.sensor.blocked import Blocked
from askance.lidar.perturbations.sensor.dropout import Dropout
from askance.lidar.perturbations.sensor.intensity import Intensity
from askance.lidar.perturbations.sensor.jitter import Jitter
from askance.lidar.perturbations.sensor.mounting import Height, Pitch, Roll

CONDITIONS: tuple[type[Condition], ...] = (Beams, Dropout, Jitter, Intensity, Blocked, Pitch, Roll, Height)
