"""How often `--baseline` fails an equally good detector, and whether it fails a harmful one.

python benchmarks/baseline_gate.py [TRIALS [SET ...]]

A detector's boxes are computed once, and each of 20 audits adds fresh noise to them. A trial gates one
mixture of those audits against another: each row takes each frame from an audit drawn at random. The noise is
independent between frames, so the trials are independent, and they cost no audit of their own. A mixture has
five rows for each class, as if four attacks had been run that changed nothing but the noise.
"""

import os
import sys
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path

import numpy as np

from askance import lidar
from askance.gates.baseline import Paired, is_jump, p_values
from askance.lidar.auditing.baseline import P_BY_FRAME
from askance.lidar.auditing.results import encoded
from askance.metrics.intervals import binomial_interval

DATA = Path(os.environ.get("ASKANCE_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
SHIPPED = Path(lidar.__file__).parent / "networks/weights/plain.safetensors"
ROWS = ["clean", "blind:-0.2", "blind:-0.1", "blind:0.1", "blind:0.2"]
AUDITS = 20
PHANTOM = lidar.Detections.checked([[8, 0, -0.9, 4, 1.8, 1.5, 0]], [0.9], ["Car"])


def key_of(cloud):
    return cloud[:10, :3].astype(np.float32).tobytes()


def simulated(frames):
    """The dataset, and the shipped detector's boxes by `key_of` each scan."""
    dataset, detector = lidar.SimulatedDataset(frames), lidar.load_detector(SHIPPED)
    clouds = [dataset.scene(frame_id).points for frame_id in dataset.frame_ids]
    return dataset, dict(zip(map(key_of, clouds), detector(clouds), strict=True))


def kitti():
    """The same for KITTI val, with the boxes that OpenPCDet's PointPillars gave."""
    dataset, answers = lidar.open_dataset(DATA / "kitti"), {}
    for frame_id in dataset.frame_ids:
        rows = np.loadtxt(DATA / f"openpcdet/expected/pointpillar/{frame_id}.txt", str, ndmin=2)
        found = lidar.Detections.checked(rows[:, :7].astype(float), rows[:, 8].astype(float), rows[:, 7])
        answers[key_of(dataset.scene(frame_id).points)] = found
    return dataset, answers


def drive():
    """The same for KITTI's raw drive 0005, which has tracks. Its labels stand in for a detector's boxes."""
    dataset, answers = lidar.open_dataset(DATA / "kitti-raw/2011_09_26/2011_09_26_drive_0005_sync"), {}
    for scene in map(dataset.scene, dataset.frame_ids):
        boxes, labels = scene.objects.boxes, scene.objects.labels
        answers[key_of(scene.points)] = lidar.Detections.checked(
            boxes, np.linspace(0.9, 0.6, len(boxes)), labels
        )
    return dataset, answers


def with_boxes(found, boxes):
    return lidar.Detections.checked(boxes, found.scores, found.labels)


def noisy(found, rng):
    """Moves boxes by 7 cm and scores by 0.05, drops and reverses 3% each, and adds 0.2 phantoms a frame."""
    boxes = found.boxes.copy()
    boxes[:, :3] += rng.normal(0, 0.07, (len(found), 3))
    boxes[:, 6] += np.pi * (rng.random(len(found)) < 0.03)
    scores = found.scores + rng.normal(0, 0.05, len(found))
    parts = [lidar.Detections.checked(boxes, scores, found.labels)[rng.random(len(found)) > 0.03]]
    for _ in range(rng.poisson(0.2)):
        box = [rng.uniform(10, 35), rng.uniform(-5, 5), *PHANTOM.boxes[0, 2:]]
        parts.append(lidar.Detections.checked([box], [rng.uniform(0.1, 0.9)], ["Car"]))
    return lidar.Detections.joined(parts)


FAULTS = {
    "one phantom a frame in the ego lane": lambda found: lidar.Detections.joined([found, PHANTOM]),
    "reversed headings": lambda found: with_boxes(found, found.boxes + np.pi * np.eye(7)[6]),
    "blind within 15 m": lambda found: found[np.hypot(*found.boxes[:, :2].T) > 15],
    "half of the headings reversed": lambda found: with_boxes(
        found, found.boxes + np.pi * np.eye(7)[6] * (np.arange(len(found)) % 2)[:, None]
    ),
    "scores in reverse order": lambda found: lidar.Detections.checked(
        found.boxes, 1.1 - found.scores, found.labels
    ),
}


def audited(dataset, answers, seed=None, fault=lambda found: found):
    rng = np.random.default_rng(seed)

    def detector(clouds):
        replayed = (answers[key_of(cloud)] for cloud in clouds)
        return [fault(found if seed is None else noisy(found, rng)) for found in replayed]

    return lidar.audit(dataset, detector, [], check=False, cache=False, workers=1)


def mixer(audits):
    """Returns a function that draws a mixture of `audits`. A row's figures are those of one of them."""
    first, versions = audits[0], list(zip(*(audit.rows for audit in audits), strict=True))
    of_objects = {
        "found_bits": lambda row: row.found,
        "hazard_bits": lambda row: row.per_object("hazard"),
        "reversed_bits": lambda row: row.per_object("reversed"),
        "precision_bytes": lambda row: np.rint(255 * row.precisions),
    }
    of_frames = {f"{name}_bytes": methodcaller("per_frame", name) for name in ("phantom", "faint_phantom")}
    stacks = [
        {key: np.array(list(map(read, rows)), np.uint8) for key, read in (of_objects | of_frames).items()}
        for rows in versions
    ]

    def mixed_row(rows, stack, attack, rng):
        row, sources = rows[rng.integers(len(rows))], rng.integers(len(rows), size=len(first.frame_units))
        object_sources, update = sources[first.frames[row.model, row.class_name]], {"attack": attack}
        for key, values in stack.items():
            chosen = values[object_sources if key in of_objects else sources, np.arange(values.shape[1])]
            update[key] = encoded(np.packbits(chosen) if key.endswith("bits") else chosen)
        # The gate asks that the benchmark's AP agree with the frames'. Here it always does.
        row = row.model_copy(update=update)
        return row.model_copy(update={"ap": row.ap and 100 * row.precisions.mean()})

    def mixed(rng):
        rows = [
            mixed_row(*each, attack, rng) for each in zip(versions, stacks, strict=True) for attack in ROWS
        ]
        return replace(first, results=first.results.model_copy(update={"rows": rows}))

    return mixed


def jumps_by_luck(sightings, trials, rng):
    """How often equal models differ by a jump, if a car is a hazard in all of its `sightings` or in none.

    As in KITTI val, one drive of 32 frames holds 150 of 202 objects, a tenth are hazards, and 27% are near.
    """
    cars, jumps = np.append(np.arange(150) // sightings, np.arange(150, 202)), 0
    for _ in range(trials):
        frames = np.append(rng.integers(32, size=150), 32 + np.arange(52) % 22)
        before, now, near = (rng.random((3, 202)) < [[0.1], [0.1], [0.27]])[:, cars]
        figures = Paired(before, now, frames), Paired(before[near], now[near], frames[near])
        jumps += any(is_jump(figure) and p_values([figure])[0] <= P_BY_FRAME for figure in figures)
    return jumps


def main(trials=1000, *chosen):
    sets = {f"simulated-{frames}": partial(simulated, frames) for frames in (10, 30)}
    sets |= {"kitti": kitti, "drive": drive}
    for sightings in (3, 10):
        jumps = jumps_by_luck(sightings, trials, np.random.default_rng(0))
        print(f"cars that keep their luck for {sightings} sightings: a jump in {jumps} of {trials}")
    for name in chosen or sets:
        (dataset, answers), rng = sets[name](), np.random.default_rng(0)
        plain, equals = audited(dataset, answers), [audited(dataset, answers, seed) for seed in range(AUDITS)]
        mixed = mixer(equals)
        outcomes = [" ".join(lidar.regressions(mixed(rng), mixed(rng))) for _ in range(trials)]
        failed, by_test = sum(map(bool, outcomes)), sum("(p " in outcome for outcome in outcomes)
        low, high = binomial_interval(failed, trials)
        print(f"{name}: equally good detectors fail {failed} of {trials} ({low:.1f}% to {high:.1f}%)")
        print(f"  of those, {failed - by_test} only by a collapse, a jump, blindness or AP's intervals")
        for fault_name, fault in FAULTS.items():
            failures = lidar.regressions(audited(dataset, answers, fault=fault), plain)
            with_noise = audited(dataset, answers, AUDITS, fault)
            caught = sum(bool(lidar.regressions(with_noise, equal)) for equal in equals)
            print(
                f"  {fault_name}: with noise fails {caught} of {AUDITS}; without: {failures[:1] or 'PASSES'}"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])
