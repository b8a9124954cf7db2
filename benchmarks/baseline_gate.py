"""How often `--baseline` fails an equally good detector, and whether it fails a harmful one.

python benchmarks/baseline_gate.py [AUDITS [SET ...]]

A detector's answers are computed once, and each audit adds fresh noise to them. Each noisy audit is then
gated against ten others, so the trials share audits, and are worth fewer than their number.
"""

import hashlib
import itertools
import os
import sys
from pathlib import Path

import numpy as np

from askance import lidar

DATA = Path(os.environ.get("ASKANCE_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
SHIPPED = Path(lidar.__file__).parent / "networks/weights/plain.safetensors"
ATTACKS = ["blind:-0.2", "blind:-0.1", "blind:0.1", "blind:0.2"]
PHANTOM = lidar.Detections.checked([[8, 0, -0.9, 4, 1.8, 1.5, 0]], [0.9], ["Car"])


def remembered(weights):
    detector, answers = lidar.load_detector(weights), {}

    def detect(cloud):
        key = hashlib.sha256(cloud.tobytes()).digest()
        if key not in answers:
            [answers[key]] = detector([cloud])
        return answers[key]

    return detect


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
    "scores in reverse order": lambda found: lidar.Detections.checked(
        found.boxes, 1.1 - found.scores, found.labels
    ),
}


def audited(dataset, detect, seed=None, fault=lambda found: found):
    rng = np.random.default_rng(seed)

    def detector(clouds):
        return [fault(found if seed is None else noisy(found, rng)) for found in map(detect, clouds)]

    return lidar.audit(dataset, detector, ATTACKS, check=False, cache=False)


def main(audits=50, *chosen):
    simulated = remembered(SHIPPED)
    sets = {f"simulated-{frames}": (lidar.SimulatedDataset(frames), simulated) for frames in (10, 30)}
    sets["kitti"] = lidar.open_dataset(DATA / "kitti"), remembered(DATA / "openpcdet/pointpillar.pth")
    for name in chosen or sets:
        dataset, detect = sets[name]
        plain, equals = audited(dataset, detect), [audited(dataset, detect, seed) for seed in range(audits)]
        failed = [
            bool(lidar.regressions(equals[i], equals[i - k])) for i in range(audits) for k in range(1, 11)
        ]
        print(f"{name}: equally good detectors fail {sum(failed)} of {len(failed)} ({np.mean(failed):.1%})")
        for fault_name, fault in FAULTS.items():
            failures = lidar.regressions(audited(dataset, detect, fault=fault), plain)
            with_noise = [audited(dataset, detect, audits + seed, fault) for seed in range(2)]
            caught = [bool(lidar.regressions(*pair)) for pair in itertools.product(with_noise, equals[:10])]
            print(
                f"  {fault_name}: with noise fails {np.mean(caught):.0%}; without: {failures[:2] or 'PASSES'}"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])
