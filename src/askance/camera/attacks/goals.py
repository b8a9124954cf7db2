"""What an attacker wants, and the judge of whether the detector's answer gives it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from askance.arrays import Floats
from askance.camera.detections import Detections
from askance.errors import InputError
from askance.geometry import iou_2d

#: A box this close to a victim's still counts as that object, as it does for the tracker.
VICTIM_IOU = 0.3
#: A box this close to a wanted one counts as drawn.
WANTED_IOU = 0.5
#: Each hijacked frame moves the box by this share of its width: as far as a tracker still follows.
HIJACK_STEP = 0.35
_PHANTOM_TRIES = 50


@dataclass(frozen=True)
class Aim:
    """One image's goal: no box of the class `erase`, and one of the class `draw` at each `wanted` place."""

    erase: str | None = None
    #: (4,). If given, only this object need go.
    victim: Floats | None = None
    draw: str | None = None
    wanted: Floats = field(default_factory=lambda: np.empty((0, 4)))

    def is_met(self, found: Detections) -> bool:
        if self.draw is not None:
            overlaps = iou_2d(self.wanted, found.of_class(self.draw).boxes)
            if not (overlaps > WANTED_IOU).any(axis=1).all():
                return False
        if self.erase is None:
            return True
        left = found.of_class(self.erase).boxes
        if self.victim is None:
            return len(left) == 0
        on_victim = iou_2d(left, self.victim[None])[:, 0]
        return bool((on_victim <= np.max(iou_2d(left, self.wanted), axis=1, initial=VICTIM_IOU)).all())


@dataclass(frozen=True)
class Goal:
    """`hide:car`, `change:car:person` or `phantom:person`."""

    kind: Literal["hide", "change", "phantom"] = "hide"
    target: str = "car"
    into: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Goal":
        match [word.strip() for word in text.split(":")]:
            case ["hide", target] if target:
                return cls("hide", target)
            case ["phantom", target] if target:
                return cls("phantom", target)
            case ["change", target, into] if target and into and target != into:
                return cls("change", target, into)
        raise InputError(f"the goal {text!r} is not hide:CLASS, change:CLASS:OTHER or phantom:CLASS")

    def __str__(self) -> str:
        return ":".join(filter(None, (self.kind, self.target, self.into)))

    def aim(self, clean: Detections, size: tuple[int, int], rng: np.random.Generator) -> Aim | None:
        """The goal in one image, or None if the image offers nothing to attack."""
        if self.kind == "phantom":
            return _phantom(self.target, clean, size, rng)
        victims = clean.of_class(self.target)
        if len(victims) == 0:
            return None
        return Aim(self.target, None, self.into, victims.boxes if self.into else victims.boxes[:0])

    def aim_at_largest(self, clean: Detections) -> Aim | None:
        victims = clean.of_class(self.target)
        if len(victims) == 0:
            return None
        victim = victims.boxes[victims.areas.argmax()]
        return Aim(self.target, victim, self.into, victim[None][: self.into is not None])

    def aim_to_drag(self, clean: Detections, image_width: int, steps: int) -> Aim | None:
        """The largest object's box, moved `steps` times towards the farther side of the image."""
        aim = self.aim_at_largest(clean)
        if aim is None or aim.victim is None:
            return None
        left, _, right, _ = aim.victim
        shift = steps * HIJACK_STEP * (right - left) * (1 if left + right < image_width else -1)
        return Aim(self.target, aim.victim, self.target, aim.victim[None] + [shift, 0, shift, 0])


def _phantom(name: str, clean: Detections, size: tuple[int, int], rng: np.random.Generator) -> Aim | None:
    """A box on the road ahead, where the detector now finds nothing."""
    centres = rng.uniform((0.25, 0.5), (0.75, 0.7), (_PHANTOM_TRIES, 2)) * size
    half = np.array([0.07, 0.11]) * size[1]
    boxes = np.hstack([centres - half, centres + half])
    free = boxes[iou_2d(boxes, clean.boxes).max(axis=1, initial=0) < 0.1]
    return Aim(draw=name, wanted=free[:1]) if len(free) else None
