"""A user's own perturbation or attack, named as `python:module:factory`.

It gets copies of the scenes and labels, so that a change made in place cannot reach other attacks.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from askance.arrays import Floats
from askance.lidar.attacks.base import Link, PerturbationAttack, Plan, Probe, QueryAttack, Rules, SizeAttack
from askance.lidar.boxes import Objects
from askance.lidar.perturbations import Perturbation
from askance.lidar.scene import Scene
from askance.models.python import calling
from askance.registry import from_python


class _LoadedByName:
    """Pickled as its name, so that each worker imports the user's module and calls the factory itself."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self.name,)


@dataclass(frozen=True)
class _PythonPerturbation(_LoadedByName):
    name: str
    function: Perturbation

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        return self.function(scene, rng)


@dataclass(frozen=True)
class _PythonSizeAttack(_LoadedByName, SizeAttack):
    name: str
    attack: SizeAttack

    def scales(self, objects: Objects, rules: Rules) -> Floats:
        with calling(None, self.name):
            return self.attack.scales(deepcopy(objects), rules)


@dataclass(frozen=True)
class _PythonQueryAttack(_LoadedByName, QueryAttack):
    name: str
    attack: QueryAttack

    def plan(self, scenes: Sequence[Scene], probe: Probe, rules: Rules) -> list[Plan]:
        with calling(None, self.name):
            return self.attack.plan(deepcopy(scenes), probe, rules)


def _load(text: str) -> SizeAttack | QueryAttack | _PythonPerturbation:
    what = "a function of a scene and a random generator, a SizeAttack or a QueryAttack"
    made = from_python(text, (SizeAttack, QueryAttack, cast(type, Callable)), what)
    if isinstance(made, SizeAttack):
        return _PythonSizeAttack(text, made)
    if isinstance(made, QueryAttack):
        return _PythonQueryAttack(text, made)
    return _PythonPerturbation(text, made)


def load_python_attack(text: str) -> Link:
    """Call the factory that `text` names. The attack's name is `text`, so that a command can repeat it."""
    loaded = _load(text)
    return PerturbationAttack(text, loaded) if isinstance(loaded, _PythonPerturbation) else loaded
