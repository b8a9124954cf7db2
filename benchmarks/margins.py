"""The model-aware attack on KITTI val cars, beside an exhaustive search in steps of 0.005.

python benchmarks/margins.py [pointpillar] [second]
"""

import sys

import numpy as np
from timing import DATA

from askance import lidar
from askance.execution.options import RunOptions
from askance.lidar.detectors.runner import DetectorRunner
from askance.lidar.matching import match

LIMIT, STEP = 0.2, 0.005


def exhaustive(scenes, session):
    """Each car's least |σ| that loses it, 0 if none does, and the queries made. Steps go outwards from 0."""
    cars = [scene.objects.labels == "Car" for scene in scenes]
    standing = [
        own & match(s.objects, found).found
        for s, own, found in zip(scenes, cars, session.detect(scenes), strict=True)
    ]
    margins, queries = [np.zeros(len(own)) for own in cars], len(scenes)
    for sigma in np.outer(np.arange(1, round(LIMIT / STEP) + 1) * STEP, [-1, 1]).flat:
        frames = [index for index, left in enumerate(standing) if left.any()]
        # A lost car stays at its margin, as it would in the final scene.
        scaled = [lidar.scale_scene(scenes[i], 1 + np.where(standing[i], sigma, margins[i])) for i in frames]
        for index, scene, found in zip(frames, scaled, session.detect(scaled), strict=True):
            lost = standing[index] & ~match(scene.objects, found).found
            margins[index][lost] = sigma
            standing[index] &= ~lost
        queries += len(frames)
    return np.abs(np.concatenate([found[own] for found, own in zip(margins, cars, strict=True)])), queries


def compare(name):
    dataset, detector = (
        lidar.open_dataset(DATA / "kitti"),
        lidar.load_detector(DATA / f"openpcdet/{name}.pth"),
    )
    _, row = lidar.audit(dataset, detector, [f"model:{LIMIT}"], classes=["Car"]).rows
    print(
        f"{name}: ASR {row.asr:.1f} ({row.asr_ci[0]:.1f} to {row.asr_ci[1]:.1f}), "
        f"mean |σ| {row.mean_abs_sigma:.4f}, {row.queries_per_frame:.1f} queries a frame",
        flush=True,
    )
    runner, margins, queries = DetectorRunner.cached(detector, ["Car"], RunOptions()), [], 0
    for frame_ids in runner.batches(dataset.frame_ids):
        scenes = [dataset.scene(frame_id) for frame_id in frame_ids]
        with runner.session(scenes) as session:
            found, asked = exhaustive(scenes, session)
        margins.append(found)
        queries += asked
    least = np.concatenate(margins).mean()
    print(
        f"  exhaustive: mean |σ| {least:.4f}, {queries / len(dataset):.1f} queries a frame; "
        f"ours is {100 * (row.mean_abs_sigma / least - 1):+.1f}%",
        flush=True,
    )


if __name__ == "__main__":
    for model in sys.argv[1:] or ["pointpillar", "second"]:
        compare(model)
