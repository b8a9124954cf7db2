"""Per-object outcomes and detections kept on disk, so that an audit's memory does not grow with them."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from askance.arrays import Array, Ints
from askance.lidar.attacks import Plan, Rules
from askance.lidar.boxes import Detections, Objects
from askance.lidar.matching import match
from askance.lidar.perturbations.scaling import scaled_objects

OUTCOME = np.dtype(
    [
        ("scales", "f8", 3),
        ("margins", "f4", 2),
        ("box", "f4", 7),
        ("score", "f4"),
        ("iou", "f4"),
        ("found", "?"),
    ]
)
_DETECTION = np.dtype([("box", "f8", 7), ("velocity", "f8", 2), ("score", "f8"), ("label", "i4")])


@dataclass(frozen=True, eq=False)
class Trial:
    """One frame under one attack."""

    #: An `OUTCOME` for each of the frame's objects.
    outcomes: Array
    found: Detections
    queries: int

    @classmethod
    def judged(
        cls, objects: Objects, plan: Plan, found: Detections, rules: Rules, queries: int = 0
    ) -> "Trial":
        """Judge what a detector `found` against the scaled labels."""
        matches = match(scaled_objects(objects, plan.scales, rules.scaling), found, rules.min_score)
        outcomes = np.empty(len(objects), OUTCOME)
        outcomes["scales"], outcomes["margins"] = (
            plan.scales,
            np.nan if plan.margins is None else plan.margins,
        )
        outcomes["box"], outcomes["score"] = matches.boxes, matches.scores
        outcomes["iou"], outcomes["found"] = matches.ious, matches.found
        return cls(outcomes, found, queries)


class OutcomeStore:
    """The trials of one model under one attack. Add every frame in order, close, then read."""

    def __init__(self, stem: Path) -> None:
        self._outcomes_path, self._found_path = stem.with_suffix(".outcomes"), stem.with_suffix(".found")
        self._files: list[BinaryIO] = [self._outcomes_path.open("wb"), self._found_path.open("wb")]
        self._labels: dict[str, int] = {}
        self._starts = [0]
        self._moving = False
        self.queries = 0

    def add(self, trial: Trial) -> None:
        found, rows = trial.found, np.zeros(len(trial.found), _DETECTION)
        rows["box"], rows["score"] = found.boxes, found.scores
        rows["label"] = [self._labels.setdefault(label, len(self._labels)) for label in found.labels.tolist()]
        if found.velocities is not None:
            rows["velocity"], self._moving = found.velocities, True
        for file, records in zip(self._files, (trial.outcomes, rows), strict=True):
            file.write(records.tobytes())
        self._starts.append(self._starts[-1] + len(rows))
        self.queries += trial.queries

    def close(self) -> None:
        for file in self._files:
            file.close()

    def outcomes(self) -> Array:
        """An `OUTCOME` for every object of the census."""
        return np.fromfile(self._outcomes_path, OUTCOME)

    def _detections(self, rows: Array) -> Detections:
        labels = np.array(list(self._labels), str)[rows["label"]]
        return Detections(rows["box"], rows["score"], labels, rows["velocity"] if self._moving else None)

    def detections(self) -> tuple[Detections, Ints]:
        """Those of all frames, and the row at which each frame's start."""
        return self._detections(np.fromfile(self._found_path, _DETECTION)), np.array(self._starts)

    def frame_detections(self, frame: int) -> Detections:
        start, end = self._starts[frame : frame + 2]
        offset = start * _DETECTION.itemsize
        return self._detections(np.fromfile(self._found_path, _DETECTION, end - start, offset=offset))
