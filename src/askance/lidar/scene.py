"""One LiDAR frame with its labels, whatever format it came from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.geometry.validation import as_rows
from askance.kernels.jit import kernel
from askance.lidar.boxes import Objects

XYZI = ("x", "y", "z", "intensity")


@kernel
def _within(points: Floats, planes: Floats) -> Mask:
    inside = np.ones(len(points), np.bool_)
    for a, b, c, d in planes:
        for row in range(len(points)):
            inside[row] &= a * points[row, 0] + b * points[row, 1] + c * points[row, 2] + d >= 0
    return inside


@kernel
def _touching(boxes: Floats, planes: Floats) -> Mask:
    touching = np.ones(len(boxes), np.bool_)
    for row, (x, y, z, length, width, height, yaw) in enumerate(boxes):
        cos, sin = math.cos(yaw), math.sin(yaw)
        for a, b, c, d in planes:
            reach = length * abs(a * cos + b * sin) + width * abs(b * cos - a * sin) + height * abs(c)
            touching[row] &= a * x + b * y + c * z + d + reach / 2 >= 0
    return touching


@dataclass(frozen=True, eq=False)
class FieldOfView:
    """The part of space that was labelled: where a·x + b·y + c·z + d >= 0 for each of the (K, 4) planes."""

    planes: Floats

    def holds_points(self, points: Floats) -> Mask:
        return _within(np.ascontiguousarray(points, dtype=np.float32), self.planes)

    def touches_boxes(self, boxes: Floats) -> Mask:
        """False for the boxes that lie wholly beyond one plane."""
        return _touching(as_rows(boxes, 7), self.planes)


@dataclass(frozen=True, eq=False)
class Sweeps:
    """How a cloud is made of several turns of the sensor, between which it and the objects moved."""

    #: (S + 1,): sweep s is the rows starts[s]:starts[s + 1] of the cloud.
    starts: Ints
    #: (S, objects, 4): each object's centre and yaw during each sweep, in the scene's frame.
    poses: Floats
    #: (S, 3): where the sensor was.
    origins: Floats


@dataclass(frozen=True, eq=False)
class Scene:
    """Points and objects in one frame of reference: x forward, y left, z up, in metres."""

    frame_id: str
    #: (P, len(fields)) float32, contiguous and finite, with x, y and z first. Values are as stored.
    points: Floats
    objects: Objects
    #: A sweep's age in seconds is the field "time_lag".
    fields: tuple[str, ...] = XYZI
    #: The top of the intensity range, where the format states one.
    intensity_max: float | None = None
    #: Where the sensor is.
    origin: Floats = field(default_factory=lambda: np.zeros(3))
    #: None if all directions were labelled.
    view: FieldOfView | None = None
    drive_id: str | None = None
    sweeps: Sweeps | None = None
    #: The row of the stored cloud that each point came from, for writers; None while nothing has moved rows.
    source_rows: Ints | None = None
    #: Stored points that were left out because they were not finite.
    invalid_points: int = 0

    def each_sweep(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """Each sweep's rows of the cloud, the objects' boxes at that moment, and the sensor's origin."""
        if self.sweeps is None:
            yield slice(0, len(self.points)), self.objects.boxes, self.origin
            return
        for index, pose in enumerate(self.sweeps.poses):
            boxes = self.objects.boxes.copy()
            boxes[:, [0, 1, 2, 6]] = pose
            yield slice(*self.sweeps.starts[index : index + 2]), boxes, self.sweeps.origins[index]

    def with_sweep_points(self, clouds: Sequence[Floats], rows: Sequence[Ints]) -> "Scene":
        """The scene with new points: for each sweep a cloud, and the row here that each came from."""
        single = len(clouds) == 1
        points, sources = (clouds[0], rows[0]) if single else (np.concatenate(clouds), np.concatenate(rows))
        return replace(
            self,
            points=points,
            source_rows=sources if self.source_rows is None else self.source_rows[sources],
            sweeps=self.sweeps and replace(self.sweeps, starts=np.cumsum([0, *map(len, clouds)])),
        )

    def keeping(self, kept: Mask) -> "Scene":
        """The scene with only the points that the mask keeps."""
        rows = np.flatnonzero(kept)
        return replace(
            self,
            points=self.points.take(rows, axis=0),
            source_rows=rows if self.source_rows is None else self.source_rows[rows],
            sweeps=self.sweeps and replace(self.sweeps, starts=np.searchsorted(rows, self.sweeps.starts)),
        )

    def without_invalid_points(self) -> "Scene":
        """The scene less its NaN and infinite points, which are counted. Every reader ends with this."""
        if np.isfinite(self.points).all():
            return self
        valid = np.asarray(np.isfinite(self.points).all(axis=1))
        return replace(self.keeping(valid), invalid_points=int((~valid).sum()))
