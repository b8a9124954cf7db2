"""Scaling, KITTI AP and the audit's overhead, each beside its baseline.

python benchmarks/lidar.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import DATA, median_seconds, print_comparison, print_machine

from askance import lidar
from askance.report.lidar import save_audit

WEIGHTS = DATA / "openpcdet/pointpillar.pth"


def scaling():
    from baselines import scale_box_by_box

    dataset = lidar.open_dataset(DATA / "kitti-360deg")
    work = [(dataset.scene(frame_id), factor) for frame_id in dataset.frame_ids for factor in (0.8, 1.2)]
    cars = [scene.objects.labels == "Car" for scene, _ in work]

    def ours():
        for (scene, factor), own in zip(work, cars, strict=True):
            lidar.scale_scene(scene, np.where(own, factor, 1), "paper")

    def baseline():
        for (scene, factor), own in zip(work, cars, strict=True):
            scale_box_by_box(scene.points, scene.objects.boxes[own], factor)

    ours_s, baseline_s = (seconds / len(work) for seconds in median_seconds(ours, baseline, rounds=30))
    print_comparison("Scaling the cars of a 360° scan", ours_s, "a NumPy loop over boxes", baseline_s)


def average_precision():
    from baselines import read_rows

    root = DATA / "kitti-labels"

    def just_read():
        frame_ids = (root / "ImageSets/val.txt").read_text().split()
        for folder in ("training/label_2", "predictions"):
            read_rows(f"{root}/{folder}/{frame_id}.txt" for frame_id in frame_ids)

    def ours():
        lidar.evaluate(lidar.open_dataset(root), root / "predictions")

    def command():
        subprocess.run(
            [sys.executable, "-m", "askance", "lidar", "evaluate", root, root / "predictions"],
            check=True,
            capture_output=True,
        )

    ours_s, baseline_s, command_s = median_seconds(ours, just_read, command)
    print(
        f"KITTI AP on 3,769 frames: {ours_s:.3f} s, "
        f"{ours_s / baseline_s:.2f}× just reading the files ({baseline_s:.3f} s)"
    )
    print(f"  as a command: {command_s:.2f} s", flush=True)


def one_audit(frames):
    """Runs in a process of its own, so that its peak memory is its own."""
    import resource

    start = time.perf_counter()
    audit = lidar.audit(lidar.open_dataset(DATA / "kitti", "all", limit=frames), WEIGHTS)
    with tempfile.TemporaryDirectory() as folder:
        save_audit(audit, Path(folder) / "out")
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([time.perf_counter() - start, audit.detector_seconds, peak_mb]))


def audits(sizes):
    for frames in sizes:
        with tempfile.TemporaryDirectory() as cache:
            for run in ("first", "repeated"):
                command = ["env", f"ASKANCE_CACHE={cache}", sys.executable, __file__, "--audit", str(frames)]
                total_s, detector_s, peak_mb = json.loads(subprocess.check_output(command))
                share = 100 * detector_s / total_s
                print(
                    f"Default PointPillars audit of {frames} frames, {run}: {total_s:.1f} s, "
                    f"{share:.1f}% in the detector, peak {peak_mb:.0f} MB",
                    flush=True,
                )


def start_up():
    [seconds] = median_seconds(
        lambda: subprocess.run([sys.executable, "-m", "askance", "--help"], check=True, capture_output=True)
    )
    print(f"askance --help: {seconds:.3f} s", flush=True)


if __name__ == "__main__":
    if "--audit" in sys.argv:
        one_audit(int(sys.argv[-1]))
    else:
        print_machine()
        start_up()
        scaling()
        average_precision()
        audits([5, 50])
