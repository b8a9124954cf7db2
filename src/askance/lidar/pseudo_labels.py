"""For data without labels: a detector's own confident boxes stand in for them."""

from askance.errors import InputError
from askance.execution.options import RunOptions
from askance.lidar.boxes import Objects
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.detecting import detections
from askance.lidar.detectors.input_diagnosis import INPUT_FIXES, sample_frames
from askance.lidar.detectors.runner import DetectorRunner

CONFIDENT_SCORE = 0.5
# A fix is named as the cause only from this many boxes, since a wrong one can give one or two by luck.
_MIN_BOXES = 3


def _likely_cause(dataset: Dataset, runner: DetectorRunner) -> str:
    scenes = [dataset.scene(frame_id) for frame_id in sample_frames(dataset.frame_ids)]
    confident = {
        fix.cause: sum(int((fix.detect(runner, scene).scores >= CONFIDENT_SCORE).sum()) for scene in scenes)
        for fix in INPUT_FIXES
    }
    cause = max(confident, key=confident.__getitem__)
    return f". Likely cause: {cause}" if confident[cause] >= _MIN_BOXES else ""


def pseudo_labels(dataset: Dataset, runner: DetectorRunner, min_score: float, run: RunOptions) -> LabelTable:
    """The detector's confident boxes in every frame, as labels."""
    frames = {}
    for frame_id, found in detections(dataset, runner, run):
        confident = found[found.scores >= max(CONFIDENT_SCORE, min_score)]
        frames[frame_id] = Objects(confident.boxes, confident.labels)
    if not any(frames.values()):
        raise InputError(
            f"the data has no labels, and {runner.detector.card.name} has no box with a score of "
            f"{CONFIDENT_SCORE} or more to stand in for them{_likely_cause(dataset, runner)}"
        )
    return LabelTable.of(frames)
