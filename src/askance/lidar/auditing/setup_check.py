"""The check before an audit. If a detector finds almost nothing, it looks for common mix-ups."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from askance.errors import InputError
from askance.geometry.boxes3d import best_matches
from askance.geometry.containment import box_owners
from askance.lidar.auditing.frame_scoring import beyond_range
from askance.lidar.boxes import Detections, Objects
from askance.lidar.classes import find_class, iou_threshold
from askance.lidar.datasets import Dataset, mixups
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.detectors.input_diagnosis import InputFix, InputTrial, advice, merit
from askance.lidar.detectors.runner import DetectorRunner
from askance.lidar.scene import Scene
from askance.text import counted

# Shares of the objects: above the first all is well, and up to the second an audit is pointless.
_PLENTY, _ALMOST_NOTHING = 0.2, 0.05
# With fewer objects than this, finding none may be bad luck, unless some fix then finds most of them.
_ENOUGH_OBJECTS = 10
# Looser than an audit's, which a sound detector from another vehicle seldom reaches. No mix-up reaches it.
_IOU = 0.5
_NEAR_M, _MIN_POINTS = 60, 5
_LOW_SCORES = mixups.Mixup("scores: they are below --min-score", mixups.NONE.undo)
_OUTPUT_MIXUPS = (
    mixups.DEGREES,
    *mixups.BOX_ORIGINS,
    mixups.WIDTH_FIRST,
    mixups.HEIGHT_FIRST,
    mixups.HALF_SIDES,
    mixups.CAMERA_FRAME,
    *mixups.AXES,
    mixups.NEGATED_YAW,
    mixups.CAMERA_YAW,
    _LOW_SCORES,
)


@dataclass(frozen=True)
class _Attempt:
    fix: InputFix
    output_mixups: Sequence[mixups.Mixup]
    #: How many objects were hit, by their class and the class that the detector gave them.
    hits: Counter[tuple[str, str]]

    @property
    def causes(self) -> list[str]:
        return [*self.fix.causes, *(mixup.cause for mixup in self.output_mixups)]

    def class_map(self, labelled: Sequence[str]) -> dict[str, str]:
        """For each of the detector's classes that no label has, the labels' class that it hits most."""
        pairs: dict[str, str] = {}
        for (label, answer), count in self.hits.most_common():
            taken = answer in labelled or answer in pairs.values() or self.hits[label, label]
            if count >= 2 and not taken:
                pairs.setdefault(label, answer)
        return pairs


def _plain_objects(scene: Scene) -> Objects:
    """Those that a working detector can be expected to find."""
    objects = scene.objects
    points = np.bincount(box_owners(scene.points, objects.boxes) + 1, minlength=len(objects) + 1)[1:]
    return objects[
        (points >= _MIN_POINTS) & (np.hypot(*(objects.boxes[:, :2] - scene.origin[:2]).T) <= _NEAR_M)
    ]


def _hits(
    targets: Iterable[Objects], answers: Iterable[Detections], undo: Sequence[mixups.Mixup], min_score: float
) -> Counter[tuple[str, str]]:
    hits: Counter[tuple[str, str]] = Counter()
    for objects, found in zip(targets, answers, strict=False):
        found = found if _LOW_SCORES in undo else found[found.scores >= min_score]
        boxes = mixups.undone(found.boxes, undo)
        best, ious = best_matches(
            objects.boxes, np.zeros(len(objects)), boxes, np.zeros(len(boxes)), _IOU, in_3d=True
        )
        hit = ious >= _IOU
        hits.update(zip(objects.labels[hit].tolist(), found.labels[best[hit]].tolist(), strict=True))
    return hits


def _attempts(
    fix: InputFix, targets: Sequence[Objects], answers: Sequence[Detections], min_score: float, most: int
) -> Iterator[_Attempt]:
    for size in range(most + 1):
        for undo in combinations(_OUTPUT_MIXUPS, size):
            yield _Attempt(fix, undo, _hits(targets, answers, undo, min_score))


def _class_to_find(
    dataset: Dataset, labels: LabelTable, runner: DetectorRunner, asked: Sequence[str] | None
) -> str:
    """Cars if they are scored, since they are the easiest to find. Otherwise the commonest class.

    If the detector knows cars and no label has that name, a class of unknown meaning may be the cars.
    """
    names, card = labels.class_names, runner.detector.card
    with suppress(InputError):
        scored = labels.classes_for(card.name, card.classes, asked, dataset.usual_classes)
        if car := find_class("car", scored):
            return car
        # Vans and trucks, which share the cars' IoU, are known not to be cars.
        unknown = [] if asked or not find_class("car", card.classes or ()) else names
        names = (*scored, *(name for name in unknown if iou_threshold(name) != iou_threshold("car")))
    return max(names, key=lambda name: int((labels.objects.labels == name).sum()))


def _convincing_hits(total: int) -> float:
    """How many objects a fix must find to count as the explanation."""
    return max(2, min(total / 5, _ENOUGH_OBJECTS) if total >= _ENOUGH_OBJECTS else total / 2)


def _class_name_advice(
    attempt: _Attempt, name: str, answered: Sequence[str] | None, labelled: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """The cause, if class names are one, and the class map that mends it."""
    class_map, [((label, answer), _)] = attempt.class_map(labelled), attempt.hits.most_common(1)
    # No map helps where the labels have both names, as when the detector's classes are in another order.
    pairs = class_map or ({label: answer} if label == name != answer else {})
    if not (pairs and (attempt.causes or name in pairs)):
        return [], {}
    theirs, ours = ", ".join(answered or pairs.values()), ", ".join(labelled)
    return [f"class names: it answers with {theirs}, and the dataset has {ours}"], class_map


def check_setup(
    dataset: Dataset,
    labels: LabelTable,
    runner: DetectorRunner,
    asked: Sequence[str] | None,
    min_score: float,
) -> None:
    """Raise an InputError with the likely causes, and the options that mend them, if little is found."""
    if not labels.class_names:
        return
    card, name = runner.detector.card, _class_to_find(dataset, labels, runner, asked)
    frames = np.unique(labels.frames[labels.objects.labels == name])
    trial = InputTrial(dataset, [labels.frame_ids[frame] for frame in frames], runner)
    targets = list(map(_plain_objects, trial.scenes))
    boxes = np.concatenate([objects.boxes[objects.labels == name] for objects in targets])
    total, answers = len(boxes), []
    for answer in trial.answers(trial.needed):
        answers.append(answer)
        as_is = _Attempt(trial.needed, (), _hits(targets, answers, (), min_score))
        if as_is.hits[name, name] > _PLENTY * total and not trial.needed.causes:
            return

    found, convincing = as_is.hits[name, name], _convincing_hits(total)
    almost_nothing = found <= _ALMOST_NOTHING * total
    attempts = list(_attempts(trial.needed, targets, answers, min_score, most=2))
    for fixes in trial.fixes_by_turn():
        for fix in fixes:
            attempts += _attempts(fix, targets, list(trial.answers(fix)), min_score, most=1)
        best = max(attempts, key=lambda attempt: merit(attempt.hits.total(), attempt.causes))
        if best.hits.total() >= convincing or not almost_nothing:
            break
    # Stopping an audit takes strong evidence. Where it stops anyway, the best fix is the best advice.
    if best.hits.total() < max(convincing, 0 if trial.needed.causes else 2 * as_is.hits.total()):
        best = as_is

    causes = best.causes
    class_map: dict[str, str] = {}
    if (causes or almost_nothing) and best.hits.total() >= convincing:
        more, class_map = _class_name_advice(best, name, card.classes, labels.class_names)
        causes += more
    beyond = int(beyond_range(boxes, card.bounds_m).sum())
    problem = f"{card.name} found {found} of {total} {name} objects in {counted(len(targets), 'frame')}"
    problem += f"; {beyond} of them are beyond its range." if beyond else "."
    if causes:
        problem = f"{card.name} does not suit these scans as they are." if trial.needed.causes else problem
        raise InputError(
            f"{problem} {advice(causes, best.hits.total(), best.fix.options(dataset, class_map))}"
        )
    knows_it = card.classes is None or find_class(name, card.classes)
    if knows_it and almost_nothing and total - beyond >= _ENOUGH_OBJECTS:
        raise InputError(
            f"{problem} The usual mistakes in axes, tilt, height, box origin, intensity and class names "
            "were tried, and none of them is the cause. Check its weights and point fields. To audit it as "
            "it is, pass --no-check"
        )
