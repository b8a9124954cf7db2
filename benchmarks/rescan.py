"""Rescanning against plain scaling: how near each comes to the simulator's truth, and how long it takes.

With --full, also how well each foretells the recall of the shipped detectors on really resized cars.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import DATA, median_seconds, print_machine

from askance import lidar
from askance.metrics.intervals import Resampling

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.clouds import car_clouds, car_scales, cars_found, cars_of, chamfer_m

# Rescanning was developed on seed 1.
SEED, FRAMES = 50, 100
SCALES = (0.8, 0.9, 1.1, 1.2)
LEAST_POINTS = 5


class FreshNoise(lidar.SimulatedDataset):
    """The same worlds and rays with other noise: what a method that knew every shape exactly would give."""

    def world(self, frame_id):
        world = super().world(frame_id)
        return replace(world, noise_seed=world.noise_seed + 1000)


def compare_with_truth(dropouts):
    dataset, again = (kind(FRAMES, SEED, dropouts=dropouts) for kind in (lidar.SimulatedDataset, FreshNoise))
    scenes = [dataset.scene(frame_id) for frame_id in dataset.frame_ids]
    print(f"Medians over the cars of {FRAMES} simulated frames, {'with' if dropouts else 'without'} dropouts")
    for scale in SCALES:
        errors = {"plain": [], "rescan": [], "the truth scanned again": []}
        for scene in scenes:
            scales = car_scales(scene, scale)
            truths = car_clouds(dataset.scene(scene.frame_id, scales))
            rivals = [lidar.scale_scene(scene, scales, style) for style in ("grounded", "rescan")]
            for rows, rival in zip(
                errors.values(), [*rivals, again.scene(scene.frame_id, scales)], strict=True
            ):
                rows += [
                    (abs(len(cloud) / len(truth) - 1), chamfer_m(cloud, truth))
                    for cloud, truth in zip(car_clouds(rival), truths, strict=True)
                    if len(truth) >= LEAST_POINTS
                ]
        medians = {name: np.median(rows, axis=0) for name, rows in errors.items()}
        cells = (
            f"{name}: count off by {count:.1%}, Chamfer {chamfer:.3f} m ({chamfer / medians['plain'][1]:.2f})"
            for name, (count, chamfer) in medians.items()
        )
        print(f"  ×{scale}, {len(errors['plain'])} cars; {'; '.join(cells)}", flush=True)


def compare_recalls(name):
    detector = lidar.load_detector(Path(lidar.__file__).parent / f"networks/weights/{name}.safetensors")
    dataset = lidar.SimulatedDataset(FRAMES, SEED)
    scenes = [dataset.scene(frame_id) for frame_id in dataset.frame_ids]
    frames = np.repeat(np.arange(FRAMES), [np.count_nonzero(cars_of(scene)) for scene in scenes])
    for scale in (0.8, 1.2):
        work = [(scene, car_scales(scene, scale)) for scene in scenes]
        truth = np.concatenate([cars_found(detector, dataset.scene(s.frame_id, k)) for s, k in work])
        cells = []
        for style in ("grounded", "rescan"):
            found = np.concatenate([cars_found(detector, lidar.scale_scene(*pair, style)) for pair in work])
            error, (low, high) = Resampling(FRAMES).mean(frames, 100.0 * found - 100.0 * truth)
            cells.append(f"{style} is off by {error:+.1f} ({low:+.1f} to {high:+.1f})")
        print(f"{name} detector, ×{scale}: true recall {truth.mean():.1%}; {'; '.join(cells)}", flush=True)


def compare_times(name, dataset):
    scenes = [dataset.scene(frame_id) for frame_id in dataset.frame_ids]
    for scale in (0.8, 1.2):
        work = [(scene, car_scales(scene, scale)) for scene in scenes]

        def scaling(style, work=work):
            return lambda: [len(lidar.scale_scene(*pair, style).points) for pair in work]

        ours, plain = (1e3 * s / len(work) for s in median_seconds(scaling("rescan"), scaling("grounded")))
        print(
            f"{name}, cars ×{scale}: rescan {ours:.2f} ms, plain {plain:.2f} ms a frame; {ours / plain:.1f}×"
        )


if __name__ == "__main__":
    print_machine()
    compare_with_truth(dropouts=True)
    compare_with_truth(dropouts=False)
    if "--full" in sys.argv:
        compare_recalls("plain")
        compare_recalls("hardened")
    compare_times("Simulated, camera view", lidar.SimulatedDataset(50, SEED))
    compare_times("Simulated, 360°", lidar.SimulatedDataset(10, SEED, full_circle=True))
    compare_times("Simulated, 360°, 200 cars", lidar.SimulatedDataset(4, SEED, full_circle=True, objects=200))
    for folder in ("kitti", "kitti-360deg", "nuscenes"):
        if (DATA / folder).is_dir():
            compare_times(folder, lidar.open_dataset(DATA / folder))
        else:
            print(f"Skipped {folder}: it is not in {DATA}")
