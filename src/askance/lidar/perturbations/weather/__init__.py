"""Fog, rain and snow."""

from askance.lidar.perturbations.condition import Condition
from askance.lidar.perturbations.weather.fog import Fog
from askance.lidar.perturbations.weather.rain import Rain
from askance.lidar.perturbations.weather.snow import Snow

CONDITIONS: tuple[type[Condition], ...] = (Fog, Rain, Snow)
