"""What an attacker wants, and whether the detector's answer gives it.

The user's `Goal` (hide cars) and the attack's `Criterion` (the largest is enough) give each frame its `Aim`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from askance.arrays import Floats
from askance.camera.detections import Detections
from askance.errors import InputError
from askance.geometry import iou_2d

#: A box that overlaps the victim's by more than this is still that object, as it is for the tracker.
VICTIM_IOU = 0.3
#: A box that overlaps a wanted one by more than this counts as drawn.
WANTED_IOU = 0.5
#: Consecutive attacked frames in a burst.
BURST_FRAMES = 5
#: Each hijacked frame moves the box by this share of its width: as far as a tracker still follows.
HIJACK_STEP = 0.35
_PHANTOM_TRIES = 50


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


@dataclass(frozen=True)
class Aim:
    """The goal in one image: no box of class `erase`, and one of class `draw` at each `wanted` box."""

    erase: str | None = None
    #: (4,). If given, only the object in this box must go.
    victim: Floats | None = None
    draw: str | None = None
    wanted: Floats = field(default_factory=lambda: np.empty((0, 4)))
    #: How many boxes of the class `erase` may remain.
    most_left: int = 0
    #: If given, the aim is only that the number of boxes, over all classes, differs from this.
    clean_count: int | None = None

    def is_met(self, found: Detections) -> bool:
        if self.clean_count is not None:
            return len(found) != self.clean_count
        if self.draw is not None:
            overlaps = iou_2d(self.wanted, found.of_class(self.draw).boxes)
            if not (overlaps > WANTED_IOU).any(axis=1).all():
                return False
        if self.erase is None:
            return True
        left = found.of_class(self.erase).boxes
        if self.victim is None:
            return len(left) <= self.most_left
        # A box that is nearer to a wanted place than to the victim does not count as the victim's.
        on_victim = iou_2d(left, self.victim[None])[:, 0]
        return bool((on_victim <= np.max(iou_2d(left, self.wanted), axis=1, initial=VICTIM_IOU)).all())


@dataclass(frozen=True)
class Criterion:
    """What counts as a successful attack on a frame."""

    name: str
    #: The kinds of goal that it applies to.
    goals: tuple[str, ...]
    #: The aim, from the goal, the frame's clean boxes and width, and its number within its video.
    aim_at_objects: Callable[[Goal, Detections, int, int], Aim] = field(repr=False, compare=False)
    #: For how many consecutive frames an audit keeps up the attack on a track.
    horizon: int = 25

    def aim(
        self, goal: Goal, clean: Detections, size: tuple[int, int], position: int, rng: np.random.Generator
    ) -> Aim | None:
        """The aim in a frame of this (width, height), or None if the frame has nothing to attack."""
        if goal.kind == "phantom":
            return _phantom(goal.target, clean, size, rng)
        return self.aim_at_objects(goal, clean, size[0], position) if clean.of_class(goal.target) else None


def _phantom(name: str, clean: Detections, size: tuple[int, int], rng: np.random.Generator) -> Aim | None:
    """A box at a random place on the road ahead where the detector finds nothing."""
    centres = rng.uniform((0.25, 0.5), (0.75, 0.7), (_PHANTOM_TRIES, 2)) * size
    half = np.array([0.07, 0.11]) * size[1]
    boxes = np.hstack([centres - half, centres + half])
    free = boxes[iou_2d(boxes, clean.boxes).max(axis=1, initial=0) < 0.1]
    return Aim(draw=name, wanted=free[:1]) if len(free) else None


def _largest_box(clean: Detections, name: str) -> Floats:
    objects = clean.of_class(name)
    box: Floats = objects.boxes[objects.areas.argmax()]
    return box


def _every_object(goal: Goal, clean: Detections, *_: int) -> Aim:
    boxes = clean.of_class(goal.target).boxes
    return Aim(goal.target, None, goal.into, boxes if goal.into else boxes[:0])


def _largest_object(goal: Goal, clean: Detections, *_: int) -> Aim:
    victim = _largest_box(clean, goal.target)
    return Aim(goal.target, victim, goal.into, victim[None] if goal.into else np.empty((0, 4)))


def _shifted_box(goal: Goal, clean: Detections, image_width: int, position: int) -> Aim:
    victim = _largest_box(clean, goal.target)
    left, _, right, _ = victim
    towards_far_side = 1 if left + right < image_width else -1
    shift = (position % BURST_FRAMES + 1) * HIJACK_STEP * (right - left) * towards_far_side
    return Aim(goal.target, victim, goal.target, victim[None] + [shift, 0, shift, 0])


def _half_of_objects(goal: Goal, clean: Detections, *_: int) -> Aim:
    return Aim(goal.target, most_left=len(clean.of_class(goal.target)) // 2)


def _box_count(goal: Goal, clean: Detections, *_: int) -> Aim:
    return Aim(goal.target, clean_count=len(clean))


#: Every object of the goal's class is hidden or changed, or the phantom is found.
EVERY_OBJECT = Criterion("every object", ("hide", "change", "phantom"), _every_object)
#: The largest object of the goal's class is hidden or changed.
LARGEST_OBJECT = Criterion("largest object", ("hide", "change"), _largest_object)
#: The largest object is found to one side of where it is, and further off in each frame of a burst.
SHIFTED_BOX = Criterion("shifted box", ("hide",), _shifted_box, horizon=BURST_FRAMES)
#: At least half of the objects of the goal's class are hidden.
HALF_OF_OBJECTS = Criterion("half of the objects", ("hide",), _half_of_objects)
#: The number of boxes changes. This is the wAP paper's criterion for noise and brightness.
BOX_COUNT = Criterion("box count", ("hide",), _box_count)
