"""Scores a run's network, beside the one that it started from, and says whether it got worse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from askance.arrays import Array, Ints, Mask
from askance.execution.progress import progress_bar
from askance.execution.seeds import rng_for
from askance.lidar.classes import find_class
from askance.lidar.detectors.inputs import cloud_for
from askance.lidar.detectors.network import NetworkDetector
from askance.lidar.harm.criteria import Criteria
from askance.lidar.harm.phantoms import on_nothing
from askance.lidar.matching import match
from askance.lidar.scene import Scene
from askance.lidar.training.held_out import ScoredFrames
from askance.metrics.intervals import binomial_interval

# Smaller changes than these are the noise of any training run.
_RECALL_POINTS, _PHANTOMS_PER_FRAME = 2.0, 0.5
# No gain on attacked frames makes up for losing this share of the clean recall.
_MOST_CLEAN_COST = 0.2

Perturbing = Callable[[Scene, np.random.Generator], Scene]


@dataclass(frozen=True)
class Score:
    """One class on one kind of frame. The figures `_before` are None in a run from scratch."""

    class_name: str
    #: Whether the frames were scaled and attacked as in training.
    attacked: bool
    objects: int
    recall_before: float | None
    recall: float
    phantoms_per_frame_before: float | None
    phantoms_per_frame: float


@dataclass(frozen=True)
class Validation:
    frames: int
    #: False if only training frames could be scored, or none.
    held_out: bool
    scores: list[Score]
    #: Each way in which the network is worse than the one that the run started from.
    losses: list[str]
    notes: list[str]

    @property
    def verdict(self) -> Literal["worse", "not worse", "new", "unknown"]:
        """It is "new" after a run from scratch, and "unknown" without held-out objects."""
        if self.losses:
            return "worse"
        if not (self.held_out and self.scores):
            return "unknown"
        return "new" if self.scores[0].recall_before is None else "not worse"


def _outcomes(detector: NetworkDetector, scene: Scene, classes: Sequence[str]) -> list[tuple[Mask, Ints]]:
    """For each class, whether each of its objects is found, and the frame's count of phantoms."""
    [boxes] = detector([cloud_for(scene, detector.card)])
    names = np.array([find_class(label, classes) or "" for label in scene.objects.labels.tolist()], str)
    found = match(replace(scene.objects, labels=names), boxes).found
    sure = boxes[boxes.scores >= Criteria().phantom_score]
    phantoms = sure.labels[on_nothing(sure.boxes, scene.objects.boxes, scene)]
    return [(found[names == name], np.array([np.sum(phantoms == name)])) for name in classes]


def _significant_rise(before: Array, after: Array) -> float:
    """The rise in the mean, or 0 if a sign test on the pairs cannot tell it from chance."""
    rises, falls = int((after > before).sum()), int((after < before).sum())
    return float(after.mean() - before.mean()) if binomial_interval(rises, rises + falls)[0] > 50 else 0.0


def _losses(name: str, found: Mask, phantoms: Ints) -> list[str]:
    """The arrays' axes are: clean and perhaps attacked; before and after; objects or frames."""
    recalls, counts, losses = 100 * found.mean(axis=2), phantoms.mean(axis=2), []
    for attacked, kind in enumerate(("clean", "attacked")[: len(found)]):
        (before, after), fall = recalls[attacked], 100 * _significant_rise(*~found[attacked])
        traded = fall <= min(recalls[-1, 1] - recalls[-1, 0], _MOST_CLEAN_COST * before)
        if fall > _RECALL_POINTS and not traded:
            losses.append(f"{name} recall on {kind} frames fell from {before:.1f}% to {after:.1f}%")
        if _significant_rise(*phantoms[attacked]) > _PHANTOMS_PER_FRAME:
            before, after = counts[attacked]
            losses.append(f"{name} phantoms rose from {before:.1f} to {after:.1f} in each {kind} frame")
    return losses


def validate(
    frames: ScoredFrames, detectors: Sequence[NetworkDetector], attack: Perturbing | None, progress: bool
) -> Validation:
    """`detectors` are the network before training, if it had weights, and after. Both get the same scans."""
    dataset, classes, rows = frames.dataset, detectors[-1].card.classes or (), []
    with progress_bar("Scoring", len(dataset), progress) as advance:
        for clean in map(dataset.scene, dataset.frame_ids):
            scenes = [clean, attack(clean, rng_for(0, "held out", clean.frame_id))] if attack else [clean]
            rows.append([[_outcomes(each, scene, classes) for each in detectors] for scene in scenes])
            advance(1)
    scores, losses, compared = [], [], len(detectors) > 1
    for index, name in enumerate(classes):
        found, phantoms = (
            np.concatenate([[[each[index][part] for each in scene] for scene in row] for row in rows], axis=2)
            for part in range(2)
        )
        if objects := found.shape[2]:
            losses += _losses(name, found, phantoms) if compared else []
            figures = zip((100 * found.mean(axis=2)).tolist(), phantoms.mean(axis=2).tolist(), strict=True)
            for attacked, (recalls, counts) in enumerate(figures):
                recall, count = (recalls[0], counts[0]) if compared else (None, None)
                scores.append(Score(name, bool(attacked), objects, recall, recalls[-1], count, counts[-1]))
    notes = frames.notes + [f"The scored frames hold no {' or '.join(classes)}."] * (not scores)
    return Validation(len(dataset), frames.held_out, scores, losses, notes)
