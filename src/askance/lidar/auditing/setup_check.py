"""The check before an audit. If a detector finds almost nothing, it looks for a common mix-up."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.lidar.attacks import Rules
from askance.lidar.boxes import Detections
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.detectors.input_diagnosis import INPUT_FIXES, InputFix, sample_frames, turned_about_z
from askance.lidar.detectors.runner import DetectorRunner
from askance.lidar.matching import match

_ALMOST_NOTHING = 0.05
# With fewer objects than this, finding none may be bad luck, unless some fix then finds most of them.
_ENOUGH_OBJECTS = 10


_BoxFix = Callable[[Floats], Floats]
_HALF_HEIGHT = np.array([0, 0, 0.5, 0, 0, 0, 0])
_YAW = np.array([0, 0, 0, 0, 0, 0, 1])
_BOX_FIXES: dict[str, _BoxFix] = {
    "box origin: its boxes are half their height too low, as if z were the bottom face's": (
        lambda boxes: boxes + boxes[:, 5:6] * _HALF_HEIGHT
    ),
    "box origin: its boxes are half their height too high, as if the labels' z were the bottom face's": (
        lambda boxes: boxes - boxes[:, 5:6] * _HALF_HEIGHT
    ),
    "swapped length and width (or yaw off by 90°)": lambda boxes: boxes[:, [0, 1, 2, 4, 3, 5, 6]],
    "swapped length and height, as in KITTI's files": lambda boxes: boxes[:, [0, 1, 2, 5, 4, 3, 6]],
    "axes: its yaw runs clockwise": lambda boxes: boxes * (1 - 2 * _YAW),
    "axes: its yaw is in degrees": lambda boxes: boxes * (1 + (math.pi / 180 - 1) * _YAW),
    "axes: its boxes have y to the right": lambda boxes: boxes * [1, -1, 1, 1, 1, 1, -1],
    "axes: its boxes are turned 90° to the left": lambda boxes: (
        turned_about_z(boxes, -math.pi / 2) - _YAW * math.pi / 2
    ),
    "axes: its boxes are turned 90° to the right": lambda boxes: (
        turned_about_z(boxes, math.pi / 2) + _YAW * math.pi / 2
    ),
}
_Fix = Callable[[Detections], Detections]


def _output_fixes(
    answers: Sequence[Detections], class_name: str, runner: DetectorRunner, rules: Rules
) -> dict[str, _Fix]:
    def on_boxes(fix: _BoxFix) -> _Fix:
        return lambda found: replace(found, boxes=fix(found.boxes))

    theirs = ", ".join(sorted({label for found in answers for label in found.labels.tolist()}))
    names = f"class names: it answers with {theirs}, and the dataset has {', '.join(runner.class_names)}"
    return {
        **{cause: on_boxes(fix) for cause, fix in _BOX_FIXES.items()},
        names: lambda found: replace(found, labels=np.full(len(found), class_name)),
        f"scores: they are below {rules.min_score:g}; see --min-score": (
            lambda found: replace(found, scores=np.full(len(found), np.inf))
        ),
    }


def check_setup(dataset: Dataset, labels: LabelTable, runner: DetectorRunner, rules: Rules) -> None:
    """Raise an InputError that names the likely cause if almost none of the commonest class is found."""
    class_name = max(rules.classes, key=lambda name: int((labels.objects.labels == name).sum()))
    frames = np.unique(labels.frames[labels.objects.labels == class_name])
    scenes = [
        dataset.scene(frame_id) for frame_id in sample_frames([labels.frame_ids[frame] for frame in frames])
    ]
    targets = [scene.objects[scene.objects.labels == class_name] for scene in scenes]
    total = sum(map(len, targets))

    def count(answers: Sequence[Detections], fixes: Sequence[_Fix] = ()) -> int:
        for fix in fixes:
            answers = list(map(fix, answers))
        return sum(
            int(match(*pair, rules.min_score).found.sum()) for pair in zip(targets, answers, strict=False)
        )

    answers: list[Detections] = []
    for scene in scenes:
        with runner.session([scene]) as session:
            answers += session.detect([scene])
        if (found := count(answers)) > _ALMOST_NOTHING * total:
            return
    tried = []
    for input_fix in (InputFix(""), *INPUT_FIXES):
        answers = [input_fix.detect(runner, scene) for scene in scenes]
        fixes = _output_fixes(answers, class_name, runner, rules)
        for size in (0, 1, 2):
            for causes in itertools.combinations(fixes, size):
                named = [cause for cause in (input_fix.cause, *causes) if cause]
                tried.append((count(answers, [fixes[cause] for cause in causes]), named))
    # Prefer the simpler explanation: each extra cause must find clearly more objects.
    best, causes_found = max(tried, key=lambda attempt: attempt[0] * 0.7 ** len(attempt[1]))
    problem = (
        f"{runner.detector.card.name} found {found} of {total} {class_name} objects in {len(scenes)} frames."
    )
    if best >= max(2, total / (5 if total >= _ENOUGH_OBJECTS else 2)):
        raise InputError(
            f"{problem} Likely cause: {'; and '.join(causes_found)}. With that put right, it found {best}. "
            "To audit it as it is, pass --no-check"
        )
    if total >= _ENOUGH_OBJECTS:
        raise InputError(
            f"{problem} The usual mistakes in axes, box origin and intensity were tried, and none of them is "
            "the cause. Check its weights and point fields. To audit it as it is, pass --no-check"
        )
