"""Chooses the objects and phantoms that the report pictures: the most harmful, over all attacks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from askance.arrays import Array, Floats, Ints
from askance.lidar.auditing.case_pictures import AttackedFrame, CasePicture
from askance.lidar.auditing.outcomes import AttackOutcomes, ModelOutcomes, Standing
from askance.lidar.auditing.results import CLEAN
from askance.lidar.boxes import Detections
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import load_scene
from askance.lidar.harm.hazards import Outcome

#: A phantom makes the vehicle brake for nothing: less harm than a hazard, more than the other outcomes.
_PHANTOM = Outcome.TOO_FAR - 0.5
_SHOWN, _SHOWN_PER_KIND = 6, 2
_CANDIDATES_PER_KIND = 40

#: The kind of harm, an `Outcome` or `_PHANTOM`, and then how bad it is within that kind. More is worse.
Harm = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Case:
    model: str
    attack: str
    frame_id: str
    class_name: str
    harm: Harm
    range_m: float
    #: The object's factors for length, width and height. None if the attack left its size alone.
    scales: Floats | None
    #: Half the width of the ground that its pictures show.
    reach_m: float
    #: Clean, attacked (unless the case is a clean one), and then other models on the same scene.
    pictures: list[CasePicture]


@dataclass(frozen=True, eq=False)
class Candidate:
    harm: Harm
    attack: str
    frame: int
    class_name: str
    #: The object's clean label, or the phantom.
    box: Floats
    #: The object's row among all labels. None for a phantom.
    row: int | None = None


def _confident_phantoms(model: ModelOutcomes, attack: AttackOutcomes) -> tuple[Detections, Ints]:
    found, frames = attack.phantoms()
    shown = (found.scores >= model.rules.criteria.phantom_score) & np.isin(found.labels, model.rules.classes)
    return found[shown], frames[shown]


def _worst_phantoms(model: ModelOutcomes, attack: AttackOutcomes) -> list[Candidate]:
    found, frames = _confident_phantoms(model, attack)
    ranges_m, rows = np.hypot(*found.boxes[:, :2].T), np.arange(len(found))
    if attack.name != CLEAN:
        # One that stands within a metre of a clean phantom of the same frame is not the attack's doing.
        clean, clean_frames = _confident_phantoms(model, model.attacks[CLEAN])
        known = scipy.spatial.KDTree(np.column_stack([clean.boxes[:, :2], 2 * clean_frames]))
        rows = rows[known.query(np.column_stack([found.boxes[:, :2], 2 * frames]))[0] > 1]
    return [
        Candidate(
            (_PHANTOM, -ranges_m[row]),
            attack.name,
            int(frames[row]),
            str(found.labels[row]),
            found.boxes[row],
        )
        for row in rows[np.argsort(ranges_m[rows], kind="stable")[:_CANDIDATES_PER_KIND]]
    ]


def candidates(
    model: ModelOutcomes, attack: AttackOutcomes, outcomes: Array, clean: Array
) -> list[Candidate]:
    """The worst of each kind of harm under one attack, leaving out objects that fare as badly when clean.

    Nearer is worse. Among boxes that lie too far, so is an error that is a larger share of the range.
    """
    labels, ranges_m = model.labels, outcomes["range_m"]
    wanted = (outcomes["standing"] == Standing.JUDGED) & np.isin(labels.objects.labels, model.rules.classes)
    if attack.name != CLEAN:
        wanted &= outcomes["outcome"] > clean["outcome"]
    worst = _worst_phantoms(model, attack)
    for kind in list(Outcome)[1:]:
        badness = outcomes["error_m"] / ranges_m.clip(min=1) if kind == Outcome.TOO_FAR else -ranges_m
        rows = np.flatnonzero(wanted & (outcomes["outcome"] == kind))
        for row in rows[np.argsort(-badness[rows], kind="stable")[:_CANDIDATES_PER_KIND]].tolist():
            frame, name, box = (
                int(labels.frames[row]),
                str(labels.objects.labels[row]),
                labels.objects.boxes[row],
            )
            worst.append(Candidate((kind, float(badness[row])), attack.name, frame, name, box, row))
    return worst


def _case(
    model: ModelOutcomes, models: Sequence[ModelOutcomes], dataset: Dataset, chosen: Candidate
) -> Case | None:
    labels, frame_id = model.labels, model.labels.frame_ids[chosen.frame]
    scene = load_scene(dataset, frame_id, labels.frame(frame_id))
    own = [
        AttackedFrame.of(model, name, scene, chosen.frame) for name in dict.fromkeys((CLEAN, chosen.attack))
    ]
    shown = [frame for frame in own if frame]
    if len(shown) < len(own):
        return None
    attacked = shown[-1]
    for other in (other for other in models if other is not model and other.labels is labels):
        seen = AttackedFrame.of(other, chosen.attack, scene, chosen.frame)
        shown += (
            [seen] if seen and seen.same_scene(attacked) and chosen.class_name in other.rules.classes else []
        )
    index = None if chosen.row is None else chosen.row - int(labels.starts[chosen.frame])
    scales = np.ones(3) if index is None else np.nan_to_num(attacked.outcomes["scales"][index], nan=1.0)
    reach_m = float(max(chosen.box[3:5].max() * max(scales.max(), 1), 2))
    return Case(
        model=model.name,
        attack=chosen.attack,
        frame_id=frame_id,
        class_name=chosen.class_name,
        harm=chosen.harm,
        range_m=float(np.hypot(*(chosen.box[:2] - scene.origin[:2]))),
        scales=None if (scales == 1).all() else scales,
        reach_m=reach_m,
        pictures=[
            frame.of_phantom(chosen.box, reach_m) if index is None else frame.of_object(index, reach_m)
            for frame in shown
        ],
    )


def worst_cases(
    model: ModelOutcomes, models: Sequence[ModelOutcomes], dataset: Dataset, ranked: list[Candidate]
) -> list[Case]:
    """The most harmful of the `ranked` candidates: a few of each kind, and no physical object twice."""
    cases, seen, shown = list[Case](), set[object](), Counter[float]()
    ranked = sorted(ranked, key=lambda each: each.harm, reverse=True)
    # Each attack's worst comes first, so that one which empties the road does not take every place.
    firsts = {(each.harm[0], each.attack.partition(":")[0]): each for each in reversed(ranked)}
    leading = set(firsts.values())
    for candidate in sorted(ranked, key=lambda each: (each.harm[0], each in leading), reverse=True):
        kind = candidate.harm[0]
        # A physical object has the same size in every frame, so its size identifies it.
        marks = {(kind, candidate.frame), candidate.box[3:6].tobytes()}
        wanted = len(cases) < _SHOWN and shown[kind] < _SHOWN_PER_KIND and not marks & seen
        if wanted and (case := _case(model, models, dataset, candidate)):
            cases.append(case)
            seen |= marks
            shown[kind] += 1
    return sorted(cases, key=lambda case: case.harm, reverse=True)
