"""What a detector finds in one image, and what the labels say is there."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Floats, Ints, Mask, Names
from askance.errors import InputError
from askance.limits import MAX_BOXES_PER_FRAME, MAX_NAME_CHARACTERS, check_limit
from askance.models.class_names import canonical_class

# Past this a box's area would overflow.
_LARGEST_NUMBER = 1e100


def plain_class(name: str) -> str:
    """The canonical spelling of a class. COCO models call a `rider` a person; in 3D it means a cyclist."""
    canonical = canonical_class(name)
    return "person" if canonical == "rider" else canonical


def label_array(labels: ArrayLike, source: object) -> Names:
    """Labels as a string array. Every entry is as wide as the longest, so a huge name is refused first."""
    names = np.asarray(labels, object)
    longest = max((len(str(name)) for name in names.flat), default=0)
    check_limit(longest, MAX_NAME_CHARACTERS, "letters in a class name", source)
    return names.astype(np.str_)


def uncrossed(corners: Floats) -> Floats:
    """Gives no width or height to boxes whose sides have crossed, as those of YOLO26's weak boxes may."""
    return np.hstack([corners[:, :2], np.maximum(corners[:, :2], corners[:, 2:])])


def refuse_flipped(boxes: Floats, source: object) -> None:
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise InputError(f"{source}: a box has x2 < x1 or y2 < y1; boxes are corners, x1 y1 x2 y2")


@dataclass(frozen=True, eq=False)
class Detections:
    """Columns of K boxes. Index with a mask or with indices to take some of them."""

    #: (K, 4) as x1, y1, x2, y2 in pixels. The distances also take (K, 7) boxes in 3D.
    boxes: Floats
    scores: Floats
    labels: Names

    @classmethod
    def checked(
        cls, boxes: ArrayLike, scores: ArrayLike, labels: ArrayLike, source: object = "detections"
    ) -> "Detections":
        """Checked columns, from anything that NumPy can read."""
        try:
            rows, values = np.array(boxes, np.float64, order="C"), np.array(scores, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{source}: boxes and scores must be arrays of numbers ({error})") from error
        names = label_array(labels, source)
        if rows.size == 0:
            rows = np.empty((0, 4))
        if rows.ndim != 2 or rows.shape[1] not in (4, 7):
            raise InputError(f"{source}: boxes must have shape (K, 4), not {rows.shape}")
        if not values.shape == names.shape == (len(rows),):
            raise InputError(
                f"{source}: {len(rows)} boxes came with scores of shape {values.shape} "
                f"and labels of shape {names.shape}"
            )
        check_limit(len(rows), MAX_BOXES_PER_FRAME, "boxes", source)
        if not ((np.abs(rows) < _LARGEST_NUMBER).all() and np.isfinite(values).all()):
            raise InputError(f"{source}: a box or a score is not a finite number")
        if rows.shape[1] == 4:
            refuse_flipped(rows, source)
        return cls(rows, values, names)

    @classmethod
    def joined(cls, parts: Sequence["Detections"]) -> "Detections":
        """All rows of one or more `parts`."""
        return cls(*(np.concatenate([getattr(part, own.name) for part in parts]) for own in fields(cls)))

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.empty((0, 4)), np.empty(0), np.empty(0, np.str_))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Mask | Ints | slice) -> "Detections":
        return Detections(self.boxes[which], self.scores[which], self.labels[which])

    @property
    def areas(self) -> Floats:
        """Each box's area or, in 3D, its volume."""
        sides = self.boxes[:, 2:] - self.boxes[:, :2] if self.boxes.shape[1] == 4 else self.boxes[:, 3:6]
        areas: Floats = sides.prod(axis=1)
        return areas

    def of_class(self, *names: str) -> "Detections":
        wanted = {plain_class(name) for name in names}
        return self[np.array([plain_class(label) in wanted for label in self.labels.tolist()], bool)]

    def confident(self, min_score: float) -> "Detections":
        """The boxes that score `min_score` or more, best first, each under its best class only."""
        best: dict[bytes, int] = {}
        passing = np.flatnonzero(self.scores >= min_score)
        for index in passing[np.argsort(-self.scores[passing], kind="stable")]:
            best.setdefault(self.boxes[index].tobytes(), index)
        return self[np.array(list(best.values()), int)]

    def transformed(self, scale: Sequence[float], offset: Sequence[float] = (0, 0)) -> "Detections":
        """With each x and y multiplied by `scale` and then shifted. A negative scale mirrors."""
        corners = self.boxes.reshape(-1, 2, 2) * scale + offset
        corners.sort(axis=1)
        return Detections(corners.reshape(-1, 4), self.scores, self.labels)

    def clipped(self, width: int, height: int) -> "Detections":
        """Cut to an image of this size. Boxes that lie wholly outside it are left out."""
        outside = (self.boxes[:, :2] >= (width, height)) | (self.boxes[:, 2:] <= 0)
        boxes = self.boxes.clip(0, (width, height) * 2)
        return Detections(boxes, self.scores, self.labels)[np.flatnonzero(~outside.any(axis=1))]

    def to_json(self) -> dict[str, Any]:
        return {
            "boxes": self.boxes.round(3).tolist(),
            "scores": self.scores.round(5).tolist(),
            "labels": self.labels.tolist(),
        }
