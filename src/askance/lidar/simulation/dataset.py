"""Simulated frames as a dataset: made on demand, and written and scored as KITTI."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from askance.errors import InputError
from askance.execution.progress import progress_bar
from askance.geometry import box_corners
from askance.io.output import output_folder
from askance.lidar.boxes import Objects
from askance.lidar.datasets import TRAINER_FILES, Dataset, DatasetOptions, splits
from askance.lidar.datasets.kitti import KittiDataset
from askance.lidar.datasets.kitti import labels as kitti
from askance.lidar.datasets.kitti.camera import Camera
from askance.lidar.datasets.kitti.dataset import _Written
from askance.lidar.datasets.kitti.labels import LabelRows
from askance.lidar.perturbations.scaling import scaled_objects
from askance.lidar.scene import Scene
from askance.lidar.simulation.sensor import scan
from askance.lidar.simulation.streets import MAX_OBJECTS, car_park, street
from askance.lidar.simulation.world import World

MAX_FRAMES = 1_000_000

CAMERA = Camera(
    np.array([[720.0, 0, 621, 0], [0, 720, 175, 0], [0, 0, 1, 0]]),
    np.array([[0.0, -1, 0, 0], [0, 0, -1, -0.08], [1, 0, 0, -0.27], [0, 0, 0, 1]]),
    (1242, 375),
)


class SimulatedDataset(KittiDataset):
    """Street scenes that need no disk. A frame depends only on its number and on these settings.

    Args:
        frames: How many there are.
        seed: Other seeds give other scenes.
        full_circle: Scan and label all round, not only the camera's view.
        objects: Instead of a street, a car park with exactly this many cars.
        dropouts: If False, every ray returns from the first actor that it meets, even glass.
    """

    format = "simulated"
    simulated = True

    def __init__(
        self,
        frames: int,
        seed: int = 0,
        *,
        full_circle: bool = False,
        objects: int | None = None,
        dropouts: bool = True,
    ) -> None:
        if not 1 <= frames <= MAX_FRAMES:
            raise InputError(f"a simulation has 1 to {MAX_FRAMES:,} frames, not {frames:,}")
        if objects is not None and not 0 <= objects <= MAX_OBJECTS:
            raise InputError(f"a simulated frame has 0 to {MAX_OBJECTS} objects, not {objects:,}")
        Dataset.__init__(self, Path(f"simulation-seed-{seed}"), DatasetOptions())
        self.seed, self.full_circle, self.object_count, self.dropouts = seed, full_circle, objects, dropouts
        self.frame_ids = tuple(f"{index:06d}" for index in range(frames))
        self.split, self.labelled, self._calibrated = None, True, True
        self._stride, self._drives = splits.copy_stride(self.frame_ids[-1:]), {}

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return False

    def world(self, frame_id: str) -> World:
        rng = random.Random(f"{self.seed} {int(frame_id)}")
        if self.object_count is None:
            return street(rng, self.full_circle)
        return car_park(rng, self.full_circle, self.object_count)

    def objects(self, frame_id: str) -> Objects:
        return self.world(frame_id).objects

    def scene(self, frame_id: str, scales: ArrayLike = 1.0) -> Scene:
        """A frame's scan. With `scales`, as `scale_scene` takes them, its objects really have those sizes."""
        world = self.world(frame_id)
        world = replace(world, objects=scaled_objects(world.objects, scales))
        points = scan(world, self.full_circle, self.dropouts)
        view = None if self.full_circle else CAMERA.view
        points = points.copy() if view is None else points.compress(view.holds_points(points), axis=0)
        return Scene(frame_id, points, world.objects, intensity_max=1.0, view=view)

    def _camera(self, frame_id: str) -> Camera:
        return CAMERA

    def _labels(self, frame_ids: Sequence[str]) -> LabelRows:
        return LabelRows.joined([_label_rows(self.world(frame_id)) for frame_id in frame_ids])

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> _Written:
        frame_id, camera = self.copy_id(scene.frame_id, copy), CAMERA.after(scene.displacement)
        labels = camera.with_boxes(self._labels([scene.frame_id]), scene.objects.boxes)
        for folder, suffix, content in (
            ("label_2", "txt", labels.text().encode()),
            ("calib", "txt", camera.text().encode()),
            ("velodyne", "bin", scene.points.astype("<f4").tobytes()),
        ):
            (out / "training" / folder).mkdir(parents=True, exist_ok=True)
            (out / "training" / folder / f"{frame_id}.{suffix}").write_bytes(content)
        return _Written(frame_id, CAMERA.image_size, None)


def _label_rows(world: World) -> LabelRows:
    rows = CAMERA.rows(world.objects.labels, world.objects.boxes)
    corners_seen = CAMERA.view.holds_points(box_corners(world.objects.boxes).reshape(-1, 3))
    rows.values[:, kitti.TRUNCATION] = 1 - corners_seen.reshape(-1, 8).mean(axis=1)
    rows.values[:, kitti.OCCLUSION] = np.digitize(world.visibility, (0.85, 0.5, 0.2))
    return rows


def write_simulated(dataset: SimulatedDataset, out: Path | str, *, progress: bool = False) -> None:
    """Write a KITTI root. The last quarter of the frames is its val split, and the rest is train."""
    with (
        output_folder(Path(out), "lidar simulate", derived=TRAINER_FILES) as folder,
        progress_bar("Simulating", len(dataset), progress) as advance,
    ):
        records = []
        for frame_id in dataset.frame_ids:
            records.append(dataset.write_scene(folder, dataset.scene(frame_id)))
            advance(1)
        dataset.finish_writing(folder, records)
        cut = len(dataset) * 3 // 4
        for split, frame_ids in (("train", dataset.frame_ids[:cut]), ("val", dataset.frame_ids[cut:])):
            listing = "".join(f"{name}\n" for name in frame_ids)
            (folder / f"ImageSets/{split}.txt").write_text(listing, "utf-8")
