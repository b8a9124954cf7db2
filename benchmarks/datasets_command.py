"""What a cmd: detector adds to each scan, over the same detector called in this process."""

import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import median_seconds, print_machine

from askance import lidar
from askance.models.command import worker_source

DETECTOR = """
import numpy as np
ANSWER = np.random.default_rng(0).uniform(1, 50, (100, 7)), np.full(100, 0.5), np.array(["Car"] * 100)
def load():
    return lambda clouds: [ANSWER for _ in clouds]
"""
SCANS = {
    "KITTI, camera view": (19_000, 4),
    "KITTI, 360°": (120_000, 4),
    "Waymo": (180_000, 5),
    "nuScenes, 10 sweeps": (270_000, 5),
}


def main():
    print_machine()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "askance_worker.py").write_text(worker_source())
        (folder / "instant.py").write_text(DETECTOR)
        here = lidar.load_detector(f"python:{folder / 'instant.py'}:load")
        there = lidar.load_detector(
            "cmd:" + shlex.join([sys.executable, f"{folder}/askance_worker.py", "instant:load"])
        )
        for scan, shape in SCANS.items():
            clouds = [np.random.default_rng(0).random(shape, np.float32)]
            near, far = median_seconds(lambda c=clouds: here(c), lambda c=clouds: there(c), rounds=300)
            print(f"{scan}, {shape[0]:,} points, 100 boxes: {(far - near) * 1e3:.2f} ms added")


if __name__ == "__main__":
    main()
