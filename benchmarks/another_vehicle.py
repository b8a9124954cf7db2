"""Audits the KITTI val scans as they are, and moved to base_link with other class names.

python benchmarks/another_vehicle.py
"""

import tempfile
from pathlib import Path

import numpy as np
from timing import DATA

from askance import lidar

SENSOR = np.array([0.81, -0.32, 1.73])
NAMES = {"Car": "REGULAR_VEHICLE", "Pedestrian": "walker", "Cyclist": "rider"}


def write_in_base_link(source, root):
    """Labels stay in the camera's frame, so the calibration moves with the scans."""
    lidar.attack(source, "blind:0", root)
    for path in root.glob("training/velodyne/*.bin"):
        (np.fromfile(path, "<f4").reshape(-1, 4) + np.append(SENSOR, 0)).astype("<f4").tofile(path)
    for path in root.glob("training/calib/*.txt"):
        lines = dict(line.split(": ") for line in path.read_text().splitlines())
        matrix = np.array(lines["Tr_velo_to_cam"].split(), float).reshape(3, 4)
        matrix[:, 3] -= matrix[:, :3] @ SENSOR
        lines["Tr_velo_to_cam"] = " ".join(map(str, matrix.flat))
        path.write_text("".join(f"{key}: {values}\n" for key, values in lines.items()))
    for path in root.glob("training/label_2/*.txt"):
        rows = (line.split(" ", 1) for line in path.read_text().splitlines())
        path.write_text("".join(f"{NAMES.get(name, name)} {rest}\n" for name, rest in rows))


if __name__ == "__main__":
    original, detector = lidar.open_dataset(DATA / "kitti"), DATA / "openpcdet/pointpillar.pth"
    with tempfile.TemporaryDirectory() as folder:
        write_in_base_link(original, root := Path(folder) / "base_link")
        class_map = {new: old for old, new in NAMES.items()}
        moved = lidar.open_dataset(root, transform=(*-SENSOR, 0, 0, 0), class_map=class_map)
        for name, dataset in (("original", original), ("base_link", moved)):
            for row in lidar.audit(dataset, str(detector), ["blind:0.2"], scaling="rescan").rows:
                figures = f"recall {row.recall:.2f}, AP {row.ap:.2f}, hazard {row.hazard}"
                print(f"{name}, {row.class_name}, {row.attack}: {figures}, {row.phantoms_per_frame} phantoms")
