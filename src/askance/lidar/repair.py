"""Repair without retraining: ask a detector at several zooms, and fuse its answers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from askance.arrays import Floats
from askance.geometry import nms_bev
from askance.lidar.boxes import Detections
from askance.lidar.detectors.protocol import Detector
from askance.runs.hashing import code_fingerprint, fingerprint

ZOOMS = (1.0, 0.8, 0.9, 1.12, 1.25)


class RepairedDetector:
    def __init__(self, detector: Detector) -> None:
        self._detector, card = detector, detector.card
        known = card.fingerprint and fingerprint(card.fingerprint, code_fingerprint("lidar/repair.py"))
        self.card = replace(card, name=f"{card.name} + repair", fingerprint=known)

    def __call__(self, clouds: Sequence[Floats], /) -> list[Detections]:
        views = []
        for zoom in ZOOMS:
            zoomed = [
                cloud * np.array([zoom] * 3 + [1] * (cloud.shape[1] - 3), np.float32) for cloud in clouds
            ]
            views.append(
                [replace(found, boxes=found.boxes / ([zoom] * 6 + [1])) for found in self._detector(zoomed)]
            )
        joined = map(Detections.joined, zip(*views, strict=True))
        return [found[nms_bev(found.boxes, found.scores, 0.1)] for found in joined]
