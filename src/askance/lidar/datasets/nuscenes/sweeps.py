"""Clouds made of a key scan and the sweeps before it: joining them, and taking them apart again."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from askance.arrays import Floats, Ints
from askance.errors import InputError
from askance.geometry.rigid import moved_boxes, moved_points
from askance.io.clouds import read_raw_scan
from askance.io.files import path_within
from askance.kernels.jit import kernel
from askance.lidar.datasets.nuscenes.tables import NONE, Tables
from askance.lidar.scene import Scene, Sweeps
from askance.limits import MAX_POINTS_PER_SCAN, check_limit

FIELDS = ("x", "y", "z", "intensity", "time_lag", "ring")
# The devkit drops what lies within this distance along both x and y: the vehicle's own roof.
_ROOF_M = 1.0


def scans_before(tables: Tables, sample: int, count: int) -> list[int]:
    """A sample's key scan and those before it, up to `count` or the first that is not on disk."""
    chain, scans = [int(tables.key_scans[sample])], tables.scans
    while len(chain) < count and (scan := int(scans.previous[chain[-1]])) != NONE:
        if not scans.on_disk[scan] or scan in chain:
            break
        chain.append(scan)
    return chain


@kernel
def _joined(stored: Floats, starts: Ints, key_from_sweep: Floats, lags: Floats) -> tuple[Floats, Ints]:
    points, rows, count = np.empty((len(stored), len(FIELDS)), np.float32), np.empty(len(stored), np.int32), 0
    for sweep, matrix in enumerate(key_from_sweep):
        for row in range(starts[sweep], starts[sweep + 1]):
            x, y, z = stored[row, 0], stored[row, 1], stored[row, 2]
            if abs(x) < _ROOF_M and abs(y) < _ROOF_M:
                continue
            for axis in range(3):
                points[count, axis] = (
                    matrix[axis, 0] * x + matrix[axis, 1] * y + matrix[axis, 2] * z + matrix[axis, 3]
                )
            points[count, 3], points[count, 4], points[count, 5] = stored[row, 3], lags[sweep], stored[row, 4]
            rows[count], count = row, count + 1
    return points[:count], rows[:count]


@dataclass(frozen=True, eq=False)
class StoredSweeps:
    """The files of one cloud, newest first."""

    scans: list[int]
    #: (P, 5) as on disk, one file after another: x, y, z, intensity, ring.
    stored: Floats
    starts: Ints
    key_from_sweep: Floats
    lags_s: Floats

    @classmethod
    def read(cls, tables: Tables, sample: int, count: int) -> "StoredSweeps":
        chain, clouds = scans_before(tables, sample, count), []
        for scan in chain:
            path = path_within(
                tables.root, tables.scans.files[scan].as_py(), tables.folder / "sample_data.json"
            )
            if not tables.scans.on_disk[scan]:
                raise InputError(f"sample {tables.sample_tokens[sample]} has no scan: {path} is missing")
            clouds.append(read_raw_scan(path, 5))
            check_limit(sum(map(len, clouds)), MAX_POINTS_PER_SCAN, "points", path)
        poses, times = tables.scans.world_from_lidar[chain], tables.scans.times_us[chain]
        key_from_sweep = np.linalg.inv(poses[0]) @ poses
        key_from_sweep[0] = np.eye(4)
        starts = np.cumsum([0, *map(len, clouds)])
        return cls(chain, np.concatenate(clouds), starts, key_from_sweep, (times[0] - times) / 1e6)

    def joined(self) -> tuple[Floats, Ints]:
        """The cloud in the key scan's frame, and each point's row in `stored`."""
        return _joined(self.stored, self.starts, self.key_from_sweep, self.lags_s)

    def motion(self, tables: Tables, sample: int, rows: Ints) -> Sweeps:
        """Where objects were in each sweep: on the line to their previous annotation, or else their next."""
        labels, span = tables.annotations, tables.annotation_rows(sample)
        now = np.arange(span.start, span.stop)
        other = np.where(labels.earlier[now] != now, labels.earlier[now], labels.later[now])
        change = labels.boxes[other] - labels.boxes[now]
        # A scaled root gives an object another height in each frame; its bottom face is what moves smoothly.
        change[:, 2] -= change[:, 5] / 2
        change[:, 6] = (change[:, 6] + np.pi) % (2 * np.pi) - np.pi
        seconds = tables.seconds_between(now, other)[:, None]
        rates = np.divide(change, seconds, out=np.zeros_like(change), where=seconds != 0)
        then = labels.boxes[now] - self.lags_s[:, None, None] * rates
        boxes = moved_boxes(np.linalg.inv(tables.world_from_lidar(sample)), then)
        origins = self.key_from_sweep[:, :3, 3]
        turns = np.arctan2(self.key_from_sweep[:, 1, 0], self.key_from_sweep[:, 0, 0])
        return Sweeps(np.searchsorted(rows, self.starts), boxes[..., [0, 1, 2, 6]], origins, turns, _ROOF_M)

    def files_of(self, scene: Scene) -> Iterator[Floats]:
        """Each file's content for a perturbed `scene`.

        Points on the roof and points that did not move are as stored. Added points come last.
        """
        assert scene.source_rows is not None
        points, rows = self.joined()
        places = np.full(len(self.stored), NONE, np.int32)
        places[rows] = np.arange(len(rows))
        for (span, _, _), (start, stop), matrix in zip(
            scene.each_sweep(), pairwise(self.starts), np.linalg.inv(self.key_from_sweep), strict=True
        ):
            sources, new = scene.source_rows[span], scene.points[span]
            added = new[:0]
            if not (own := (start <= sources) & (sources < stop)).all():
                sources, new, added = sources[own], new[own], new[~own]
            cloud = self.stored.take(sources, axis=0)
            cloud[:, 3], cloud[:, 4] = new[:, 3], new[:, 5]
            moved = (new[:, :3] != points.take(places[sources], axis=0)[:, :3]) @ np.ones(3, bool)
            cloud[moved] = _as_stored(new[moved], matrix)
            roof = start + np.flatnonzero(places[start:stop] == NONE)
            order = np.argsort(np.concatenate([sources, roof]), kind="stable")
            cloud = np.concatenate([cloud, self.stored.take(roof, axis=0)]).take(order, axis=0)
            yield np.concatenate([cloud, _as_stored(added, matrix)]) if len(added) else cloud


def _as_stored(points: Floats, sweep_from_key: Floats) -> Floats:
    """A scene's points as the rows of a sweep's file."""
    positions = moved_points(sweep_from_key, points[:, :3])
    return np.column_stack([positions, points[:, [3, 5]]]).astype(np.float32)
