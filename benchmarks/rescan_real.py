"""Are rescanned KITTI cars more like real ones? With --full: what do detectors make of them?"""

import sys
from pathlib import Path

import numpy as np
from timing import DATA

from askance import lidar
from askance.geometry import box_owners
from askance.metrics.intervals import Resampling

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.clouds import car_scales, cars_found
from tests.support.lasers import kitti_lasers, nearest_lasers, seen_through

STYLES = ("grounded", "rescan")
OFF_BEAM_DEGREES = 0.05
LEAST_POINTS = 5


def real_size_exponent():
    """The b in points ∝ size^b among the real cars of the train split, at the same range and aspect."""
    bank = np.load(DATA / "kitti-objects.npz")
    cars = (bank["names"] == "Car") & (bank["counts"] >= LEAST_POINTS)
    boxes, counts = bank["boxes"][cars].astype(float), bank["counts"][cars]
    bearing, log_range = np.arctan2(boxes[:, 1], boxes[:, 0]), np.log(np.hypot(*boxes[:, :2].T))
    aspect = boxes[:, 6] - bearing
    others = [log_range**power for power in range(4)] + [
        abs(np.sin(aspect)),
        abs(np.cos(aspect)),
        abs(bearing),
    ]
    terms = np.column_stack([np.log(boxes[:, 3:6]).mean(axis=1), *others])
    return np.linalg.lstsq(terms, np.log(counts))[0][0], len(counts)


def car_facts(scene, lasers):
    """For each car: its points, how many of them are off every beam, and how many are seen through."""
    owners, count = box_owners(scene.points, scene.objects.boxes) + 1, len(scene.objects) + 1
    off_beam = nearest_lasers(scene.points, lasers)[1] > OFF_BEAM_DEGREES
    facts = [
        np.bincount(owners, flags, count)[1:]
        for flags in (None, off_beam, seen_through(scene.points, lasers))
    ]
    return np.column_stack(facts)[scene.objects.labels == "Car"]


def compare_scans(dataset):
    scenes = [dataset.scene(frame_id) for frame_id in dataset.frame_ids]
    lasers = [kitti_lasers(scene.points) for scene in scenes]

    def facts_at(scale, style):
        scaled = (lidar.scale_scene(s, car_scales(s, scale), style) for s in scenes)
        return np.concatenate(list(map(car_facts, scaled, lasers)))

    def artefacts(facts):
        off_beam, through = facts[:, 1:].sum(axis=0) / facts[:, 0].sum()
        return f"{off_beam:.1%} of points off every beam, {through:.1%} seen through"

    real = facts_at(1.0, "grounded")
    kept, (exponent, cars) = real[:, 0] >= LEAST_POINTS, real_size_exponent()
    print(f"{kept.sum()} real val cars: {artefacts(real[kept])}")
    print(f"{cars:,} real train cars: points grow as size^{exponent:.2f}")
    for scale in (0.8, 1.2):
        for style in STYLES:
            facts = facts_at(scale, style)[kept]
            ratio = np.median(facts[:, 0] / real[kept, 0])
            print(f"×{scale} {style}: {artefacts(facts)}; points ×{ratio:.2f} (real: ×{scale**exponent:.2f})")


def compare_detectors(dataset):
    attacks = ["blind:-0.2", "blind:0.2"]
    for model in ("second", "second_scar"):
        detector = lidar.load_detector(DATA / f"openpcdet/{model}.pth")
        audits = [lidar.audit(dataset, detector, attacks, classes=["Car"], scaling=style) for style in STYLES]
        [units] = audits[0].units.values()
        resampling = Resampling(audits[0].results.resampled.count)
        print(f"{model}: clean recall {audits[0].rows[0].recall:.1f} of {len(units)} cars")
        for attack in attacks:
            tables = (audit.objects().to_pydict() for audit in audits)
            plain, rescanned = (
                np.array(table["found"])[np.array(table["attack"]) == attack] for table in tables
            )
            change, (low, high) = resampling.mean(units, 100.0 * rescanned - 100.0 * plain)
            rows = [audit.results.select(attack=attack)[0] for audit in audits]
            cells = (
                f"{style} recall {row.recall:.1f}, ASR {row.asr:.1f}"
                for style, row in zip(STYLES, rows, strict=True)
            )
            print(
                f"  {attack}: {'; '.join(cells)}; change {change:+.1f} ({low:+.1f} to {high:+.1f})",
                flush=True,
            )


def round_trip(dataset):
    """What rescanning costs by itself: the recall of cars that were grown and then shrunk back."""
    detector, found = lidar.load_detector(DATA / "openpcdet/second_scar.pth"), []
    for scene in map(dataset.scene, dataset.frame_ids):
        scales = car_scales(scene, 1.2)
        back = lidar.scale_scene(lidar.scale_scene(scene, scales, "rescan"), 1 / scales, "rescan")
        found.append(cars_found(detector, back))
    print(f"second_scar: recall {np.concatenate(found).mean():.1%} after rescanning ×1.2 and back")


if __name__ == "__main__":
    if not (DATA / "kitti").is_dir():
        sys.exit(print(f"Skipped: there is no kitti in {DATA}"))
    kitti = lidar.open_dataset(DATA / "kitti")
    compare_scans(kitti)
    if "--full" in sys.argv:
        compare_detectors(kitti)
        round_trip(kitti)
