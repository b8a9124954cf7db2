"""The harm that each attack does to KITTI val cars: in all, in the largest drive, and in the others.

python benchmarks/harm.py [pointpillar] [second]
"""

import sys
from collections import Counter

import numpy as np
from timing import DATA

from askance import lidar

ATTACKS = ["blind:-0.2", "blind:0.2", "model:0.2", "hazard:0.2"]
FIGURES = ["recall", "hazard", "hazard_change", "reversed", "phantoms_per_frame", "mean_abs_sigma_attacked"]
OUTCOMES = ["found", "mis_sized", "reversed", "wrong_class", "too_far", "vanished"]


def measure(name):
    dataset = lidar.open_dataset(DATA / "kitti")
    audit = lidar.audit(dataset, DATA / f"openpcdet/{name}.pth", ATTACKS, classes=["Car"])
    table, drives = audit.objects().to_pandas(), np.array(list(map(dataset.drive_id, dataset.frame_ids)))
    [(largest, _)] = Counter(drives).most_common(1)
    for row in audit.rows:
        print(f"{name}, {row.attack}: {row.queries_per_frame:.1f} queries a frame")
        for key in (key for key in FIGURES if getattr(row, key) is not None):
            print(f"  {key} {getattr(row, key):.3f}", np.round(getattr(row, f"{key}_ci"), 3))
        print(" ", ", ".join(f"{key} {getattr(row, f'outcome_{key}'):.1f}" for key in OUTCOMES))
        cars = table[(table.attack == row.attack) & (table.standing == "judged")]
        for part, inside in ("largest drive", True), ("other drives", False):
            own = cars[(cars.drive_id == largest) == inside]
            phantoms = row.per_frame("phantom")[(drives == largest) == inside].mean()
            print(f"  {part}: hazard {100 * own.hazard.mean():.1f} of {len(own)}, phantoms {phantoms:.2f}")
        print(f"  over 0.5 m too far: {100 * (cars.error_m > 0.5).mean():.1f}")
        print(f"  faint phantoms a frame: {row.faint_phantoms_per_frame:.1f}", flush=True)


if __name__ == "__main__":
    for model in sys.argv[1:] or ["pointpillar"]:
        measure(model)
