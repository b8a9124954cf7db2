"""The camera's calibrated checks, their registry, and the detector passes that they share."""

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
from askance.models.metadata import is_user_code
from askance.monitoring.checks import Check, run_check
from askance.monitoring.checks import Finding as Finding
from askance.registry import PYTHON_PREFIX, Registry, from_python

ROAD_CLASSES = (
    "car", "truck", "bus", "train", "motorcycle", "bicycle", "person", "traffic light", "stop sign",
)  # fmt: skip
# Of each image. Distances and the tracker compare every box with every other.
_MAX_PROPOSALS = 1000
# No view brings back what heavy noise has buried, so the noise check is added to `recovery`.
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
    #: False if only the score will be read, as in calibration. A check may then leave its regions out.
    regions_wanted: bool = True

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
        regions = disputed_boxes(original, list(views.values()), min_score) if frame.regions_wanted else ()
        return Finding(distance, regions)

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


class WeightedSum(CameraCheck):
    """Several checks under one threshold: the sum of their scores, each times its weight."""

    def __init__(self, *terms: tuple[float, CameraCheck]) -> None:
        self.terms = terms
        self.views = tuple(view for _, check in terms for view in check.views)

    def __call__(self, frame: CheckInput) -> Finding:
        findings = [(weight, check(frame)) for weight, check in self.terms]
        regions = np.concatenate([np.reshape(finding.regions, (-1, 4)) for _, finding in findings])
        return Finding(sum(weight * finding.score for weight, finding in findings), regions)

    def code(self) -> list[object]:
        return [part for _, check in self.terms for part in check.code()]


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
        check = RecipeCheck(Recipe.parse(name))
        if check.recipe.distance == "recovery":
            return WeightedSum((1, check), (_NOISE_WEIGHT, NoiseCheck()))
        return check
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

    def detect(self, images: Sequence[Array], names: Sequence[str]) -> list[CheckInput]:
        """Run the detector on each image and its views, which are drawn from the seed and its name."""
        return self.detect_with(images, lambda index, squeezer: self.view_rng(names[index], squeezer))

    def detect_with(
        self, images: Sequence[Array], rng_of: Callable[[int, Squeezer], np.random.Generator]
    ) -> list[CheckInput]:
        """As `detect`, with views drawn from `rng_of(index of the image, squeezer)`."""
        squeezers = list(dict.fromkeys(view for check in self.checks.values() for view in check.views))
        frames = [self.detector.shrink(image) for image in images]
        jobs = [(own, frame, rng_of(index, own)) for index, frame in enumerate(frames) for own in squeezers]
        squeezed = iter(squeeze_all(jobs))
        groups = [[View(frame), *islice(squeezed, len(squeezers))] for frame in frames]
        proposed = iter(self.detector.propose([view.image for group in groups for view in group]))
        inputs = []
        for frame, group in zip(frames, groups, strict=True):
            to_fractions = [1 / side for side in size_of(frame)]
            original, *views = (own.to_frame(_strongest(next(proposed))).moved(to_fractions) for own in group)
            by_view = dict(zip(squeezers, views, strict=True))
            inputs.append(CheckInput(frame, original, by_view, self.classes, self.min_score, self.detector))
        return inputs

    def findings(self, frame: CheckInput) -> dict[str, Finding]:
        findings = {name: run_check(name, check, frame) for name, check in self.checks.items()}
        for name, (_, regions) in findings.items():
            if np.size(regions) and np.shape(regions)[1:] != (4,):
                raise InputError(
                    f"the check {name} must give regions of shape (K, 4), not {np.shape(regions)}"
                )
        return findings

    def scores(self, frame: CheckInput) -> dict[str, float]:
        frame = replace(frame, regions_wanted=False)
        return {name: run_check(name, check, frame).score for name, check in self.checks.items()}


def _has_coco_classes(detector: Detector) -> bool:
    """Most of COCO's names are enough, since its lists differ in spelling: `tv` or `tvmonitor`."""
    known = {plain_class(name) for name in detector.class_names or ()}
    return known.issuperset(ROAD_CLASSES) and len(known.intersection(COCO_NAMES)) > len(COCO_NAMES) / 2


def _strongest(found: Detections) -> Detections:
    if len(found) <= _MAX_PROPOSALS:
        return found
    return found[np.argsort(-found.scores, kind="stable")[:_MAX_PROPOSALS]]
