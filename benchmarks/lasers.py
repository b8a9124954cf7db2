"""How often spoofing makes a phantom, and removal loses the car, by the audit's own rules.

    python benchmarks/lasers.py KITTI_ROOT MODEL... [--split NAME]

Each cell is a percentage of frames. `benchmarks/conditions.py` times the two attacks.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from askance import lidar
from askance.execution.seeds import rng_for
from askance.geometry import iou_bev
from askance.lidar.attacks import Rules
from askance.lidar.auditing.frame_scoring import FrameScorer
from askance.lidar.detectors.inputs import cloud_for
from askance.lidar.harm.hazards import Outcome
from askance.lidar.perturbations import perturb
from askance.lidar.perturbations.lasers.removal import Removal, target_of
from askance.lidar.perturbations.lasers.spoof import Spoof, SpoofedCar

RULES = Rules(("Car",))
NEAR_M = 15


def judged(detector, scene, attacked):
    [found] = detector([cloud_for(attacked, detector.card)])
    scorer = FrameScorer(scene, np.zeros(len(scene.objects), int), RULES)
    return scorer.score(attacked, None, found)


def phantom_at(box, frame):
    found = frame.detections
    confident = found[frame.phantoms & (found.scores >= RULES.criteria.phantom_score)]
    return box is not None and bool((iou_bev(box[None], confident.boxes) >= 0.1).any())


def fates(label, frame, target):
    outcome = frame.outcomes[target]
    yield f"{label}: lost", not outcome["found"]
    yield f"{label}: hazard", outcome["outcome"] >= Outcome.TOO_FAR
    yield f"{label}: no box", outcome["outcome"] == Outcome.VANISHED


def results(detector, scene):
    """Each row's name, and whether it holds for this frame."""
    clean, car = judged(detector, scene, scene), SpoofedCar.drawn(scene, rng_for(0, "Spoof", scene.frame_id))
    yield "free road ahead", car is not None
    yield "clean: phantom", phantom_at(car and car.box, clean)
    for points in Spoof.severities:
        frame = judged(detector, scene, perturb(scene, Spoof(points), 0, "spoof").scene)
        yield f"spoof:{points}: phantom", phantom_at(car and car.box, frame)

    ranges_m, target = np.hypot(*scene.objects.boxes[:, :2].T), target_of(scene)
    if target is not None and scene.objects.labels[target] == "Car":
        yield from fates("clean", clean, target)
        for degrees in Removal.severities:
            frame = judged(detector, scene, Removal(degrees)(scene, None))
            yield from fates(f"removal:{degrees}", frame, target)
            if degrees == 10:
                yield from fates(
                    f"removal:10, {'within' if ranges_m[target] < NEAR_M else 'beyond'} {NEAR_M} m",
                    frame,
                    target,
                )
    if len(cars := np.flatnonzero(scene.objects.labels == "Car")):
        nearest = cars[ranges_m[cars].argmin()]
        alone = replace(scene, objects=scene.objects[[nearest]])
        for degrees in (10, 20):
            frame = judged(detector, scene, replace(Removal(degrees)(alone, None), objects=scene.objects))
            yield from fates(f"removal:{degrees}, aimed at the nearest car in view", frame, nearest)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("root")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--split", default="val")
    options = parser.parse_args()
    dataset = lidar.open_dataset(options.root, options.split)
    [(largest, _)] = Counter(map(dataset.drive_id, dataset.frame_ids)).most_common(1)
    for model in options.models:
        detector, rows = lidar.load_detector(model), defaultdict(lambda: ([], []))
        for frame_id in dataset.frame_ids:
            for name, holds in results(detector, dataset.scene(frame_id)):
                rows[name][dataset.drive_id(frame_id) != largest].append(holds)
        print(f"\n| {detector.card.name} | All | Largest drive | Other drives |\n|---|---|---|---|")
        for name, (one, others) in sorted(rows.items()):
            cells = (
                f"{100 * np.mean(each):.0f} of {len(each)}" if each else ""
                for each in (one + others, one, others)
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
