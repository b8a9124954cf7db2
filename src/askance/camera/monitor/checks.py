"""The camera's calibrated checks, their registry, and the detector passes that they share.

A view is a copy of a frame that a squeezer has changed: denoised, compressed or mirrored, for example.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import cv2
import numpy as np

from askance.arrays import Array
from askance.camera.detections import Detections, plain_class
from askance.camera.detectors import Detector
from askance.camera.detectors.class_names import COCO_NAMES
from askance.camera.distances import disputed_boxes
from askance.camera.images import size_of
from askance.camera.recipes import NAMED_RECIPES, Recipe, ViewDetections
from askance.camera.squeezers import Squeezer, View, squeeze_all
from askance.camera.squeezers.restoring import noise_level
from askance.errors import InputError
from askance.execution.seeds import rng_for
from askance.models.contract import is_user_code
from askance.monitoring.checks import Check, CheckResult, run_check
from askance.monitoring.checks import Finding as Finding
from askance.registry import PYTHON_PREFIX, Registry, from_python

ROAD_CLASSES = (
    "car", "truck", "bus", "train", "motorcycle", "bicycle", "person", "traffic light", "stop sign",
)  # fmt: skip
# Of each image. Distances and the tracker compare every box with every other.
_MAX_PROPOSALS = 1000
# Denoising cannot recover objects under heavy noise, so the noise level is added to the `recovery` distance.
_NOISE_WEIGHT = 0.01


@dataclass(frozen=True)
class CheckInput:
    """What a check is given. Boxes, and the regions that it returns, are in fractions of the image."""

    #: RGB, at the size that the detector sees. All checks share it, so do not change it.
    image: Array
    #: The detector's proposals, of every class and down to its score floor.
    original: Detections
    #: The proposals in each view that any check has asked for, mapped back to the frame.
    views: Mapping[Squeezer, Detections]
    #: The classes that are watched, or None for all.
    classes: Sequence[str] | None
    #: The score from which a box counts as found.
    min_score: float
    #: For a check that needs to ask about further images.
    detector: Detector
    #: Regions are reported only with a score above this, so a check need not work them out otherwise.
    threshold: float = math.inf

    def watched(self, found: Detections) -> Detections:
        """Those of `found` that are of a watched class."""
        return found.of_class(*self.classes) if self.classes else found


class CameraCheck(Check[CheckInput]):
    """Subclass this to add a check."""

    #: The views that it needs. The detector sees them in one batch with the frame.
    views: tuple[Squeezer, ...] = ()

    def code(self) -> list[object]:
        """The objects and functions that decide its scores, so that a cache can tell if any is a user's."""
        return [self, *(stage.apply for view in self.views for stage, _, _ in view.stages)]


class RecipeCheck(CameraCheck):
    """How far the detector's boxes in a recipe's views are from those in the frame."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.views = recipe, recipe.views

    def __call__(self, frame: CheckInput) -> Finding:
        original, min_score = frame.watched(frame.original), frame.min_score
        views = {view: frame.watched(frame.views[view]) for view in self.views}
        distance = self.recipe.function(ViewDetections(original, views), min_score)
        if self.recipe.distance == "recovery":
            distance += _NOISE_WEIGHT * noise_level(frame.image)
        if distance > frame.threshold:
            return Finding(distance, disputed_boxes(original, list(views.values()), min_score))
        return Finding(distance)

    def code(self) -> list[object]:
        return [*super().code(), self.recipe.function]


class NoiseCheck(CameraCheck):
    """The image's estimated noise, in grey levels."""

    def __call__(self, frame: CheckInput) -> Finding:
        return Finding(noise_level(frame.image))


class BrightnessCheck(CameraCheck):
    """How dark the image is, from 0 for white to 1 for black."""

    def __call__(self, frame: CheckInput) -> Finding:
        return Finding(1 - sum(cv2.mean(frame.image)) / 765)


#: Each entry makes a check when it is called, as a subclass of `CameraCheck` does.
CHECKS: Registry[Callable[[], CameraCheck]] = Registry(
    "check", {"noise": NoiseCheck, "brightness": BrightnessCheck}
)


def full_name(name: str) -> str:
    """The recipe that `default` or `paper` stands for, or else `name` itself."""
    return NAMED_RECIPES.get(name, name)


