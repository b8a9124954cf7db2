"""Each condition's time on a 360° KITTI scan beside a PointPillars pass, or what it does to the val cars.

python benchmarks/conditions.py [harm [ATTACK ...]]
"""

import sys
from collections import Counter
from functools import partial

import numpy as np
from timing import DATA, median_seconds, print_machine

from askance import lidar
from askance.lidar.detectors.inputs import cloud_for
from askance.lidar.perturbations import CONDITIONS, perturb

WEIGHTS = DATA / "openpcdet/pointpillar.pth"


def speed():
    print_machine()
    dataset, detector = lidar.open_dataset(DATA / "kitti-360deg"), lidar.load_detector(WEIGHTS)
    scene = dataset.scene(dataset.frame_ids[0])
    # The model sees only the camera's view, while each condition works on the whole scan.
    one_pass = partial(detector, [cloud_for(scene, detector.card)])
    for name, condition in CONDITIONS.items():
        worst = condition.severities[-1]
        work = partial(perturb, scene, condition(worst), 0, name)
        ours_s, pass_s = median_seconds(work, one_pass, rounds=15)
        print(
            f"{name}:{worst:g} on {len(scene.points):,} points: {ours_s * 1e3:.2f} ms, "
            f"{ours_s / pass_s:.3f} of a pass ({pass_s * 1e3:.0f} ms)",
            flush=True,
        )


def harm(attacks):
    dataset = lidar.open_dataset(DATA / "kitti")
    audit = lidar.audit(dataset, WEIGHTS, attacks, classes=["Car"])
    table = audit.objects().to_pandas()
    [(largest, _)] = Counter(table.drive_id).most_common(1)
    for row in audit.rows:
        cars = table[table.attack == row.attack]
        inside, outside = (
            100 * row.found[(cars.drive_id == largest) == part].mean() for part in (True, False)
        )
        print(
            f"{row.attack}: recall {row.recall:.1f} (largest drive {inside:.1f}, others {outside:.1f}), "
            f"AP {row.ap:.1f}, hazard {row.hazard:.1f} {np.round(row.hazard_ci, 1)}, "
            f"phantoms {row.phantoms_per_frame:.2f}"
        )


if __name__ == "__main__":
    harm(sys.argv[2:] or ["sensor"]) if sys.argv[1:2] == ["harm"] else speed()
