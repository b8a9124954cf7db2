"""One LiDAR frame with its labels, whatever format it came from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Floats, Ints, Mask
from askance.errors import InputError
from askance.geometry.rigid import moved_boxes, moved_points
from askance.geometry.validation import as_rows
from askance.kernels.jit import kernel
from askance.lidar.boxes import Objects

XYZI = ("x", "y", "z", "intensity")
#: In `Scene.source_rows`, marks a point that a perturbation added.
ADDED = -1
#: The columns of a box that make its pose: x, y, z and yaw.
POSE = [0, 1, 2, 6]
_ROUNDING_M = 1e-5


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


@kernel
def _moved_cloud(points: Floats, matrix: Floats) -> Floats:
    moved = points.copy()
    for row in range(len(points)):
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        for axis in range(3):
            moved[row, axis] = (
                matrix[axis, 0] * x + matrix[axis, 1] * y + matrix[axis, 2] * z + matrix[axis, 3]
            )
    return moved


@dataclass(frozen=True, eq=False)
class FieldOfView:
    """The labelled part of space: where a·x + b·y + c·z + d >= 0 for each of the (K, 4) planes."""

    planes: Floats

    def holds_points(self, points: Floats) -> Mask:
        return _within(np.ascontiguousarray(points, dtype=np.float32), self.planes)

    def touches_boxes(self, boxes: Floats) -> Mask:
        """False for the boxes that lie wholly beyond one plane."""
        return _touching(as_rows(boxes, 7), self.planes)


@dataclass(frozen=True, eq=False)
class Sweeps:
    """The sweeps that were merged into one cloud, newest first. The sensor and objects move between them."""

    #: (S + 1,): sweep s is the rows starts[s]:starts[s + 1] of the cloud.
    starts: Ints
    #: (S, objects, 4): each object's centre and yaw during each sweep, in the scene's frame.
    poses: Floats
    #: (S, 3): where the sensor was.
    origins: Floats
    #: (S,): by how many radians it was turned to the left of where it points now. None if it never turned.
    turns: Floats | None = None
    #: Readers of the format drop the points within this distance of a sweep's origin along both x and y.
    roof_m: float = 0.0

    def turn(self, sweep: int) -> float:
        return 0.0 if self.turns is None else float(self.turns[sweep])


@dataclass(frozen=True, eq=False)
class Scene:
    """Points and objects in one frame of reference: x forward, y left, z up, in metres.

    `keeping`, `adding`, `with_points` and `with_boxes` return a changed scene that can still be written
    back in its dataset's format.
    """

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
    #: Each point's row in the stored cloud, or `ADDED`. None means that point i is stored row i.
    source_rows: Ints | None = None
    #: Stored points that were left out as missing returns.
    invalid_points: int = 0
    #: When the scan was taken, in seconds on its recording's clock, where the data says.
    time_s: float | None = None
    #: Parts of the view whose objects were left unlabelled, such as the frustums of KITTI's DontCare boxes.
    dont_care: tuple[FieldOfView, ...] = ()
    #: The yaw of the vehicle's forward direction. It is 0 except in nuScenes, whose models expect y forward.
    heading: float = 0.0
    #: (3, 3): the axes of the frame that the scan was stored in, as columns. Its z is the sensor's own.
    axes: Floats = field(default_factory=lambda: np.eye(3))
    #: (4, 4): how a perturbation moved the whole scene, if one did.
    displacement: Floats | None = None

    def moved(self, matrix: Floats) -> "Scene":
        """The same scene in another frame of reference. Boxes stay upright."""
        inverse, sweeps = np.linalg.inv(matrix), self.sweeps
        if sweeps is not None:
            poses, origins = moved_boxes(matrix, sweeps.poses), moved_points(matrix, sweeps.origins)
            sweeps = replace(sweeps, poses=poses, origins=origins)
        return replace(
            self,
            points=_moved_cloud(self.points, matrix),
            objects=replace(self.objects, boxes=moved_boxes(matrix, self.objects.boxes)),
            origin=moved_points(matrix, self.origin),
            view=self.view and FieldOfView(self.view.planes @ inverse),
            sweeps=sweeps,
            dont_care=tuple(FieldOfView(part.planes @ inverse) for part in self.dont_care),
            axes=matrix[:3, :3] @ self.axes,
        )

    def displaced_by(self, matrix: Floats) -> "Scene":
        """`moved`, as a perturbation: the scene remembers it, so that it is scored and written correctly."""
        whole = matrix if self.displacement is None else matrix @ self.displacement
        return replace(self.moved(matrix), displacement=whole)

    def sensor_coordinates(self, points: Floats) -> Floats:
        """(P, 3) positions from the sensor, along `axes`."""
        matrix = np.column_stack([self.axes.T, -self.axes.T @ self.origin])
        return _moved_cloud(points[:, :3].copy(), matrix)

    def each_sweep(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """Each sweep's rows of the cloud, the objects' boxes at that moment, and the sensor's origin."""
        if self.sweeps is None:
            yield slice(0, len(self.points)), self.objects.boxes, self.origin
            return
        for index, pose in enumerate(self.sweeps.poses):
            boxes = self.objects.boxes.copy()
            boxes[:, POSE] = pose
            yield slice(*self.sweeps.starts[index : index + 2]), boxes, self.sweeps.origins[index]

    def stored_rows(self, rows: Ints) -> Ints:
        """Translate rows of `points` into rows of the stored cloud. `ADDED` stays `ADDED`."""
        if self.source_rows is None:
            return rows
        # ADDED is -1, so it indexes the appended element.
        return np.append(self.source_rows, np.int32(ADDED)).take(rows)

    def with_sweep_points(self, clouds: Sequence[Floats], rows: Sequence[Ints]) -> "Scene":
        """Replace the points, given each sweep's new cloud and each point's old row, or `ADDED`."""
        single = len(clouds) == 1
        points, sources = (clouds[0], rows[0]) if single else (np.concatenate(clouds), np.concatenate(rows))
        return replace(
            self,
            points=points,
            source_rows=self.stored_rows(sources),
            sweeps=self.sweeps and replace(self.sweeps, starts=np.cumsum([0, *map(len, clouds)])),
        )

    def keeping(self, kept: Mask) -> "Scene":
        """The scene with only the points for which the boolean mask `kept` is true."""
        kept = np.asarray(kept)
        if kept.dtype != bool or kept.shape != (len(self.points),):
            raise InputError(
                f"keeping() takes {len(self.points)} booleans, one a point, not {kept.dtype} {kept.shape}"
            )
        rows = np.flatnonzero(kept)
        return replace(
            self,
            points=self.points.take(rows, axis=0),
            source_rows=self.stored_rows(rows),
            sweeps=self.sweeps and replace(self.sweeps, starts=np.searchsorted(rows, self.sweeps.starts)),
        )

    def _leading_fields(self, points: ArrayLike) -> Floats:
        values = np.asarray(points, np.float32)
        if values.ndim != 2 or not 3 <= values.shape[1] <= len(self.fields):
            raise InputError(
                f"points are rows of {', '.join(self.fields)}, or of the first three or more of those; "
                f"these have shape {values.shape}"
            )
        return values

    def with_points(self, points: ArrayLike) -> "Scene":
        """The scene with each point moved or changed. Given only the leading fields, it keeps the rest."""
        values, changed = self._leading_fields(points), self.points.copy()
        if len(values) != len(changed):
            raise InputError(
                f"with_points() takes {len(changed)} points, not {len(values)}; use keeping() or adding()"
            )
        changed[:, : values.shape[1]] = values
        return replace(self, points=changed)

    def adding(self, points: ArrayLike) -> "Scene":
        """The scene with more points, at the end of its newest sweep. Fields that they lack are 0."""
        values = self._leading_fields(points)
        added = np.pad(values, [(0, 0), (0, len(self.fields) - values.shape[1])])
        if "no_label_zone" in self.fields[values.shape[1] :]:
            # Waymo's mark for outside such a zone. OpenPCDet drops a point with any other.
            added[:, self.fields.index("no_label_zone")] = -1
        spans = [span for span, _, _ in self.each_sweep()]
        clouds, rows = [self.points[span] for span in spans], [np.arange(s.start, s.stop) for s in spans]
        clouds[0] = np.concatenate([clouds[0], added])
        rows[0] = np.concatenate([rows[0], np.full(len(added), ADDED)])
        return self.with_sweep_points(clouds, rows)

    def with_boxes(self, boxes: ArrayLike) -> "Scene":
        """The scene with a new (x, y, z, length, width, height, yaw) for each label. No point moves."""
        new, old, sweeps = as_rows(boxes, 7), self.objects.boxes, self.sweeps
        if len(new) != len(old):
            raise InputError(f"with_boxes() takes {len(old)} boxes, one a label, not {len(new)}")
        if sweeps is not None:
            sweeps = replace(sweeps, poses=sweeps.poses + (new - old)[:, POSE])
        return replace(self, objects=replace(self.objects, boxes=new), sweeps=sweeps)

    def without_roof_points(self) -> "Scene":
        """Drop the points that a reader would drop from a written copy: see `Sweeps.roof_m`."""
        if self.sweeps is None or not self.sweeps.roof_m:
            return self
        kept = np.ones(len(self.points), bool)
        for sweep, (rows, _, origin) in enumerate(self.each_sweep()):
            yaw = self.heading + self.sweeps.turn(sweep)
            sides = np.array([[math.cos(turn), math.sin(turn), 0] for turn in yaw + np.arange(4) * np.pi / 2])
            roof = FieldOfView(np.column_stack([sides, self.sweeps.roof_m - _ROUNDING_M - sides @ origin]))
            kept[rows] = ~roof.holds_points(self.points[rows])
        return self if kept.all() else self.keeping(kept)

    def without_invalid_points(self) -> "Scene":
        """Drop and count missing returns, which drivers store as NaN or at (0, 0, 0).

        Every dataset reader calls this last.
        """
        zeros = np.flatnonzero(self.points[:, 0] == 0)
        zeros = zeros[~self.points[zeros, 1:3].any(axis=1)]
        if len(zeros) == 0 and np.isfinite(self.points).all():
            return self
        valid = np.asarray(np.isfinite(self.points).all(axis=1))
        valid[zeros] = False
        return replace(self.keeping(valid), invalid_points=int((~valid).sum()))
