"""OpenPCDet's object database: a pickled index, and a file of points for each object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from askance.arrays import Floats, Ints, Names
from askance.errors import InputError
from askance.geometry.validation import as_rows
from askance.io.files import path_within, visible_names
from askance.io.pickles import read_pickle
from askance.lidar.boxes import Objects

_MIN_POINTS = 5
_MAX_TEXT = 1000
# The order in which OpenPCDet stores those of these fields that a dataset has.
_FIELDS = ("x", "y", "z", "intensity", "elongation", "time_lag")


@dataclass(frozen=True, eq=False)
class ObjectDatabase:
    root: Path
    objects: Objects
    #: Each object's file, below `root`.
    paths: Names
    point_counts: Ints
    #: OpenPCDet stores the tanh of Waymo's intensities.
    tanh_intensity: bool = False

    @classmethod
    def open(cls, path: Path | str) -> "ObjectDatabase":
        """From a `*dbinfos*.pkl` file, or the folder that holds one."""
        index = _find_index(Path(path).expanduser().absolute())
        content = read_pickle(index)
        try:
            listed = ((name, row) for name, rows in content.items() for row in rows)
            records = [(name, row) for name, row in listed if row["num_points_in_gt"] >= _MIN_POINTS]
            boxes = as_rows([row["box3d_lidar"][:7] for _, row in records], 7)
            names, paths = _texts([name for name, _ in records]), _texts([row["path"] for _, row in records])
            counts = np.array([int(row["num_points_in_gt"]) for _, row in records], int)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{index} is not an OpenPCDet object database: {error!r}") from error
        if not (np.isfinite(boxes).all() and (boxes[:, 3:6] > 0).all()):
            raise InputError(f"{index} holds a box that is not finite with positive sides")
        tanh_intensity = any("sequence_name" in row for _, row in records)
        return cls(index.parent, Objects(boxes, names), paths, counts, tanh_intensity)

    def __getitem__(self, rows: Ints) -> "ObjectDatabase":
        return replace(
            self, objects=self.objects[rows], paths=self.paths[rows], point_counts=self.point_counts[rows]
        )

    def points(self, row: int, fields: Sequence[str]) -> Floats:
        """An object's points, relative to its box's centre. Fields that the database lacks are 0."""
        path, count = path_within(self.root, self.paths[row], "the object database"), self.point_counts[row]
        try:
            content = path.read_bytes()
        except (OSError, ValueError) as error:
            raise InputError(f"the object database lists {path}, which cannot be read: {error}") from error
        if len(content) % (4 * int(count)) or len(content) < 12 * int(count):
            raise InputError(f"{path} does not hold {count} float32 points, as the object database says")
        stored = np.frombuffer(content, "<f4").reshape(count, -1)
        points = np.zeros((count, len(fields)), np.float32)
        for name, values in zip((name for name in _FIELDS if name in fields), stored.T, strict=False):
            tanh_intensity = self.tanh_intensity and name == "intensity"
            points[:, fields.index(name)] = np.arctanh(values.clip(0, 1 - 1e-6)) if tanh_intensity else values
        return points[np.isfinite(points).all(axis=1)]


def _texts(values: list[object]) -> Names:
    """Strings as an array. Lengths are checked first, since every row takes the room of the longest."""
    if not all(isinstance(value, str) and len(value) <= _MAX_TEXT for value in values):
        raise ValueError(f"a class or a path is not text of at most {_MAX_TEXT:,} characters")
    return np.array(values, str)


def _find_index(path: Path) -> Path:
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"there is no object database at {path}")
    names = [name for name in visible_names(path, [".pkl"]) if "dbinfos" in name]
    if len(names) != 1:
        found = ", ".join(names) or "none"
        raise InputError(f"{path} must hold one *dbinfos*.pkl file, or name the file itself; it has {found}")
    return path / names[0]
