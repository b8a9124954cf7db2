"""Converts between a cloud file's records, of any fields and types, and a scene's points."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib import recfunctions

from askance.arrays import Array, Floats
from askance.errors import InputError
from askance.io.clouds import CloudFile, npy_bytes, read_npy, read_raw_scan, read_with_header
from askance.io.pcd import parse_pcd
from askance.io.ply import parse_ply
from askance.lidar.scene import ADDED, XYZI, Scene

SUFFIXES = (".npy", ".bin", ".pcd", ".ply")

_AXES = XYZI[:3]
_INTENSITY_NAMES = ("intensity", "i", "reflectance", "remission", "reflectivity")
_MAX_COLUMNS = 512


def _named(matrix: Array, fields: Sequence[str] | None, path: Path) -> Array:
    """A matrix as records, whose columns are `fields` or x, y, z, intensity, field_4 and so on."""
    if matrix.shape == (0,):
        matrix = matrix.reshape(0, len(fields or XYZI))
    if matrix.ndim != 2 or not 3 <= matrix.shape[1] <= _MAX_COLUMNS or matrix.dtype.kind != "f":
        raise InputError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}, not a row of floats for each point"
        )
    names = fields or [*XYZI, *(f"field_{column}" for column in range(4, matrix.shape[1]))][: matrix.shape[1]]
    if len(names) != matrix.shape[1]:
        raise InputError(f"{path} has {matrix.shape[1]} values a point, not the fields {', '.join(names)}")
    return matrix.view([(name, matrix.dtype) for name in names])[:, 0]


def read_cloud(path: Path, fields: Sequence[str] | None = None) -> CloudFile:
    """`fields` names the columns of a file that does not name them itself."""
    if (suffix := path.suffix.lower()) == ".bin":
        names = [name.lower() for name in fields or XYZI]
        try:
            matrix = read_raw_scan(
                path, len(names), names.index("intensity") if "intensity" in names else None
            )
        except InputError as error:
            raise InputError(
                f"{error}. The 'fields' of askance.json in the root say what a point holds"
            ) from error
        return CloudFile(_named(matrix, fields, path), np.ndarray.tobytes)
    if suffix != ".npy":
        return read_with_header(path, parse_pcd if suffix == ".pcd" else parse_ply)
    stored = read_npy(path)
    if stored.dtype.names:
        return CloudFile(stored.reshape(-1), npy_bytes)
    return CloudFile(
        _named(stored, fields, path),
        lambda records: npy_bytes(recfunctions.structured_to_unstructured(records)),
    )


def field_sources(records: Array, source: object) -> dict[str, str]:
    """Each field of the scene, x, y, z and intensity first, and the stored field that it is read from."""
    kinds = {name: records.dtype[name] for name in records.dtype.names or ()}
    stored = {name.lower(): name for name, kind in kinds.items() if kind.kind in "fiu" and name[:1] != "_"}
    if not all(axis in stored and kinds[stored[axis]].kind == "f" for axis in _AXES):
        raise InputError(f"{source} needs floating-point fields x, y and z; it has {', '.join(kinds)}")
    fields = {axis: stored.pop(axis) for axis in _AXES}
    # CloudCompare writes each field's name after "scalar_".
    spellings = (prefix + name for name in _INTENSITY_NAMES for prefix in ("", "scalar_"))
    if intensity := next((name for name in spellings if name in stored), None):
        fields["intensity"] = stored.pop(intensity)
    return fields | {name: name for name in stored.values()}


def as_points(records: Array, fields: dict[str, str]) -> Floats:
    points = np.empty((len(records), len(fields)), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for column, name in enumerate(fields.values()):
            points[:, column] = records[name]
    # Packed colours and normals are often NaN in otherwise valid points.
    if not np.isfinite(points).all():
        np.nan_to_num(points[:, 3 + ("intensity" in fields) :], copy=False, posinf=0, neginf=0)
    return points


def stated_intensity_max(records: Array, fields: dict[str, str]) -> float | None:
    return 255.0 if "intensity" in fields and records.dtype[fields["intensity"]] == np.uint8 else None


def records_of(scene: Scene, stored: Array) -> Array:
    """The points of a perturbed `scene` as records like the `stored` ones.

    Values that did not change are copied exactly. An added point has 0 in fields that scenes leave out.
    """
    if (rows := scene.source_rows) is None:
        records = stored.copy()
    elif (added := rows == ADDED).any():
        records = np.zeros(len(rows), stored.dtype)
        records[~added] = stored.take(rows[~added])
    else:
        records = stored.take(rows)
    fields = field_sources(stored, scene.frame_id)
    changed = as_points(records, fields) != scene.points
    for column, name in enumerate(fields.values()):
        values = scene.points[:, column]
        if records.dtype[name].kind != "f" and changed[:, column].any():
            # A plain cast would turn an 8-bit intensity of 256 into 0.
            limits = np.iinfo(records.dtype[name])
            values = np.rint(values, dtype=float).clip(limits.min, limits.max)
        np.copyto(records[name], values, casting="unsafe", where=changed[:, column])
    return records
