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
from askance.lidar.repair.fusion import OPENING_STEPS, Settings, closing_steps, fused
from askance.lidar.repair.views import Views, zoomed_cloud


class RepairedDetector:
    """Any detector, with its boxes resized to fit. It finds no new objects, and uses no labels."""

    repaired = True

    def __init__(self, detector: AnyDetector) -> None:
        self._detector = as_detector(detector)
        self.model, card = getattr(self._detector, "model", None), self._detector.card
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
        seeds = [answers[frame][answers[frame].scores >= MIN_SCORE] for frame in frames]
        views = list(map(Views.of, scans, seeds))

        def ask(steps: Sequence[Ints]) -> None:
            zoomed = self._detector(list(map(zoomed_cloud, scans, seeds, steps)))
            for index, own in enumerate(views):
                own.add(scans[index], seeds[index], steps[index], zoomed[index])

        for step in OPENING_STEPS:
            ask([np.full(len(own), step) for own in seeds])
        for steps in zip(*(closing_steps(own, Settings()) for own in views), strict=True):
            ask(steps)
        for frame, own, first in zip(frames, views, seeds, strict=True):
            boxes, scores = fused(own, Settings())
            faint = answers[frame][answers[frame].scores < MIN_SCORE]
            answers[frame] = Detections.joined([replace(first, boxes=boxes, scores=scores), faint])
        return answers
