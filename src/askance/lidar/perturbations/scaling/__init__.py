"""Scales a scene's objects, points and labels together. Size attacks and hardening only choose the scales."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Floats
from askance.errors import InputError
from askance.lidar.boxes import Objects
from askance.lidar.perturbations.scaling.boxes import scaled_boxes
from askance.lidar.perturbations.scaling.rescan import rescan
from askance.lidar.perturbations.scaling.stretch import stretch
from askance.lidar.scene import Scene

#: "grounded" moves an object's points and keeps its bottom face where it was; "rescan" scans that larger or
#: smaller object along the sensor's rays; "paper" moves the points about the centre, as ScAR's authors do.
ScalingStyle = Literal["grounded", "rescan", "paper"]
STYLES: tuple[ScalingStyle, ...] = get_args(ScalingStyle)


def as_scales(scales: ArrayLike, count: int) -> Floats:
    """(count, 3) factors for length, width and height, from one number, or one or three per object."""
    factors = np.asarray(scales, dtype=np.float64)
    if factors.shape not in ((), (count,), (count, 3)):
        raise InputError(
            f"{count} objects need scales of shape ({count},) or ({count}, 3), not {factors.shape}"
        )
    if not (np.isfinite(factors) & (factors > 0)).all():
        raise InputError("every scale must be a finite number above 0")
    return np.ones((count, 3)) * (factors[:, None] if factors.ndim == 1 else factors)


def scaled_objects(objects: Objects, scales: ArrayLike, style: ScalingStyle = "grounded") -> Objects:
    """The labels that `scale_scene` gives, without the points."""
    factors = as_scales(scales, len(objects))
    return replace(objects, boxes=scaled_boxes(objects.boxes, factors, grounded=style != "paper"))


def scale_scene(scene: Scene, scales: ArrayLike, style: ScalingStyle = "grounded") -> Scene:
    """The scene with each object's points and label scaled by its factors, where 1 leaves it alone."""
    if style not in STYLES:
        raise InputError(f"no scaling style {style!r}; there are {', '.join(STYLES)}")
    factors = as_scales(scales, len(scene.objects))
    if (factors == 1).all():
        return scene
    if style == "rescan":
        return rescan(scene, factors)
    return stretch(scene, factors, as_paper=style == "paper", margins=style != "paper")


@dataclass(frozen=True, eq=False)
class Scaling:
    """The perturbation that scales each object of one frame by its own factors."""

    #: (N, 3) factors for length, width and height.
    scales: Floats
    style: ScalingStyle = "grounded"

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        return scale_scene(scene, self.scales, self.style)
