"""Choosing a scale for each training object: ScAR, or plain random scaling as a baseline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Array, Floats, Mask
from askance.errors import InputError
from askance.lidar.boxes import Objects
from askance.lidar.classes import find_class
from askance.lidar.datasets import Dataset
from askance.lidar.hardening.sizes import (
    check_sigma,
    copy_scales,
    sizes_by_class,
    training_labels,
    uniform_size,
)
from askance.lidar.perturbations.scaling import ScalingStyle, scale_scene
from askance.lidar.scene import Scene

# Enough to place a size's rank within 0.03%, and small enough to send to every loader.
_KEPT_RANKS = 4096


class ObjectScaling(ABC):
    """Scales the objects of some classes afresh at every call. It can be pickled, and needs no extra."""

    style: ScalingStyle

    @abstractmethod
    def scales(self, objects: Objects, rng: np.random.Generator) -> Floats:
        """One factor for each object; 1 for those of other classes."""

    def scale(self, scene: Scene, rng: np.random.Generator) -> Scene:
        return scale_scene(scene, self.scales(scene.objects, rng), self.style)

    def __call__(
        self,
        points: ArrayLike,
        boxes: ArrayLike,
        names: ArrayLike,
        rng: np.random.Generator | None = None,
        *,
        bottom_centred: bool = False,
    ) -> tuple[Floats, Array]:
        """New points and boxes from a trainer's own arrays, which are left as they are.

        Args:
            points: (P, 3 or more), with x, y and z first.
            boxes: (N, 7 or more): x, y, z, length, width, height, yaw. Further columns pass through.
            names: The class of each box.
            rng: Without one, NumPy's global generator is drawn from, which trainers seed in each loader.
            bottom_centred: Whether z is that of the bottom face, as in MMDetection3D, not of the centre.
        """

        def scale(cloud: Floats, objects: Objects, rng: np.random.Generator) -> Scene:
            return self.scale(Scene("", cloud, objects), rng)

        return transformed_arrays(scale, points, boxes, names, rng, bottom_centred)


def transformed_arrays(
    transform: Callable[[Floats, Objects, np.random.Generator], Scene],
    points: ArrayLike,
    boxes: ArrayLike,
    names: ArrayLike,
    rng: np.random.Generator | None,
    bottom_centred: bool,
) -> tuple[Floats, Array]:
    """Check and copy a trainer's arrays, transform them, and give the result in the trainer's own form."""
    cloud, given = np.array(points, np.float32, order="C"), np.asarray(boxes)
    if cloud.ndim != 2 or cloud.shape[1] < 3:
        raise InputError(f"points must have shape (P, 3 or more), not {cloud.shape}")
    result = given.astype(np.result_type(given.dtype, np.float32))
    rng = rng or np.random.default_rng(np.random.randint(2**31, size=4))  # noqa: NPY002
    if given.size == 0:
        return transform(cloud, Objects.empty(), rng).points, result
    if given.ndim != 2 or given.shape[1] < 7:
        raise InputError(f"boxes must have shape (N, 7 or more), not {given.shape}")
    if np.asarray(names).dtype.kind in "biuf":
        raise InputError("names must be class names such as 'Car', not numbers")
    lift = 0.5 if bottom_centred else 0.0
    centred = given[:, :7].astype(np.float64)
    centred[:, 2] += lift * centred[:, 5]
    scene = transform(cloud, Objects.checked(centred, names), rng)
    result[:, :7] = scene.objects.boxes
    result[:, 2] -= lift * result[:, 5]
    return scene.points, result


def rows_by_class(objects: Objects, classes: Iterable[str]) -> Iterator[tuple[str, Mask]]:
    known = tuple(classes)
    for label in sorted(set(objects.labels.tolist())):
        if (name := find_class(label, known)) is not None:
            yield name, objects.labels == label


@dataclass(frozen=True, eq=False)
class Scar(ObjectScaling):
    """ScAR on the fly: each object takes the size that it has in one of the hardened copies, at random."""

    sigma: float
    copies: int
    mean_sizes_m: Mapping[str, float]
    #: For each class, the sizes of all copies, sorted.
    pooled_sizes_m: Mapping[str, Floats]
    style: ScalingStyle = "grounded"

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        sigma: float = 0.4,
        *,
        classes: Iterable[str] | None = None,
        copies: int = 5,
        style: ScalingStyle = "grounded",
    ) -> Self:
        """From the labels of a training set. `classes` defaults to those that its benchmark scores."""
        labels = training_labels(dataset)
        sizes = sizes_by_class(labels.objects, labels.classes(classes, dataset.usual_classes))
        return cls.of_sizes(sizes, sigma, copies=copies, style=style)

    @classmethod
    def of_sizes(
        cls,
        sizes_m: Mapping[str, ArrayLike],
        sigma: float = 0.4,
        *,
        copies: int = 5,
        style: ScalingStyle = "grounded",
    ) -> Self:
        """From each class's sizes, the cube roots of its boxes' volumes."""
        factors, means, pooled = copy_scales(sigma, copies), {}, {}
        for name, given in sizes_m.items():
            sizes = np.sort(np.asarray(given, dtype=np.float64).ravel())
            if len(sizes) == 0 or not (sizes[0] > 0 and np.isfinite(sizes[-1])):
                raise InputError(f"the class {name!r} needs one or more sizes, all finite and above 0")
            count = min(len(sizes), _KEPT_RANKS)
            kept = sizes[((np.arange(count) + 0.5) * len(sizes) / count).astype(int)]
            means[name], pooled[name] = float(sizes.mean()), np.sort(np.outer(factors, kept).ravel())
        return cls(sigma, copies, means, pooled, style)

    def scales(self, objects: Objects, rng: np.random.Generator) -> Floats:
        sizes, scales = objects.sizes_m, np.ones(len(objects))
        copied = sizes * rng.choice(copy_scales(self.sigma, self.copies), len(objects))
        for name, rows in rows_by_class(objects, self.mean_sizes_m):
            pooled = self.pooled_sizes_m[name]
            # Equal sizes share a stretch of ranks, even where a trainer has rounded them to float32.
            below, above = (np.searchsorted(pooled, copied[rows] * margin) for margin in (1 - 1e-6, 1 + 1e-6))
            ranks = rng.uniform(below, above) / len(pooled)
            scales[rows] = uniform_size(ranks, self.mean_sizes_m[name], self.sigma) / sizes[rows]
        return scales


@dataclass(frozen=True)
class RandomScaling(ObjectScaling):
    """Each object is scaled by a factor drawn evenly from 1 ± `sigma`, whatever its size."""

    sigma: float
    classes: tuple[str, ...]
    style: ScalingStyle = "grounded"

    def __post_init__(self) -> None:
        check_sigma(self.sigma)
        if isinstance(self.classes, str):
            object.__setattr__(self, "classes", (self.classes,))

    def scales(self, objects: Objects, rng: np.random.Generator) -> Floats:
        scales = np.ones(len(objects))
        for _, rows in rows_by_class(objects, self.classes):
            scales[rows] = rng.uniform(1 - self.sigma, 1 + self.sigma, rows.sum())
        return scales
