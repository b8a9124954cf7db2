"""The base class of all camera attacks, with what an attack is given and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from askance.arrays import Array
from askance.camera.attacks.goals import EVERY_OBJECT, Aim, Criterion, Goal
from askance.camera.detections import Detections
from askance.camera.detectors import Detector
from askance.camera.monitor.checks import CheckSet
from askance.errors import InputError


@dataclass(frozen=True)
class Target:
    """One image to attack."""

    #: (height, width, 3) RGB uint8. It is a copy, which the attack may change in place.
    image: Array
    #: What the detector finds in the image before the attack.
    clean: Detections
    aim: Aim
    #: Seeded from the run's seed, the attack's name and the frame's name.
    rng: np.random.Generator


class Perturbed(NamedTuple):
    """What an attack made of one image."""

    #: RGB uint8, of the target's shape.
    image: Array
    #: The gradient steps or detector queries that it took.
    steps: int = 0
    #: Optionally, the same change at a strength that loses no object. A monitor should stay quiet on it.
    harmless: Array | None = None


class Attack(ABC):
    """A way to change images so that a detector fails. Subclasses write `perturb`.

    An attack does not say whether it succeeded. Askance runs the detector on the image that it returns, and
    judges that answer by `criterion`.
    """

    #: What counts as success, and with that the kinds of goal that the attack can have.
    criterion: Criterion = EVERY_OBJECT
    #: The goal if the user gives none.
    default_goal: str = "hide:car"
    #: The most that a pixel may change, in grey levels. An image that exceeds it is refused.
    bound: int = 255
    #: The most steps for one image, which `--steps` replaces. 0 for an attack that takes no steps.
    steps: int = 0
    #: Whether the detector must be a `NetworkDetector`.
    needs_gradients: bool = False
    #: Whether the attack is given `monitor`.
    needs_monitor: bool = False
    #: The name of a check that sees pixels only. Audits score it too, to show what needs no detector.
    baseline: str | None = None
    #: Whether the attacked images go into the cache. Not worth it if they are quick to make again.
    cache_images: bool = True
    #: A user's attack is reused from the cache only if it states this. Change it whenever the attack changes.
    fingerprint: str | None = None

    #: `parse_attack` sets these. `text` is what the user wrote (`pgd:8`), and `name` lacks the options.
    text: str
    name: str
    goal: Goal
    #: False if a user's code made it, even from a built-in class.
    built_in: bool
    #: With `needs_monitor`, the monitor that the attacker knows: the first one that the user names.
    monitor: CheckSet | None = None
    #: For a `python:` attack, calls its factory again.
    _reload: Callable[[], "Attack"] | None = None

    @abstractmethod
    def perturb(self, targets: Sequence[Target], detector: Detector) -> Sequence[Perturbed]:
        """One attacked image for each of `targets`, which all have the same size."""

    def set_options(self, options: str, protocol: str) -> None:
        """Read the text that follows `NAME:`, which may be empty. By default it is the bound."""
        if not options:
            return
        if not (options.isdecimal() and len(options) <= 3 and 1 <= int(options) <= 255):
            raise InputError(
                f"{self.text!r}: the bound is a whole number of grey levels from 1 to 255, "
                f"as in {self.name}:4"
            )
        # As if by assignment, but a subclass may be a frozen dataclass.
        vars(self).update(bound=int(options))

    def prepare(self, checks: CheckSet) -> None:
        """Refuse a detector that this attack cannot work on, and take the monitor if it is needed."""
        detector = checks.detector
        if self.needs_gradients and not has_gradients(detector):
            raise InputError(
                f"{self.name} follows the model's gradient, and {detector.name} has none. "
                "Use noise or brightness, or a model that has: hf:, Darknet, or python: with candidates()"
            )
        for name in filter(None, (self.goal.target, self.goal.into)):
            detector.class_indices(name)
        if self.needs_monitor:
            vars(self).update(monitor=replace(checks, checks=dict(list(checks.checks.items())[:1])))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # A worker may be unable to import a user's file by name, or to unpickle what the attack holds.
        if self._reload is None:
            return super().__reduce_ex__(protocol)
        return self._reload, (), {"monitor": self.monitor}


def has_gradients(detector: Detector) -> bool:
    return hasattr(detector, "candidates")
