"""The augmented frames of training. A sample depends only on the seed and its index in the run."""

import functools
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from askance.arrays import Floats, Ints
from askance.execution.seeds import rng_for
from askance.geometry.containment import box_members
from askance.lidar.boxes import Objects
from askance.lidar.classes import find_class
from askance.lidar.datasets import Dataset
from askance.lidar.detectors.inputs import cloud_for
from askance.lidar.detectors.protocol import DetectorCard
from askance.lidar.hardening import ObjectScaling, RandomAttacks
from askance.lidar.scene import Scene
from askance.lidar.training.database import ObjectDatabase
from askance.lidar.training.ground import Ground
from askance.lidar.training.pasting import find_free_space, paste, with_stray_points

_TRIES = 3
_MAX_TURN = math.pi / 4
# A small dataset is read once, and stays in memory.
_CACHED_SCENES, _CACHED_OBJECTS = 256, 20_000


class Sample(NamedTuple):
    points: Floats
    boxes: Floats
    #: Indices into the network's classes.
    labels: Ints
    #: The checksum of the scan and of the pasted objects, before augmentation.
    checksum: int = 0


class _LoadedScene(NamedTuple):
    scene: Scene
    ground: Ground | None
    checksum: int


@dataclass(frozen=True, eq=False)
class Samples:
    dataset: Dataset
    #: What the network takes, and its classes.
    card: DetectorCard
    bounds_m: tuple[float, ...]
    seed: int = 0
    database: ObjectDatabase | None = None
    scaling: ObjectScaling | None = None
    #: Whether scenes are mirrored and rotated.
    augment: bool = True
    #: The most objects pasted into a frame.
    pasted: int = 32
    attacks: RandomAttacks | None = None

    def __getitem__(self, index: int) -> Sample:
        epoch, position = divmod(index, len(self.dataset))
        rng = rng_for(self.seed, "sample", index)
        scene, ground, checksum = self._scene(self.dataset.frame_ids[self._order(epoch)[position]])
        if self.database is not None and ground is not None:
            scene, pasted_checksum = self._with_pasted(scene, ground, self.database, rng)
            checksum += pasted_checksum
        # After pasting, so that pasted objects are in the fog too; before turning, which moves the sensor.
        scene = self.hardened(scene, rng, rng_for(self.seed, "attack", index))
        points, boxes = cloud_for(scene, self.card), scene.objects.boxes
        labels = np.array(list(map(self._class_index, scene.objects.labels.tolist())), np.int64)
        seen = np.bincount(box_members(points, boxes)[1], minlength=len(boxes)) > 0
        # Networks keep the first points of a voxel, and the first voxels of a scan.
        points = points.take(rng.permutation(len(points)), axis=0)
        if self.augment:
            points, boxes = _flipped_and_rotated(points, boxes, rng)
        inside = ((boxes[:, :2] >= self.bounds_m[:2]) & (boxes[:, :2] < self.bounds_m[3:5])).all(axis=1)
        kept = rng.permutation(np.flatnonzero((labels >= 0) & seen & inside))
        return Sample(points, boxes[kept].astype(np.float32), labels[kept], checksum)

    def hardened(self, scene: Scene, rng: np.random.Generator, attack_rng: np.random.Generator) -> Scene:
        """Attacks have their own generator, so that runs with and without them paste and scale alike."""
        if self.scaling is not None:
            scene = self.scaling.scale(scene, rng)
        if self.attacks is not None:
            placed = self.database is not None or self.scaling is not None
            scene = self.attacks.apply(scene, attack_rng, placed=placed, spare=False).scene
        return scene

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @functools.cached_property
    def _order(self) -> Callable[[int], Ints]:
        return functools.lru_cache(2)(
            lambda epoch: rng_for(self.seed, "order", epoch).permutation(len(self.dataset))
        )

    @functools.cached_property
    def _class_index(self) -> Callable[[str], int]:
        classes = self.card.classes or ()
        return functools.cache(
            lambda label: classes.index(name) if (name := find_class(label, classes)) else -1
        )

    @functools.cached_property
    def _scene(self) -> Callable[[str], _LoadedScene]:
        def read(frame_id: str) -> _LoadedScene:
            scene = self.dataset.scene(frame_id)
            if self.card.crops_to_view and scene.view is not None:
                scene = scene.keeping(scene.view.holds_points(scene.points))
            ground = None if self.database is None else Ground.of(scene.points)
            return _LoadedScene(replace(scene, source_rows=None), ground, _checksum(scene.points, frame_id))

        return functools.lru_cache(_CACHED_SCENES if len(self.dataset) <= _CACHED_SCENES else 0)(read)

    @functools.cached_property
    def _object_points(self) -> Callable[[ObjectDatabase, int, tuple[str, ...]], tuple[Floats, int]]:
        def read(database: ObjectDatabase, row: int, fields: tuple[str, ...]) -> tuple[Floats, int]:
            points, rng = database.points(row, fields), rng_for(self.seed, "strays", row)
            return with_stray_points(points, database.objects.boxes[row], rng), _checksum(points, str(row))

        return functools.lru_cache(_CACHED_OBJECTS)(read)

    @functools.cached_property
    def _paste_cdf(self) -> Floats:
        """Cumulative odds of pasting each object. A class's share grows with the root of its count."""
        assert self.database is not None
        _, classes, counts = np.unique(self.database.objects.labels, return_inverse=True, return_counts=True)
        return np.cumsum(counts[classes] ** -0.5 / np.sqrt(counts).sum())

    def _with_pasted(
        self, scene: Scene, ground: Ground, database: ObjectDatabase, rng: np.random.Generator
    ) -> tuple[Scene, int]:
        rows = np.searchsorted(self._paste_cdf[:-1], rng.random(_TRIES * self.pasted))
        fitting, boxes = find_free_space(scene, ground, database.objects.boxes[rows], self.pasted, rng)
        read = [self._object_points(database, row, scene.fields) for row in rows[fitting].tolist()]
        objects = Objects(boxes, database.objects.labels[rows[fitting]])
        return paste(scene, objects, [cloud for cloud, _ in read]), sum(checksum for _, checksum in read)


def _checksum(points: Floats, name: str) -> int:
    return zlib.crc32(np.ascontiguousarray(points).data, zlib.crc32(name.encode(errors="replace")))


def _flipped_and_rotated(points: Floats, boxes: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Mirrored left to right half of the time, then rotated about the vertical. `points` is overwritten."""
    side, angle = rng.choice((-1.0, 1.0)), rng.uniform(-_MAX_TURN, _MAX_TURN)
    cos, sin, side = math.cos(angle), math.sin(angle), float(side)
    boxes = boxes.copy()
    for rows in (points, boxes):
        x, y = rows[:, 0], side * rows[:, 1]
        rows[:, 0], rows[:, 1] = cos * x - sin * y, sin * x + cos * y
    boxes[:, 6] = side * boxes[:, 6] + angle
    return points, boxes
