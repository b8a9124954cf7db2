"""What the compact detector wins back of the recall that conditions cost it, if it is trained with them.

Both arms train for the same steps from the same seeds, on KITTI's train split without seven drives. Those are
for choosing settings (--frames drives), and val is for the result. Weights stay in --out, and are used again.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
from timing import DATA

from askance import lidar
from askance.lidar.auditing.resampling import ResamplingUnits
from askance.lidar.datasets.kitti.sidecars import read_devkit_drives
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.perturbations import CONDITIONS
from askance.lidar.training.database import ObjectDatabase

ROOT = DATA / "kitti"
HELD_OUT = {f"2011_09_26_drive_{number:04}_sync" for number in (5, 36, 48, 59, 84, 104, 106)}
LARGE_DRIVE = "2011_09_26_drive_0009_sync"
MOUNTING = "pitch:1.5+roll:1.5+height:0.4"
FAULTS = ("fog:50", "rain:50+jitter:0.1", "beams:24", "dropout:0.3+intensity:0.25+blocked:30")
ARMS = {"plain": [], "hardened": [f"{fault}+{MOUNTING}" for fault in FAULTS]}
ONE_AT_A_TIME = ["fog:50", "rain:100", "sensor"]
LEFT_OUT = ("snow", "spoof", "removal")
MIDDLE = {
    name: [f"{name}:{sign * each.severities[1]:g}" for sign in (1, -1)[: 1 + each.signed]]
    for name, each in CONDITIONS.items()
}


def train_drives(held_out):
    part = copy.copy(lidar.open_dataset(ROOT, "train"))
    part.frame_ids = tuple(name for name in part.frame_ids if (part.drive_id(name) in HELD_OUT) == held_out)
    return part


def objects_of_training_drives(path):
    database = ObjectDatabase.open(path)
    frames = [Path(name).name.split("_")[0] for name in database.paths]
    drives = read_devkit_drives(ROOT, sorted(set(frames)))
    return database[np.flatnonzero([drives[frame] not in HELD_OUT for frame in frames])]


def trained(arm, seed, options, fine_tune=0):
    if not (weights := options.out / f"{arm}_{seed}{f'_{fine_tune}' * bool(fine_tune)}.safetensors").exists():
        if fine_tune:
            attacks = ONE_AT_A_TIME if arm == "hardened" else []
            init = trained("plain", seed, options)
            recipe = {"init": init, "steps": fine_tune, "attacks": attacks, "learning_rate": 0.003}
        else:
            recipe = {"arch": "compact", "classes": ["Car"], "steps": options.steps, "attacks": ARMS[arm]}
        objects = objects_of_training_drives(options.objects)
        lidar.train(train_drives(False), weights, objects=objects, held_out_frames=0, seed=seed, **recipe)
    return weights


def found_cars(data, weights):
    """Whether each car is found, clean and in each condition. Each sign of a mounting error counts half."""
    attacks = [name for names in MIDDLE.values() for name in names]
    results = lidar.audit(data, {"model": weights}, attacks, classes=["Car"], check=False).results
    return {
        kind: 100 * np.mean([results.select(attack=name)[0].found for name in names], axis=0)
        for kind, names in {"clean": ["clean"], **MIDDLE}.items()
    }


def print_tables(data, found):
    labels = LabelTable.of_labels(data)
    cars, sampled = labels.objects.labels == "Car", ResamplingUnits.of(data, labels, seed=0)
    resampling, units = sampled.resampling, sampled.of_objects[cars]
    large = (np.array(list(map(data.drive_id, data.frame_ids))) == LARGE_DRIVE)[labels.frames[cars]]
    seen = [kind for kind in MIDDLE if kind not in LEFT_OUT]

    def hits(arm, kinds, seeds=slice(None)):
        return np.mean([[each[kind] for kind in kinds] for each in found[arm][seeds]], axis=(0, 1))

    def figures(kinds, rows=slice(None), seeds=slice(None)):
        chosen = (("plain", ["clean"]), ("plain", kinds), ("hardened", kinds))
        clean, plain, hardened = (hits(arm, each, seeds)[rows] for arm, each in chosen)
        gain, (low, high) = resampling.mean(units[rows], hardened - plain)
        change = f"{gain:+.1f}" + (f" ({low:+.1f} to {high:+.1f})" if np.isfinite(low) else "")
        cost = (clean - plain).mean()
        # A share of less than two points would be noise.
        won = f"{100 * gain / cost:.0f}%" if cost >= 2 else ""
        return [f"{plain.mean():.1f}", f"{hardened.mean():.1f}", change, won]

    def table(*rows):
        print()
        for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
            print("| " + " | ".join(row) + " |")

    header = ["Plain", "Hardened", "Change", "Won back"]
    parts = {"All": {}} | (
        {"The large drive": {"rows": large}, "The rest": {"rows": ~large}} if large.any() else {}
    )
    parts |= {f"Seed {seed}": {"seeds": slice(seed, seed + 1)} for seed in range(len(found["plain"]))}
    table(
        ["Cars", "Clean: plain", "Hardened", "Change", "Conditions: plain", *header[1:]],
        *([name, *figures(["clean"], **part)[:3], *figures(seen, **part)] for name, part in parts.items()),
    )
    table(
        ["Condition", *header],
        *(
            [" and ".join(MIDDLE[kind]) + ", left out" * (kind in LEFT_OUT), *figures([kind])]
            for kind in [*seen, *LEFT_OUT]
        ),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=Path, required=True, help="OpenPCDet's kitti_dbinfos_train.pkl")
    parser.add_argument("--out", type=Path, default=Path("condition-runs"))
    parser.add_argument("--frames", choices=["drives", "val"], default="val")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--fine-tune", type=int, default=0, help="Steps for both arms, from the plain model")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    data = train_drives(True) if options.frames == "drives" else lidar.open_dataset(ROOT, "val")
    found = {
        arm: [
            found_cars(data, trained(arm, seed, options, options.fine_tune)) for seed in range(options.seeds)
        ]
        for arm in ARMS
    }
    print_tables(data, found)


if __name__ == "__main__":
    main()
