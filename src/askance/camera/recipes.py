"""Recipes: which views of a frame to take, and how to measure the detector's disagreement between them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from askance.arrays import Array
from askance.camera.detections import Detections, plain_class
from askance.camera.detectors import Detector
from askance.camera.distances import map_distance, recovery, soft_distance, wap
from askance.camera.images import keep_freed_memory, size_of
from askance.camera.squeezers import Squeezer, View, squeeze_all
from askance.camera.squeezers.restoring import noise_level
from askance.errors import InputError
from askance.execution.seeds import rng_for

ROAD_CLASSES = (
    "car", "truck", "bus", "train", "motorcycle", "bicycle", "person", "traffic light", "stop sign",
)  # fmt: skip
NAMED_RECIPES = {
    "default": "expose+denoise2-4+jpeg70-85,expose+denoise3-5+mirror+recovery",
    "paper": "bit7+wap",
}
_MOST_VIEWS = 8
# Of each image. Distances and the tracker compare every box with every other.
_MOST_PROPOSALS = 1000
# Added to `recovery` for each grey level of noise, since no view brings back what heavy noise has buried.
_NOISE_WEIGHT = 0.01


class ViewDetections(NamedTuple):
    """The proposals in one frame and in views of it, all in fractions of the frame's width and height."""

    original: Detections
    views: Mapping[Squeezer, Detections]
    #: The frame's estimated noise in grey levels.
    noise: float


#: From a sight with just the recipe's views and classes, and the score from which a box counts as found.
Distance = Callable[[ViewDetections, float], float]


def _mean_over_views(distance: Callable[[Detections, Detections], float], *, weak_too: bool) -> Distance:
    def mean(sight: ViewDetections, min_score: float) -> float:
        sets = sight.original, *sight.views.values()
        original, *views = sets if weak_too else (found.confident(min_score) for found in sets)
        return sum(distance(original, view) for view in views) / len(views)

    return mean


def _recovery(sight: ViewDetections, _: float) -> float:
    return recovery(sight.original, list(sight.views.values())) + _NOISE_WEIGHT * sight.noise


DISTANCES: dict[str, Distance] = {
    "map": _mean_over_views(map_distance, weak_too=False),
    "wap": _mean_over_views(wap, weak_too=False),
    "soft": _mean_over_views(soft_distance, weak_too=True),
    "recovery": _recovery,
}


@dataclass(frozen=True)
class Recipe:
    """Written as views joined by commas, then the distance: `bit5+map`, `jpeg75,mirror+jpeg60+soft`."""

    views: tuple[Squeezer, ...]
    distance: str
    #: Held here so that a user's own distance reaches workers, which have only the built-in `DISTANCES`.
    function: Distance = field(repr=False, compare=False)

    @classmethod
    def parse(cls, text: str) -> "Recipe":
        views, _, distance = NAMED_RECIPES.get(text, text).rpartition("+")
        if not views or distance not in DISTANCES or views.count(",") >= _MOST_VIEWS:
            raise InputError(
                f"the monitor {text!r} is not default, paper, or up to {_MOST_VIEWS} squeezers and then "
                f"a distance ({', '.join(DISTANCES)}), such as bit5+map"
            )
        squeezers = tuple(map(Squeezer.parse, views.split(",")))
        if len(set(squeezers)) < len(squeezers):
            raise InputError(f"the monitor {text!r} has the same view twice")
        return cls(squeezers, distance, DISTANCES[distance])

    def __str__(self) -> str:
        return f"{','.join(view.text for view in self.views)}+{self.distance}"

    def measure(self, sight: ViewDetections, min_score: float, classes: Sequence[str] | None = None) -> float:
        """The distance, over `classes` or else over all."""
        sets = [sight.original, *(sight.views[view] for view in self.views)]
        original, *views = (found.of_class(*classes) for found in sets) if classes else sets
        own = ViewDetections(original, dict(zip(self.views, views, strict=True)), sight.noise)
        value = float(self.function(own, min_score))
        # NaN is above no threshold, so it would pass for a clean frame.
        if not math.isfinite(value):
            raise InputError(f"the distance {self.distance} gave {value}")
        return value


def look(
    detector: Detector,
    images: Sequence[Array],
    squeezers: Sequence[Squeezer],
    draws: Callable[[int, Squeezer], np.random.Generator],
) -> list[ViewDetections]:
    """One detector pass for each image and for each view of it. `draws` is given the image's index."""
    keep_freed_memory()
    frames = [detector.shrink(image) for image in images]
    jobs = [(own, frame, draws(index, own)) for index, frame in enumerate(frames) for own in squeezers]
    made = iter(squeeze_all(jobs))
    groups = [[View(frame), *islice(made, len(squeezers))] for frame in frames]
    proposed, sights = iter(detector.propose([view.image for group in groups for view in group])), []
    for frame, group in zip(frames, groups, strict=True):
        to_fractions = [1 / side for side in size_of(frame)]
        original, *views = (view.to_frame(_strongest(next(proposed))).moved(to_fractions) for view in group)
        sights.append(ViewDetections(original, dict(zip(squeezers, views, strict=True)), noise_level(frame)))
    return sights


def _strongest(found: Detections) -> Detections:
    if len(found) <= _MOST_PROPOSALS:
        return found
    return found[np.argsort(-found.scores, kind="stable")[:_MOST_PROPOSALS]]


@dataclass(frozen=True)
class RecipeSet:
    """Several recipes on one detector. They share the views that they have in common."""

    detector: Detector
    recipes: Mapping[str, Recipe]
    classes: list[str] | None
    seed: int

    @classmethod
    def of(
        cls, detector: Detector, names: Sequence[str], classes: Sequence[str] | None, seed: int
    ) -> "RecipeSet":
        """Without `classes`, all are watched, except that of COCO's only those that belong on a road are."""
        for name in classes or ():
            detector.class_indices(name)
        known = {plain_class(name) for name in detector.class_names or ()}
        watched = (
            list(classes) if classes else list(ROAD_CLASSES) if known >= {*ROAD_CLASSES, "toaster"} else None
        )
        return cls(detector, {name: Recipe.parse(name) for name in names}, watched, seed)

    def draws(self, name: str, squeezer: Squeezer) -> np.random.Generator:
        return rng_for(self.seed, "view", name, squeezer.text)

    def look(self, images: Sequence[Array], names: Sequence[str]) -> list[ViewDetections]:
        """Each image's views are drawn from the seed and its name."""
        squeezers = list(dict.fromkeys(view for recipe in self.recipes.values() for view in recipe.views))
        return look(
            self.detector, images, squeezers, lambda index, squeezer: self.draws(names[index], squeezer)
        )

    def measure(self, sight: ViewDetections) -> dict[str, float]:
        min_score = self.detector.min_score
        return {name: recipe.measure(sight, min_score, self.classes) for name, recipe in self.recipes.items()}

    def sees_something(self, sight: ViewDetections) -> bool:
        found = sight.original.confident(self.detector.min_score)
        return len(found.of_class(*self.classes) if self.classes else found) > 0
