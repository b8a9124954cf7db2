"""KITTI's label and prediction files, whose boxes are in the camera's frame."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from askance.arrays import Array, Floats, Ints, Mask, Names
from askance.errors import InputError
from askance.io.files import read_text
from askance.limits import MAX_BOXES_PER_FRAME, MAX_FRAME_TEXT_BYTES, check_limit

# The numbers after the class name. SIZE is height, width, length; LOCATION is the bottom face's centre.
TRUNCATION, OCCLUSION, ALPHA, ROTATION, SCORE = 0, 1, 2, 13, 14
IMAGE_BOX, SIZE, LOCATION = slice(3, 7), slice(7, 10), slice(10, 13)
WIDTH = 15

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
        """The objects whose image box is a placeholder, such as four times -1 or 0."""
        x1, y1, x2, y2 = self.values[:, IMAGE_BOX].T
        return np.asarray(self.real & (x1 == x2) & (y1 == y2) & (x1 <= 0))

    def text(self) -> str:
        lines = []
        for name, (truncation, occlusion, *numbers) in zip(self.names, self.values.tolist(), strict=True):
            if np.isnan(numbers[-1]):
                numbers.pop()
            cells = ["_".join(name.split()), f"{truncation:.2f}", f"{occlusion:.0f}"]
            lines.append(" ".join([*cells, *(str(round(number, 6)) for number in numbers)]) + "\n")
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
        check_limit(counts[-1], MAX_BOXES_PER_FRAME, "boxes in one frame", source)
    values = np.fromiter(numbers, float, len(numbers)).reshape(-1, WIDTH)
    rows = LabelRows(np.array(names, str), values, np.repeat(np.arange(len(counts)), counts))
    for broken, fault in (
        (
            ~np.isfinite(values[:, :SCORE]).all(axis=1) | np.isinf(values[:, SCORE]),
            "a value that is not finite",
        ),
        (rows.real & (values[:, SIZE] <= 0).any(axis=1), "a height, width or length that is not above 0"),
    ):
        if broken.any():
            row = broken.argmax()
            raise InputError(f"{sources[rows.frames[row]]}: a {names[row]} has {fault}")
    return rows
