"""Hardening the real KITTI frames: the export beside plain file copies, and the transform on one frame."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import DATA, median_seconds, print_comparison, print_machine

from askance import lidar

COPIES = 5


def copy_files(dataset, out):
    out.mkdir()
    for path in dataset.root.glob("training/*/*"):
        if path.stem in dataset.frame_ids:
            for copy in range(COPIES):
                shutil.copyfile(path, out / f"{copy}-{path.parent.name}-{path.name}")


def afresh(write):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder) / "out")


def main():
    print_machine()
    dataset = lidar.open_dataset(DATA / "kitti", "train")
    command = [sys.executable, "-m", "askance", "lidar", "harden", dataset.root, "--out"]
    api, cli, copying = median_seconds(
        lambda: afresh(lambda out: lidar.harden(dataset, out, copies=COPIES)),
        lambda: afresh(lambda out: subprocess.run([*command, out], check=True, capture_output=True)),
        lambda: afresh(lambda out: copy_files(dataset, out)),
        rounds=3,
    )
    for name, seconds in (("lidar.harden", api), ("askance lidar harden", cli)):
        print_comparison(f"{name}, {len(dataset)} frames × {COPIES}", seconds, "copying the files", copying)

    scar, full = lidar.Scar.fit(dataset), lidar.open_dataset(DATA / "kitti-360deg")
    for name, data in (("camera view", dataset), ("360°", full)):
        frames = [(s.points, s.objects.boxes, s.objects.labels) for s in map(data.scene, data.frame_ids)]
        [seconds] = median_seconds(lambda frames=frames: [scar(*frame) for frame in frames])
        print(f"Scar on the fly, {name}: {seconds / len(frames) * 1e3:.2f} ms a frame")


if __name__ == "__main__":
    main()
