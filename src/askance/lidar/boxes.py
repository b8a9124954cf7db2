"""Columns of 3D boxes: what a dataset labels, and what a detector finds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Array, Floats, Names
from askance.errors import InputError
from askance.geometry.validation import as_rows
from askance.limits import MAX_BOXES_PER_FRAME, MAX_NAME_CHARACTERS, check_limit


@dataclass(frozen=True, eq=False)
class _Columns:
    #: (N, 7): x, y, z of the centre, length, width, height, yaw.
    boxes: Floats

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Array | slice) -> Self:
        """The rows that a mask, slice or index array selects."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: column[rows] for name, column in columns.items() if column is not None})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Concatenate `parts`. An optional column is kept only if every part with rows has it."""
        parts = [part for part in parts if len(part)] or parts
        columns: dict[str, Any] = {}
        for field in fields(cls):
            pieces = [getattr(part, field.name) for part in parts]
            columns[field.name] = None if any(piece is None for piece in pieces) else np.concatenate(pieces)
        return cls(**columns)


def _as_array(values: ArrayLike, kind: type, name: str, source: object) -> Array:
    try:
        return np.asarray(values, dtype=kind)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{source}: the {name} are not arrays of numbers: {error}") from error


def _checked_boxes(boxes: ArrayLike, source: object) -> Floats:
    rows = as_rows(_as_array(boxes, float, "boxes", source), 7, f"{source}: boxes")
    check_limit(len(rows), MAX_BOXES_PER_FRAME, "boxes in one frame", source)
    valid = np.isfinite(rows).all(axis=1) & (rows[:, 3:6] > 0).all(axis=1)
    if not valid.all():
        raise InputError(f"{source}: the box {rows[~valid][0].tolist()} is not finite with positive sides")
    return rows


def check_names(names: Iterable[str], source: object) -> None:
    """Check class names or track ids before they enter an array, which pads all to the longest."""
    for name in set(names):
        check_limit(len(name), MAX_NAME_CHARACTERS, "characters in a name", source)
        if not name.isprintable():
            raise InputError(f"{source}: the name {name!r} holds a character that cannot be printed")


def _checked_column(values: ArrayLike, kind: type, count: int, name: str, source: object) -> Array:
    column = _as_array(values, kind, name, source)
    if column.shape != (count,):
        raise InputError(f"{source}: {count} boxes came with {name} of shape {column.shape}")
    return column


def _checked_names(values: ArrayLike, count: int, name: str, source: object) -> Names:
    column = _checked_column(values, object, count, name, source)
    check_names(map(str, column.tolist()), source)
    return column.astype(str)


@dataclass(frozen=True, eq=False)
class Objects(_Columns):
    """The labelled objects of one frame, of every class."""

    labels: Names
    #: The same for one physical object in every frame of a dataset; None where the data does not say.
    track_ids: Names | None = None

    @classmethod
    def checked(
        cls,
        boxes: ArrayLike,
        labels: ArrayLike,
        track_ids: ArrayLike | None = None,
        *,
        source: object = "labels",
    ) -> "Objects":
        """Validate and convert outside data. Errors begin with `source`, which should name the frame."""
        rows = _checked_boxes(boxes, source)
        tracks = None if track_ids is None else _checked_names(track_ids, len(rows), "tracks", source)
        return cls(rows, _checked_names(labels, len(rows), "labels", source), tracks)

    @classmethod
    def empty(cls) -> "Objects":
        return cls(np.empty((0, 7)), np.empty(0, str))

    @property
    def volumes_m3(self) -> Floats:
        return np.asarray(self.boxes[:, 3:6].prod(axis=1))

    @property
    def sizes_m(self) -> Floats:
        """ScAR's size: the cube root of each box's volume."""
        return np.cbrt(self.volumes_m3)


@dataclass(frozen=True, eq=False)
class Detections(_Columns):
    """What a detector found in one frame."""

    scores: Floats
    labels: Names
    #: (N, 2) in m/s along x and y, from detectors that estimate it.
    velocities: Floats | None = None

    @classmethod
    def checked(
        cls, boxes: ArrayLike, scores: ArrayLike, labels: ArrayLike, *, source: object = "detections"
    ) -> "Detections":
        """Validate and convert outside data. Boxes are (N, 7), or (N, 9) with a velocity at the end."""
        rows = _as_array(boxes, float, "boxes", source)
        rows, velocities = (rows[:, :7], rows[:, 7:]) if rows.shape[1:] == (9,) else (rows, None)
        rows = _checked_boxes(rows, source)
        confidences = _checked_column(scores, float, len(rows), "scores", source)
        if not np.isfinite(confidences).all():
            raise InputError(f"{source}: a score is not a finite number")
        return cls(rows, confidences, _checked_names(labels, len(rows), "labels", source), velocities)

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.empty((0, 7)), np.empty(0), np.empty(0, str))
