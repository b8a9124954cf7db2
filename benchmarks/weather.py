"""The figures of docs/weather.md: what weather does to returns, its CPU time, and the share of AP kept.

python benchmarks/weather.py [pointpillar] [second]
"""

import math
import sys
import time
from collections import Counter

import numpy as np
from timing import DATA, print_machine

from askance import lidar
from askance.lidar.perturbations.weather import CONDITIONS, Fog, Rain, Snow

#: Robo3D draws each scan's extinction from these and 0.
FOG = [Fog(round(math.log(20) / per_m, 1)) for per_m in (0.005, 0.01, 0.02, 0.03, 0.06)]
#: Its lightest snow is 0.5 mm/h falling at 2 m/s, which gives the same flakes as 0.4 mm/h at 1.6 m/s.
SNOW = [Snow(0.4), Snow(1), Snow(2.5)]
RAIN = [Rain(amount) for amount in Rain.severities]
SCANS, SEEDS = ["000002", "000006", "000008"], 10


def name_of(condition):
    return f"{condition.name}:{condition.amount:g}"


def print_shares(scenes):
    print("Percent of returns, in each 10 m of range; the last is 70 m and beyond")
    bins = [np.minimum(np.linalg.norm(scene.points[:, :3], axis=1) // 10, 7).astype(int) for scene in scenes]
    total = SEEDS * np.bincount(np.concatenate(bins))
    for condition in [*FOG[2:], Fog(30), Fog(15), *SNOW, *RAIN]:
        kept, replaced = np.zeros((2, 8))
        for scene, bin_of in zip(scenes, bins, strict=True):
            for seed in range(SEEDS):
                after = condition(scene, np.random.default_rng(seed))
                rows = slice(None) if after.source_rows is None else after.source_rows
                # Rain's range noise stays under this.
                moved = np.linalg.norm(after.points[:, :3] - scene.points[rows, :3], axis=1) > 0.3
                kept += np.bincount(bin_of[rows], minlength=8)
                replaced += np.bincount(bin_of[rows], moved, 8)
        lost, replaced = np.round(100 * np.array([total - kept, replaced]) / total, 1).tolist()
        print(f"{name_of(condition)}: lost {lost}, replaced {replaced}")


def print_times(scenes):
    rng = np.random.default_rng(0)
    for condition in CONDITIONS:
        for work, step in ("the same amount", 0), ("a new amount each time", 1e-3):
            taken = []
            for index, scene in enumerate(scenes * 20):
                start = time.process_time()
                condition(condition.severities[-1] + index * step)(scene, rng)
                taken.append(time.process_time() - start)
            print(f"{condition.name}, {work}: {1e3 * np.median(taken):.1f} ms of CPU a scan")


def print_ap_kept(model):
    dataset = lidar.open_dataset(DATA / "kitti")
    names = list(map(name_of, [*FOG, *SNOW, *RAIN]))
    audit = lidar.audit(dataset, DATA / f"openpcdet/{model}.pth", names, classes=["Car"])
    [(largest, _)] = Counter(map(dataset.drive_id, dataset.frame_ids)).most_common(1)
    table, clean = audit.objects().to_pandas(), audit.rows[0].ap
    kept = {row.attack: 100 * row.ap / clean for row in audit.rows}
    for row in audit.rows:
        cars = table[table.attack == row.attack]
        recall = cars.groupby(cars.drive_id == largest).found.mean() * 100
        print(
            f"{model}, {row.attack}: AP {row.ap:.1f}, {kept[row.attack]:.0f}% kept; hazard {row.hazard:.1f}; "
            f"recall {recall[True]:.1f} in the largest drive and {recall[False]:.1f} in the others"
        )
    fog = np.mean([100, *(kept[name_of(each)] for each in FOG)])
    snow = np.mean([kept[name_of(each)] for each in SNOW])
    print(f"{model}, means as in Robo3D: fog {fog:.0f}%, snow {snow:.0f}% kept", flush=True)


if __name__ == "__main__":
    print_machine()
    full = lidar.open_dataset(DATA / "kitti-360deg")
    scans = [full.scene(frame_id) for frame_id in SCANS]
    print_shares(scans)
    print_times(scans)
    for name in sys.argv[1:]:
        print_ap_kept(name)
