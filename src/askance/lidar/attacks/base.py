"""What an attack is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats, Mask
from askance.errors import InputError
from askance.lidar.boxes import Detections, Objects
from askance.lidar.matching import MIN_SCORE
from askance.lidar.perturbations.scaling import STYLES, ScalingStyle
from askance.lidar.scene import Scene

#: The black box: scenes in, their detections out. Each scene counts as one query of its frame.
Probe = Callable[[Sequence[Scene]], list[Detections]]


@dataclass(frozen=True)
class Rules:
    """The settings that attacks and their judging share."""

    classes: tuple[str, ...]
    protocol: str = "default"
    scaling: ScalingStyle = "grounded"
    min_score: float = MIN_SCORE
    seed: int = 0

    @classmethod
    def checked(
        cls, protocol: str, scaling: str | None, min_score: float = MIN_SCORE, seed: int = 0
    ) -> "Rules":
        """Rules from a user's choices, with the classes still to be filled in."""
        if protocol not in ("default", "paper"):
            raise InputError(f"no protocol {protocol!r}; there are default and paper")
        if not np.isfinite(min_score) or seed < 0:
            raise InputError("the least score must be a finite number, and the seed at least 0")
        for style in STYLES:
            if style == (scaling or ("paper" if protocol == "paper" else cls.scaling)):
                return cls((), protocol, style, min_score, seed)
        raise InputError(f"no scaling style {scaling!r}; there are {', '.join(STYLES)}")

    def targets(self, objects: Objects) -> Mask:
        return np.array([label in self.classes for label in objects.labels.tolist()], bool)


@dataclass(frozen=True, eq=False)
class Plan:
    """What an attack chose for the objects of one frame."""

    #: (N, 3) factors for length, width and height.
    scales: Floats
    #: (N, 2): the least shrinking and growth, as |σ|, that were seen to break each object.
    #: Infinite where it held as far as the search went, and NaN where there was no search.
    margins: Floats | None = None


class SizeAttack(ABC):
    """An attack that needs no more than the labels."""

    name: str

    @abstractmethod
    def scales(self, objects: Objects, rules: Rules) -> Floats:
        """(N, 3) factors for all the `objects` of a dataset."""


class QueryAttack(ABC):
    """An attack that queries the detector."""

    name: str

    @abstractmethod
    def plan(self, scenes: Sequence[Scene], probe: Probe, rules: Rules) -> list[Plan]:
        """A plan for each scene. Scenes come several at a time so that their queries can share a batch."""


Attack = SizeAttack | QueryAttack
