"""Feature squeezing. A recipe names the squeezed copies (views) to make of a frame, and a distance.

The distance measures how far the detections in those views are from the detections in the frame.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from askance.camera.detections import Detections
from askance.camera.distances import map_distance, recovery, soft_distance, wap
from askance.camera.squeezers import Squeezer
from askance.errors import InputError
from askance.registry import PYTHON_PREFIX, Registry, from_python

NAMED_RECIPES = {
    "default": "expose+denoise2-4+jpeg70-85,expose+denoise3-5+mirror+recovery",
    "paper": "bit7+wap",
}
_MAX_VIEWS = 8


class ViewDetections(NamedTuple):
    """The proposals in one frame and in views of it, all in fractions of the frame's width and height."""

    original: Detections
    views: Mapping[Squeezer, Detections]


#: Takes the proposals of the watched classes, and the score from which a box counts as found.
Distance = Callable[[ViewDetections, float], float]


def _mean_over_views(distance: Callable[[Detections, Detections], float], *, weak_too: bool) -> Distance:
    def mean(proposals: ViewDetections, min_score: float) -> float:
        sets = proposals.original, *proposals.views.values()
        original, *views = sets if weak_too else (found.confident(min_score) for found in sets)
        return sum(distance(original, view) for view in views) / len(views)

    return mean


def _recovery(proposals: ViewDetections, _: float) -> float:
    return recovery(proposals.original, list(proposals.views.values()))


DISTANCES: Registry[Distance] = Registry(
    "distance",
    {
        "map": _mean_over_views(map_distance, weak_too=False),
        "wap": _mean_over_views(wap, weak_too=False),
        "soft": _mean_over_views(soft_distance, weak_too=True),
        "recovery": _recovery,
    },
)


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
        is_code = distance.startswith(PYTHON_PREFIX)
        if not views or not (is_code or distance in DISTANCES) or views.count(",") >= _MAX_VIEWS:
            raise InputError(
                f"the recipe {text!r} is not default, paper, or up to {_MAX_VIEWS} squeezers and then "
                f"a distance ({', '.join(DISTANCES)}, python:module:factory), such as bit5+map"
            )
        squeezers = tuple(map(Squeezer.parse, views.split(",")))
        if len(set(squeezers)) < len(squeezers):
            raise InputError(f"the recipe {text!r} has the same view twice")
        function = from_python(distance, Callable, "a function") if is_code else DISTANCES[distance]  # type: ignore[arg-type]
        return cls(squeezers, distance, function)

    def __str__(self) -> str:
        return f"{','.join(view.text for view in self.views)}+{self.distance}"
