"""For data without labels: a detector's own confident boxes stand in for them."""

from askance.errors import InputError
from askance.execution.options import RunOptions
from askance.lidar.boxes import Objects
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.detecting import detections
from askance.lidar.detectors.input_diagnosis import InputFix, InputTrial, advice, merit
from askance.lidar.detectors.runner import DetectorRunner
from askance.text import counted

CONFIDENT_SCORE = 0.5
# A fix is named as the cause only from this many boxes, since a wrong one can give one or two by luck.
_MIN_BOXES = 3


def _check_input(dataset: Dataset, runner: DetectorRunner) -> None:
    """Refuse scans on which the detector is far surer once they are changed. Its boxes would be phantoms."""
    trial = InputTrial(dataset, dataset.frame_ids, runner)

    def confident(fix: InputFix) -> int:
        return sum(int((found.scores >= CONFIDENT_SCORE).sum()) for found in trial.answers(fix))

    best, counts = trial.needed, {trial.needed: confident(trial.needed)}
    as_is = counts[best]
    # Some boxes, on a road that lies as it may expect, are all that can be known without labels.
    for fixes in () if as_is and trial.road_is_usual else trial.fixes_by_turn():
        counts |= {fix: confident(fix) for fix in fixes}
        candidate = max(counts, key=lambda fix: merit(counts[fix], fix.causes))
        if counts[candidate] >= max(_MIN_BOXES, 2 * as_is + 2):
            best = candidate
        if best != trial.needed or as_is >= _MIN_BOXES:
            break
    if best.causes:
        name, frames = runner.detector.card.name, counted(len(trial.scenes), "frame")
        problem = (
            "does not suit these scans as they are" if trial.needed.causes else f"found {as_is} in {frames}"
        )
        raise InputError(
            f"the data has no labels, so boxes with a score of {CONFIDENT_SCORE} or more stand in for them, "
            f"and {name} {problem}. {advice(best.causes, counts[best], best.options(dataset, {}))}"
        )


def pseudo_labels(
    dataset: Dataset, runner: DetectorRunner, min_score: float, run: RunOptions, *, check: bool = True
) -> LabelTable:
    """The detector's confident boxes in every frame, as labels."""
    if check:
        _check_input(dataset, runner)
    frames = {}
    for frame_id, found in detections(dataset, runner, run):
        confident = found[found.scores >= max(CONFIDENT_SCORE, min_score)]
        frames[frame_id] = Objects(confident.boxes, confident.labels)
    if not any(frames.values()):
        raise InputError(
            f"the data has no labels, and {runner.detector.card.name} has no box with a score of "
            f"{CONFIDENT_SCORE} or more to stand in for them"
        )
    return LabelTable.of(frames)
