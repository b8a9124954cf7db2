"""KITTI's label and prediction files, whose boxes are in the camera's frame."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from askance.arrays import Array, Floats, Ints, Mask, Names
from askance.errors import InputError
from askance.io.files import as_cell, read_text
from askance.lidar.boxes import check_names
from askance.limits import MAX_BOXES_PER_FRAME, MAX_FRAME_TEXT_BYTES, check_limit

# The numbers after the class name. SIZE is height, width, length; LOCATION is the bottom face's centre.
TRUNCATION, OCCLUSION, ALPHA, ROTATION, SCORE = 0, 1, 2, 13, 14
IMAGE_BOX, SIZE, LOCATION, BOX = slice(3, 7), slice(7, 10), slice(10, 13), slice(7, 14)
WIDTH = 15
_BOX_COLUMNS = [10, 11, 12, 9, 8, 7, ROTATION]
#: Stands for an unknown alpha.
NO_ALPHA = -10

_NAMES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc", "DontCare")
_SPELLING = {name.lower(): name for name in _NAMES}


@dataclass(frozen=True, eq=False)
class LabelRows:
    """The rows of one or more files."""

    names: Names
    #: (N, WIDTH). The score is NaN in rows that have none.
    values: Floats
    #: The index of each row's file, ascending.
    frames: Ints

    def __getitem__(self, rows: Array) -> "LabelRows":
        return LabelRows(self.names[rows], self.values[rows], self.frames[rows])

    @classmethod
    def joined(cls, files: Sequence["LabelRows"]) -> "LabelRows":
        return cls(
            np.concatenate([file.names for file in files]),
            np.concatenate([file.values for file in files]),
            np.repeat(np.arange(len(files)), [len(file.names) for file in files]),
        )

    @property
    def real(self) -> Mask:
        """The rows that are objects, not DontCare regions."""
        return np.asarray(self.names != "DontCare")

    @property
    def lacking_image_box(self) -> Mask:
        """The objects whose image box is a placeholder in the top left corner, such as 0 0 50 50 or -1s."""
        return np.asarray(self.real & (self.values[:, IMAGE_BOX] <= (1, 1, 100, 100)).all(axis=1))

    def text(self) -> str:
        lines = []
        rows = zip(
            self.names.tolist(), self.values.round(6).tolist(), self.values[:, SCORE].tolist(), strict=True
        )
        for name, (truncation, occlusion, *numbers, _), score in rows:
            # Rounded scores would tie where a detector is all but sure.
            cells = map(str, numbers if math.isnan(score) else [*numbers, score])
            lines.append(f"{as_cell(name)} {truncation:.2f} {occlusion:.0f} {' '.join(cells)}\n")
        return "".join(lines)


def read_labels(paths: Sequence[Path | str]) -> LabelRows:
    texts = (read_text(path, MAX_FRAME_TEXT_BYTES).splitlines() for path in paths)
    return parse_labels(((line.split() for line in lines) for lines in texts), paths)


def parse_labels(files: Iterable[Iterable[list[str]]], sources: Sequence[object]) -> LabelRows:
    """Parse the cells of each line of each file. `sources` name the files in errors."""
    names: list[str] = []
    numbers: list[float] = []
    counts = []
    for lines, source in zip(files, sources, strict=True):
        before = len(names)
        for number, cells in enumerate(lines, 1):
            if not cells:
                continue
            if len(cells) == WIDTH:
                cells.append("nan")
            elif len(cells) != WIDTH + 1:
                raise InputError(
                    f"{source}, line {number}: {len(cells)} values; KITTI has 15, or 16 with a score"
                )
            try:
                numbers.extend(map(float, cells[1:]))
            except ValueError as error:
                raise InputError(f"{source}, line {number}: {error}") from error
            names.append(_SPELLING.get(cells[0].lower(), cells[0]))
        counts.append(len(names) - before)
        check_names(names[before:], source)
        check_limit(counts[-1], MAX_BOXES_PER_FRAME, "boxes in one frame", source)
    values = np.fromiter(numbers, float, len(numbers)).reshape(-1, WIDTH)
    rows = LabelRows(np.array(names, str), values, np.repeat(np.arange(len(counts)), counts))
    not_finite = ~np.isfinite(values[:, :SCORE]).all(axis=1) | np.isinf(values[:, SCORE])
    for broken, fault in (
        (not_finite, "a value that is not finite"),
        (rows.real & (values[:, SIZE] <= 0).any(axis=1), "a height, width or length that is not above 0"),
    ):
        if broken.any():
            row = broken.argmax()
            raise InputError(f"{sources[rows.frames[row]]}: a {names[row]} has {fault}")
    return rows


def stored_boxes(values: Floats) -> Floats:
    """(N, 7) of label values, not converted: location, length, width, height and rotation_y."""
    return values[:, _BOX_COLUMNS]


def label_values(stored: Floats) -> Floats:
    """The reverse of `stored_boxes`. The other values are 0."""
    values = np.zeros((len(stored), WIDTH))
    values[:, _BOX_COLUMNS] = stored
    return values
