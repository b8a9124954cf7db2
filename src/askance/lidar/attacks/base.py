"""The kinds of attack, the settings that they get, and the plans that they return."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from askance.arrays import Floats, Mask
from askance.errors import InputError
from askance.lidar.boxes import Detections, Objects
from askance.lidar.harm.criteria import Criteria
from askance.lidar.matching import MIN_SCORE, Matches, match
from askance.lidar.perturbations import Perturbation, Perturbed, perturb
from askance.lidar.perturbations.scaling import STYLES, Scaling, ScalingStyle, as_scales
from askance.lidar.scene import Scene

#: Runs the detector on scenes. Each scene counts as one query of its frame.
Probe = Callable[[Sequence[Scene]], list[Detections]]


@dataclass(frozen=True)
class Rules:
    """The settings that both the attacks and the scoring use."""

    classes: tuple[str, ...]
    protocol: str = "default"
    scaling: ScalingStyle = "grounded"
    min_score: float = MIN_SCORE
    seed: int = 0
    criteria: Criteria = field(default_factory=Criteria)

    @classmethod
    def checked(
        cls,
        protocol: str,
        scaling: str | None,
        min_score: float = MIN_SCORE,
        seed: int = 0,
        criteria: Criteria | None = None,
    ) -> "Rules":
        """Validate a user's settings. `classes` is left empty, since it depends on the data."""
        if protocol not in ("default", "paper"):
            raise InputError(f"no protocol {protocol!r}; there are default and paper")
        if not np.isfinite(min_score) or seed < 0:
            raise InputError("the least score must be a finite number, and the seed at least 0")
        for style in STYLES:
            if style == (scaling or ("paper" if protocol == "paper" else cls.scaling)):
                return cls((), protocol, style, min_score, seed, criteria or Criteria())
        raise InputError(f"no scaling style {scaling!r}; there are {', '.join(STYLES)}")

    def match(self, objects: Objects, found: Detections) -> Matches:
        return match(objects, found, self.min_score, self.criteria.iou_of)

    def targets(self, objects: Objects) -> Mask:
        """Whether each object is of a class that is attacked and scored."""
        return np.array([label in self.classes for label in objects.labels.tolist()], bool)


@dataclass(frozen=True, eq=False)
class Plan:
    """What an attack chose for one frame: either `scales` or another `perturbation`."""

    #: (N, 3): each object's factors for length, width and height.
    scales: Floats | None = None
    #: (N, 2): the smallest |σ| (scale = 1 + σ) at which the detector lost each object, when shrunk and when
    #: grown. Infinite if it never did, and NaN if the object was not searched.
    margins: Floats | None = None
    perturbation: Perturbation | None = None

    def __post_init__(self) -> None:
        if (self.scales is None) == (self.perturbation is None):
            raise InputError("a Plan takes either scales or a perturbation")

    def apply(self, scene: Scene, rules: Rules, name: str) -> Perturbed:
        """The attacked scene. `name` is the attack's, for error messages."""
        if self.margins is not None and np.shape(self.margins) != (len(scene.objects), 2):
            raise InputError(f"{name}, on frame {scene.frame_id}: a Plan's margins are two for each object")
        return perturb(scene, self.as_perturbation(scene, rules), rules.seed, name)

    def as_perturbation(self, scene: Scene, rules: Rules) -> Perturbation:
        if self.perturbation is not None:
            return self.perturbation
        return Scaling(as_scales(np.asarray(self.scales), len(scene.objects)), rules.scaling)


@dataclass(frozen=True)
class PerturbationAttack:
    """An attack that applies the same perturbation to every frame."""

    name: str
    perturbation: Perturbation


class SizeAttack(ABC):
    """An attack that chooses each object's scale from the whole dataset's labels."""

    name: str

    @abstractmethod
    def scales(self, objects: Objects, rules: Rules) -> Floats:
        """(N, 3) factors for all the `objects` of a dataset."""


class QueryAttack(ABC):
    """An attack that searches for a perturbation by querying the detector."""

    name: str

    @abstractmethod
    def plan(self, scenes: Sequence[Scene], probe: Probe, rules: Rules) -> list[Plan]:
        """A plan for each scene. Scenes come several at a time so that their queries can share a batch."""


Link = PerturbationAttack | SizeAttack | QueryAttack


@dataclass(frozen=True)
class ChainAttack:
    """Attacks that are applied from left to right. Only the last may search."""

    name: str
    links: tuple[Link, ...]

    def __post_init__(self) -> None:
        for link in self.links[:-1]:
            if isinstance(link, QueryAttack):
                raise InputError(f"{self.name}: {link.name} searches, so it must be the last link")


Attack = Link | ChainAttack


def links_in(attack: Attack) -> tuple[Link, ...]:
    return attack.links if isinstance(attack, ChainAttack) else (attack,)


def searches(attack: Attack) -> bool:
    """Whether an attack queries the detector."""
    return isinstance(links_in(attack)[-1], QueryAttack)
