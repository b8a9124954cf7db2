"""How narrowly a dataset's object sizes are spread (ScAR, section III-A)."""

from collections.abc import Collection, Iterable

import numpy as np
import scipy
from pydantic import BaseModel

from askance.arrays import Array, Floats, Ints
from askance.errors import InputError
from askance.lidar.boxes import Objects
from askance.lidar.classes import find_class
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_check import check_labels
from askance.lidar.datasets.label_table import LabelTable

BINS = 20
#: The Jensen-Shannon distance, in natural logarithms, of distributions that share nothing.
MAX_DISTANCE = float(np.sqrt(np.log(2)))
_PAPER_SCALES = (0.8, 0.9, 1.1, 1.2)
ONLY_PART = "Size is only part of a change of domain: sensors, mounting, roads and labelling differ too."


def volume_edges(volumes: Floats) -> Floats:
    """The bins over which ScAR's φ is measured: 20, from 0.5 to 1.5 times the mean volume."""
    return np.linspace(0.5, 1.5, BINS + 1) * float(volumes.mean())


def volume_counts(volumes: Floats, edges: Floats) -> Ints:
    """The count below the first edge, in each bin, and above the last edge."""
    return np.bincount(np.searchsorted(edges, volumes, side="right"), minlength=len(edges) + 1)


def js_distance(counts: Array, other_counts: Array) -> float:
    if not other_counts.any():
        return MAX_DISTANCE
    p, q = counts / counts.sum(), other_counts / other_counts.sum()
    middle = (p + q) / 2
    terms = (scipy.special.rel_entr(p, middle) + scipy.special.rel_entr(q, middle)) / 2
    return float(np.sqrt(max(terms.sum(), 0)))


class Histogram(BaseModel, frozen=True):
    edges: list[float]
    counts: list[int]

    @classmethod
    def of(cls, values: Floats, edges: Floats) -> "Histogram":
        """Values beyond the edges count in the end bins."""
        counts, _ = np.histogram(np.clip(values, edges[0], edges[-1]), edges)
        return cls(edges=edges.round(6).tolist(), counts=counts.tolist())


def size_edges(sizes_m: Floats) -> Floats:
    return np.linspace(0.5, 1.5, 51) * float(sizes_m.mean())


class ClassSizes(BaseModel, frozen=True):
    """Size is the cube root of a box's volume."""

    count: int
    mean_size_m: float
    std_size_m: float
    #: The sizes between which 90% of the objects lie.
    central_90_m: tuple[float, float]
    mean_length_width_height_m: tuple[float, float, float]
    #: The Jensen-Shannon distance from the volumes to the same volumes with all lengths scaled, by scale.
    js_distance_when_scaled: dict[str, float]
    histogram: Histogram

    @classmethod
    def of(cls, objects: Objects) -> "ClassSizes":
        sizes_m, volumes = objects.sizes_m, objects.volumes_m3
        edges = volume_edges(volumes)
        counts = volume_counts(volumes, edges)
        return cls(
            count=len(objects),
            mean_size_m=float(sizes_m.mean()),
            std_size_m=float(sizes_m.std()),
            central_90_m=np.quantile(sizes_m, [0.05, 0.95]).tolist(),
            mean_length_width_height_m=objects.boxes[:, 3:6].mean(axis=0).tolist(),
            js_distance_when_scaled={
                str(scale): js_distance(counts, volume_counts(volumes * scale**3, edges))
                for scale in _PAPER_SCALES
            },
            histogram=Histogram.of(sizes_m, size_edges(sizes_m)),
        )


class SizeAnalysis(BaseModel, frozen=True):
    split: str | None
    frames: int
    classes: dict[str, ClassSizes]


def sizes(
    dataset: Dataset, classes: Iterable[str] | None = None, *, check: bool = True, progress: bool = False
) -> SizeAnalysis:
    """The sizes of the labelled objects of `classes`, by default of every class.

    `check` first refuses labels that do not fit their scans.
    """
    if check:
        check_labels(dataset)
    labels = LabelTable.of_labels(dataset, progress)
    objects = labels.objects
    names = labels.classes(classes, [*dataset.usual_classes, *labels.class_names])
    by_class = {name: ClassSizes.of(objects[objects.labels == name]) for name in names}
    return SizeAnalysis(split=dataset.split, frames=len(dataset), classes=by_class)


def counterparts(classes: Iterable[str], others: Collection[str], source: object) -> dict[str, str]:
    """Each of `classes` that plainly means one of `others`, the classes of `source`. One at least must."""
    pairs = {name: theirs for name in classes if (theirs := find_class(name, others))}
    if not pairs:
        raise InputError(
            f"{source} has no class that plainly means {' or '.join(classes)}; it has "
            f"{', '.join(sorted(others)) or 'no objects'}. Rename them with class_map in its askance.json"
        )
    return pairs
