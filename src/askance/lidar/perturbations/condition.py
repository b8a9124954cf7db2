"""What a built-in perturbation with one amount, such as fog or pitch, says about itself."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from askance.errors import InputError
from askance.lidar.scene import Scene

Kind = Literal["weather", "sensor", "mounting", "lasers"]


@dataclass(frozen=True)
class Condition(ABC):
    """A perturbation that is neither copied for nor checked: it must leave the scene that it gets as it is.

    Its generator does not depend on `amount`. If it draws the same numbers at every amount, a worse amount
    only adds to a milder one, and curves against severity are smooth.
    """

    amount: float

    #: The part before the colon in `fog:100`.
    name: ClassVar[str]
    kind: ClassVar[Kind]
    #: For an axis, such as "visibility (m)", and for a sentence, such as "{:g} m of visibility".
    axis: ClassVar[str]
    wording: ClassVar[str]
    #: The amount that changes nothing. It is infinite for visibility and for beams.
    clean: ClassVar[float] = 0.0
    #: Three amounts, mildest first. Their order gives the direction in which it gets worse.
    severities: ClassVar[tuple[float, float, float]]
    #: Whether the negative of each severity is a fault too, and a different one.
    signed: ClassVar[bool] = False
    #: The least and the greatest valid amount, and whether it is a count.
    limits: ClassVar[tuple[float, float]]
    whole: ClassVar[bool] = False

    def __post_init__(self) -> None:
        least, most = self.limits
        if not least <= self.amount <= most or (self.whole and self.amount % 1):
            span = f"{least:g} or more" if math.isinf(most) else f"from {least:g} to {most:g}"
            middle = self.severities[1]
            raise InputError(
                f"the amount must be {'a whole number, ' * self.whole}{span}; "
                f"{self.name}:{middle:g} means {self.wording.format(middle)}"
            )

    @abstractmethod
    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        """The scene under this condition."""

    @property
    def words(self) -> str:
        """Such as "180 m of visibility"."""
        return self.wording.format(self.amount)

    @classmethod
    def worse_when_lower(cls) -> bool:
        return cls.severities[-1] < cls.severities[0]

    @classmethod
    def amounts_for(cls, scene: Scene) -> tuple[float, ...]:
        """The amounts that a named set tries on data like `scene`. Raises `InputError` if none can apply."""
        return (*cls.severities, *(-amount for amount in cls.severities if cls.signed))