def make_check(name: str) -> CameraCheck:
    """The check for a recipe, a name in `CHECKS`, or `python:module:factory`."""
    if "+" in full_name(name):
        return RecipeCheck(Recipe.parse(name))
    if name.startswith(PYTHON_PREFIX):
        made: CameraCheck = from_python(name, CameraCheck, "a CameraCheck")
        return made
    if name not in CHECKS:
        raise InputError(
            f"unknown check {name!r}; choose from {', '.join([*NAMED_RECIPES, *CHECKS])}, "
            "squeezers and a distance such as bit5+map, or python:module:factory"
        )
    return CHECKS[name]()


@dataclass(frozen=True)
class CheckSet:
    """Several checks on one detector. A view that several of them need is made only once."""

    detector: Detector
    checks: Mapping[str, CameraCheck]
    classes: list[str] | None
    min_score: float
    seed: int = 0

    @classmethod
    def of(
        cls, detector: Detector, names: Sequence[str], classes: Sequence[str] | None, seed: int
    ) -> "CheckSet":
        """Without `classes`, all are watched, or only the road classes of a COCO model."""
        for name in classes or ():
            detector.class_indices(name)
        if not classes and _has_coco_classes(detector):
            classes = ROAD_CLASSES
        checks = {name: make_check(name) for name in names}
        return cls(detector, checks, list(classes) if classes else None, detector.min_score, seed)

    def code(self) -> list[object]:
        """All that decides the scores, for `AnswerCache.involving`."""
        code = []
        for name, check in self.checks.items():
            # A user's factory may set up our own classes. Only that factory knows how, so it counts as code.
            factory = object() if PYTHON_PREFIX in name else CHECKS.get(name, check)
            parts = check.code()
            code += parts if any(map(is_user_code, parts)) else [factory]
        return code

    def view_rng(self, frame_name: str, squeezer: Squeezer) -> np.random.Generator:
        return rng_for(self.seed, "view", frame_name, squeezer.text)

    def run_detector(
        self, images: Sequence[Array], names: Sequence[str], rng: np.random.Generator | None = None
    ) -> list[CheckInput]:
        """Run the detector on each image and its views, which are drawn from `rng` or else by `view_rng`."""
        squeezers = list(dict.fromkeys(view for check in self.checks.values() for view in check.views))
        resized = [self.detector.shrink(image) for image in images]
        jobs = [
            (squeezer, image, rng or self.view_rng(name, squeezer))
            for image, name in zip(resized, names, strict=True)
            for squeezer in squeezers
        ]
        squeezed = iter(squeeze_all(jobs))
        groups = [[View(image), *islice(squeezed, len(squeezers))] for image in resized]
        proposed = iter(self.detector.propose([view.image for group in groups for view in group]))
        inputs = []
        for image, group in zip(resized, groups, strict=True):
            to_fractions = [1 / side for side in size_of(image)]
            original, *others = (
                view.to_frame(_strongest(next(proposed))).transformed(to_fractions) for view in group
            )
            by_view = dict(zip(squeezers, others, strict=True))
            inputs.append(CheckInput(image, original, by_view, self.classes, self.min_score, self.detector))
        return inputs

    def scores(self, frame: CheckInput) -> dict[str, float]:
        return {name: run_check(name, check, frame).score for name, check in self.checks.items()}

    def result(self, name: str, threshold: float, frame: CheckInput, size: tuple[int, int]) -> CheckResult:
        """One check against its threshold. If it fires, its regions are given in pixels, at this `size`."""
        score, regions = run_check(name, self.checks[name], replace(frame, threshold=threshold))
        if np.size(regions) and np.shape(regions)[1:] != (4,):
            raise InputError(f"the check {name} must give regions of shape (K, 4), not {np.shape(regions)}")
        reported = np.reshape(regions if score > threshold else (), (-1, 4))
        return CheckResult(name, score, threshold, reported * (*size, *size))


def _has_coco_classes(detector: Detector) -> bool:
    """Most of COCO's names are enough, since its lists differ in spelling: `tv` or `tvmonitor`."""
    known = {plain_class(name) for name in detector.classes or ()}
    return known.issuperset(ROAD_CLASSES) and len(known.intersection(COCO_NAMES)) > len(COCO_NAMES) / 2


def _strongest(found: Detections) -> Detections:
    if len(found) <= _MAX_PROPOSALS:
        return found
    return found[np.argsort(-found.scores, kind="stable")[:_MAX_PROPOSALS]]
