"""The table of attacks, and the text that names one: `cw`, `pgd:8`, `noise:least`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from askance.camera.attacks import corruptions
from askance.camera.attacks.goals import Aim, Goal
from askance.camera.attacks.task import Attempt, Target
from askance.camera.detections import Detections
from askance.camera.detectors import Detector
from askance.camera.recipes import RecipeSet
from askance.errors import InputError

if TYPE_CHECKING:
    from askance.camera.detectors.network import NetworkDetector

#: Frames in a burst. A hijack moves its box further in each of them.
BURST_FRAMES = 5


class _Defaults(NamedTuple):
    #: The most that a pixel may change, in grey levels.
    bound: int
    steps: int


GRADIENT_ATTACKS = {
    "cw": _Defaults(8, 100),
    "pgd": _Defaults(4, 30),
    "patch": _Defaults(255, 100),
    "adaptive": _Defaults(8, 100),
    "hijack": _Defaults(16, 100),
}
CORRUPTIONS = {
    "noise": (corruptions.noise, corruptions.NOISE_STRENGTHS),
    "brightness": (corruptions.darkening, corruptions.DARKENING_STRENGTHS),
}
_EFFECTS = {"halve": corruptions.halves, "least": corruptions.changes_count}


def has_gradients(detector: Detector) -> bool:
    return hasattr(detector, "candidates")


@dataclass(frozen=True)
class Attack:
    text: str
    kind: str
    goal: Goal
    bound: int = 255
    steps: int = 0
    #: `halve` or `least` for noise and brightness; `early` for a PGD that stops at success.
    variant: str = ""

    @classmethod
    def parse(
        cls, text: str, goal: str = "hide:car", protocol: str = "default", steps: int | None = None
    ) -> "Attack":
        kind, *options = text.split(":")
        aim = Goal.parse(goal)
        if steps is not None and steps < 1:
            raise InputError("an attack needs at least one step")
        if kind in CORRUPTIONS:
            variant = ":".join(options) or ("least" if protocol == "paper" else "halve")
            if variant not in _EFFECTS:
                raise InputError(f"{text!r}: write {kind}, {kind}:halve or {kind}:least")
            if aim.kind != "hide":
                raise InputError(f"{kind} cannot be aimed, so its only goal is hide:CLASS")
            return cls(text, kind, aim, variant=variant)
        if kind not in GRADIENT_ATTACKS:
            raise InputError(
                f"{text!r} is no attack; they are {', '.join([*GRADIENT_ATTACKS, *CORRUPTIONS])}"
            )
        if (kind, aim.kind) in (("patch", "phantom"), ("hijack", "phantom"), ("hijack", "change")):
            raise InputError(f"{kind} works on an object that is there, and cannot have the goal {aim}")
        variant = options.pop() if kind == "pgd" and options[-1:] == ["early"] else ""
        bound = ":".join(options) or str(GRADIENT_ATTACKS[kind].bound)
        if not (bound.isdecimal() and len(bound) <= 3 and 1 <= int(bound) <= 255):
            raise InputError(
                f"{text!r}: the bound is a whole number of grey levels from 1 to 255, as in {kind}:4"
            )
        return cls(text, kind, aim, int(bound), steps or GRADIENT_ATTACKS[kind].steps, variant)

    def check(self, detector: Detector) -> None:
        if self.kind in GRADIENT_ATTACKS and not has_gradients(detector):
            raise InputError(
                f"{self.kind} follows the model's gradient, and {detector.name} has none. "
                "Use noise or brightness, or a model that has: hf:, Darknet, or python: with candidates()"
            )
        for name in filter(None, (self.goal.target, self.goal.into)):
            detector.class_indices(name)

    def aim(
        self, clean: Detections, size: tuple[int, int], position: int, rng: np.random.Generator
    ) -> Aim | None:
        """What to achieve in a frame at `position` in its run, or None if it has nothing to attack."""
        if self.kind == "hijack":
            return self.goal.aim_to_drag(clean, size[0], position % BURST_FRAMES + 1)
        return self.goal.aim_at_largest(clean) if self.kind == "patch" else self.goal.aim(clean, size, rng)

    def succeeded(self, target: Target, found: Detections) -> bool:
        if self.kind in CORRUPTIONS:
            return _EFFECTS[self.variant](target.clean, found, self.goal.target)
        return target.aim.is_met(found)

    def attempt(self, panel: RecipeSet, targets: Sequence[Target]) -> list[Attempt]:
        """Attack images of one size. `adaptive` knows the panel's first monitor."""
        if self.kind in CORRUPTIONS:
            return corruptions.weakest(
                panel.detector, targets, *CORRUPTIONS[self.kind], _EFFECTS[self.variant]
            )
        # On a CPU a batch is no faster, and would take a finished image through one more backward pass.
        batches = [targets] if panel.detector.on_gpu else [[target] for target in targets]
        return [attempt for batch in batches for attempt in self._follow_gradient(panel, batch)]

    def _follow_gradient(self, panel: RecipeSet, targets: Sequence[Target]) -> list[Attempt]:
        from askance.camera.attacks import adaptive, gradient

        network: NetworkDetector = panel.detector  # type: ignore[assignment]
        arguments = network, targets, self.bound, self.steps
        if self.kind == "adaptive":
            return adaptive.adaptive(*arguments, next(iter(panel.recipes.values())), panel.classes)
        if self.kind == "pgd":
            return gradient.pgd(*arguments, stop_early=self.variant == "early")
        return {"cw": gradient.carlini_wagner, "patch": gradient.patch, "hijack": gradient.hijack}[self.kind](
            *arguments
        )
