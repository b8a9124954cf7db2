"""Fits the settings of `--repair` on KITTI val cars, and scores them by cross-validation across drives.

python benchmarks/repair.py

Every object is shown at all seven zooms once; any settings can then be tried without the detector.
"""

from dataclasses import fields, replace

import numpy as np
from scipy.optimize import minimize
from timing import DATA

from askance import lidar
from askance.geometry import iou_3d, iou_bev
from askance.lidar.detectors.inputs import cloud_for
from askance.lidar.repair.fusion import FIRST_STEPS, Settings, fused, next_steps
from askance.lidar.repair.zooms import LOG_ZOOMS, UNZOOMED, ZoomResults, zoomed_cloud
from askance.metrics.intervals import Resampling

MODELS, SIGMAS, FOLDS = ("pointpillar", "second"), (0, -0.2, 0.2), 3


class Recording:
    """Each predicted car at every zoom, and each labelled car with the prediction that is on it."""

    def __init__(self, dataset, detector):
        parts, cars = [], []
        for frame_id in dataset.frame_ids:
            clean = dataset.scene(frame_id)
            is_car = clean.objects.labels == "Car"
            for sigma in SIGMAS if is_car.any() else ():
                scene = lidar.scale_scene(clean, 1 + sigma * is_car)
                results = self.zoom_results_of_cars(cloud_for(scene, detector.card), detector)
                start = sum(len(part.groups) for part in parts)
                for box in scene.objects.boxes[is_car]:
                    overlaps = iou_bev([box], results.boxes[:, UNZOOMED])[0]
                    cars.append(
                        (box, start + overlaps.argmax() if overlaps.any() else -1, sigma, scene.drive_id)
                    )
                parts.append(replace(results, groups=np.full(len(results.groups), len(parts))))
        self.results = ZoomResults(
            *(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(ZoomResults))
        )
        self.labels, self.rows, self.sigmas, self.drives = map(np.array, zip(*cars, strict=True))

    @staticmethod
    def zoom_results_of_cars(cloud, detector):
        [initial] = detector([cloud])
        results = ZoomResults.of(cloud, initial)
        for step in sorted(set(range(len(LOG_ZOOMS))) - {UNZOOMED}):
            steps = np.full(len(initial), step)
            results.add(cloud, initial, steps, *detector([zoomed_cloud(cloud, initial, steps)]))
        return ZoomResults(
            *(getattr(results, field.name)[initial.labels == "Car"] for field in fields(ZoomResults))
        )

    def repaired(self, settings):
        """The box on each labelled car, from the five zooms that these settings would ask for."""
        results, asked = self.results, np.zeros_like(self.results.seen)
        asked[:, [UNZOOMED, *FIRST_STEPS]] = True
        for steps in next_steps(replace(results, seen=results.seen & asked), settings):
            asked[np.arange(len(steps)), steps] = True
        return fused(replace(results, seen=results.seen & asked), settings)[0][self.rows]

    def ious(self, boxes):
        chunks = np.array_split(np.arange(len(boxes)), 30)
        return (self.rows >= 0) * np.concatenate(
            [iou_3d(boxes[c], self.labels[c]).diagonal() for c in chunks]
        )


def fitted(recordings, chosen):
    """The settings with the best smoothed recall on the chosen cars. Clean scenes count three times."""

    def loss(values):
        total = 0.001 * (values**2).sum()
        for own in recordings:
            hits = 1 / (1 + np.exp((0.7 - own.ious(own.repaired(Settings(*values)))) / 0.05))
            total -= (hits * (1 + 2 * (own.sigmas == 0)))[chosen].mean() / len(recordings)
        return total

    def slope(values):
        # Wide steps, since the choice of zooms makes the loss jump.
        return (
            np.array([loss(values + step) - loss(values - step) for step in 0.05 * np.eye(len(values))]) / 0.1
        )

    return Settings(
        *minimize(loss, [1, 0, 0, 1, 0, 0, 1], jac=slope, method="L-BFGS-B", options={"maxiter": 20}).x
    )


def main():
    dataset = lidar.open_dataset(DATA / "kitti")
    recordings = [Recording(dataset, lidar.load_detector(DATA / f"openpcdet/{name}.pth")) for name in MODELS]
    _, drives, counts = np.unique(recordings[0].drives, return_inverse=True, return_counts=True)
    # One drive holds most of the cars, and is a fold by itself.
    ranks = np.argsort(np.argsort(-counts, kind="stable"))[drives]
    folds = np.where(ranks == 0, 0, 1 + ranks % (FOLDS - 1))
    by_fold = [fitted(recordings, folds != fold) for fold in range(FOLDS)]
    resampling = Resampling(len(counts))
    for name, own in zip(MODELS, recordings, strict=True):
        plain = own.ious(own.results.boxes[own.rows, UNZOOMED]) >= 0.7
        held_out = np.choose(folds, [own.ious(own.repaired(settings)) for settings in by_fold]) >= 0.7
        for sigma in SIGMAS:
            cars = own.sigmas == sigma
            gain, (low, high) = resampling.mean(
                drives[cars], 100 * (held_out[cars].astype(int) - plain[cars])
            )
            print(
                f"{name}, σ {sigma:+.1f}: recall {100 * plain[cars].mean():.1f}, repaired "
                f"{100 * held_out[cars].mean():.1f}; {gain:+.1f} points ({low:+.1f} to {high:+.1f})"
            )
    print("On all drives:", Settings(*np.round(fitted(recordings, folds >= 0), 2).tolist()))


if __name__ == "__main__":
    main()
