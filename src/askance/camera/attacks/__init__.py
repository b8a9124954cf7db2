"""Attacks on a camera detector. To add one, subclass `Attack`, then `register` it or name it as python:..."""

from askance.camera.attacks.base import Attack, Perturbed, Target
from askance.camera.attacks.goals import (
    BOX_COUNT,
    EVERY_OBJECT,
    HALF_OF_OBJECTS,
    LARGEST_OBJECT,
    SHIFTED_BOX,
    Aim,
    Criterion,
    Goal,
)
from askance.camera.attacks.parsing import ATTACKS, parse_attack, register

__all__ = [
    "ATTACKS",
    "BOX_COUNT",
    "EVERY_OBJECT",
    "HALF_OF_OBJECTS",
    "LARGEST_OBJECT",
    "SHIFTED_BOX",
    "Aim",
    "Attack",
    "Criterion",
    "Goal",
    "Perturbed",
    "Target",
    "parse_attack",
    "register",
]
