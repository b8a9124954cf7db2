"""A wrapper that runs a detector on five zooms of each scan, and fuses the boxes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from askance.arrays import Floats, Ints
from askance.errors import InputError
from askance.execution.hashing import code_fingerprint, fingerprint
from askance.lidar.boxes import Detections
from askance.lidar.detectors.loading import AnyDetector, as_detector
from askance.lidar.matching import MIN_SCORE
from askance.lidar.repair.fusion import FIRST_STEPS, Settings, fused, next_steps
from askance.lidar.repair.zooms import ZoomResults, zoomed_cloud


class RepairedDetector:
    """Any detector, with its boxes resized to fit. It finds no new objects, and uses no labels."""

    repaired = True

    def __init__(self, detector: AnyDetector) -> None:
        self._detector = as_detector(detector)
        self.spec, card = getattr(self._detector, "spec", None), self._detector.card
        if card.fields[:3] != ("x", "y", "z"):
            raise InputError(f"repair needs a detector whose first fields are x, y, z; {card.name}'s are not")
        code = code_fingerprint("lidar/repair", "lidar/perturbations", "geometry")
        known = card.fingerprint and fingerprint(card.fingerprint, code)
        self.card = replace(card, name=f"{card.name} + repair", fingerprint=known, made_by_askance=True)

    def __call__(self, clouds: Sequence[Floats], /) -> list[Detections]:
        answers = self._detector(clouds)
        frames = [frame for frame, found in enumerate(answers) if (found.scores >= MIN_SCORE).any()]
        if not frames:
            return answers
        scans = [np.ascontiguousarray(clouds[frame], np.float32) for frame in frames]
        initial = [answers[frame][answers[frame].scores >= MIN_SCORE] for frame in frames]
        results = list(map(ZoomResults.of, scans, initial))

        def detect_at(steps: Sequence[Ints]) -> None:
            zoomed = self._detector(list(map(zoomed_cloud, scans, initial, steps)))
            for index, own in enumerate(results):
                own.add(scans[index], initial[index], steps[index], zoomed[index])

        for step in FIRST_STEPS:
            detect_at([np.full(len(own), step) for own in initial])
        for steps in zip(*(next_steps(own, Settings()) for own in results), strict=True):
            detect_at(steps)
        for frame, own, first in zip(frames, results, initial, strict=True):
            boxes, scores = fused(own, Settings())
            weak = answers[frame][answers[frame].scores < MIN_SCORE]
            answers[frame] = Detections.joined([replace(first, boxes=boxes, scores=scores), weak])
        return answers
