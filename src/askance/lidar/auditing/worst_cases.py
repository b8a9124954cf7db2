"""Chooses the objects that the report pictures: found well when clean, and then lost under an attack."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from askance.arrays import Array, Floats
from askance.lidar.auditing.outcomes import AttackOutcomes, ModelOutcomes
from askance.lidar.auditing.results import CLEAN
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import load_scene
from askance.lidar.perturbations.scaling import scale_scene
from askance.lidar.perturbations.scaling.boxes import abs_sigmas
from askance.lidar.scene import Scene

_SHOWN_PER_KIND = 2
_CANDIDATES_PER_ATTACK = 40
_ENOUGH_POINTS = 200
_MAX_POINTS = 3000


@dataclass(frozen=True, eq=False)
class CasePicture:
    """The surroundings of one object, with one model's boxes."""

    model: str
    attacked: bool
    #: (P, 3)
    points: Floats
    label_boxes: Floats
    predicted_boxes: Floats
    #: The object's own label.
    box: Floats
    iou: float
    found: bool
    covered: bool


@dataclass(frozen=True, eq=False)
class Case:
    model: str
    attack: str
    frame_id: str
    class_name: str
    range_m: float
    #: The object's factors for length, width and height. None if the attack left its size alone.
    scales: Floats | None
    #: Half the width of the ground that its pictures show.
    reach_m: float
    #: Clean, attacked, and then other models on the same attacked scene.
    pictures: list[CasePicture]


@dataclass(frozen=True, order=True)
class Candidate:
    severity: float
    attack: str
    #: The object's row among all labels.
    row: int
    #: Whether the attack did more than scale, and whether the object vanished. Each kind is ranked apart.
    kind: tuple[bool, bool]


def candidates(
    model: ModelOutcomes, attack: AttackOutcomes, outcomes: Array, clean: Array
) -> list[Candidate]:
    """An attack's worst losses: those that cost the most IoU, for a size attack per unit of |σ|."""
    lost, severity = clean["found"] & ~outcomes["found"], clean["iou"] - outcomes["iou"]
    if attack.only_scaled:
        sigmas = abs_sigmas(outcomes["scales"])
        lost, severity = lost & (sigmas > 0), severity / (sigmas + 0.03)
    scored = np.array([model.labels.objects.labels == name for name in model.rules.classes])
    # An object with few points makes a poor picture, and an earlier class always comes before a later one.
    severity = severity * np.minimum(model.object_points / _ENOUGH_POINTS, 1) - 100 * scored.argmax(axis=0)
    worst = []
    for vanished in (False, True):
        rows = np.flatnonzero(lost & scored.any(axis=0) & (np.isnan(outcomes["score"]) == vanished))
        rows = rows[np.argsort(-severity[rows], kind="stable")[:_CANDIDATES_PER_ATTACK]]
        kind = not attack.only_scaled, vanished
        worst += [Candidate(float(severity[row]), attack.name, int(row), kind) for row in rows]
    return worst


@dataclass(frozen=True, eq=False)
class _AttackedFrame:
    """One frame as one model was shown it under one attack."""

    model: ModelOutcomes
    attack: str
    points: Floats
    outcomes: Array

    @classmethod
    def of(cls, model: ModelOutcomes, attack: str, scene: Scene) -> "_AttackedFrame | None":
        outcomes = model.attacks[attack].outcomes()[model.labels.rows(scene.frame_id)].copy()
        points: Floats | None
        if model.attacks[attack].only_scaled:
            points = scale_scene(scene, outcomes["scales"], model.rules.scaling).points
        else:
            points = model.attacked_points(attack, scene)
        return None if points is None else cls(model, attack, points, outcomes)

    def same_scene(self, other: "_AttackedFrame") -> bool:
        same_labels = np.array_equal(self.outcomes["true_box"], other.outcomes["true_box"])
        return same_labels and np.array_equal(self.points, other.points)

    def picture(self, frame: int, index: int, reach_m: float) -> CasePicture:
        """The picture of the frame's object number `index`."""
        model, outcome = self.model, self.outcomes[index]
        box, classes = outcome["true_box"], model.labels.frame(model.labels.frame_ids[frame]).labels
        found = model.attacks[self.attack].frame_detections(frame)
        found = found[(found.labels == classes[index]) & (found.scores >= model.rules.min_score)]

        def near(rows: Floats, slack_m: float) -> Floats:
            return rows.compress(np.abs(rows[:, :2] - box[:2]).max(axis=1) < reach_m + slack_m, axis=0)

        points = near(self.points, 0)[:, :3]
        return CasePicture(
            model=model.name,
            attacked=self.attack != CLEAN,
            points=points[:: len(points) // _MAX_POINTS + 1].copy(),
            label_boxes=near(self.outcomes["true_box"][classes == classes[index]], reach_m),
            predicted_boxes=near(found.boxes, reach_m),
            box=box,
            iou=float(outcome["iou"]),
            found=bool(outcome["found"]),
            covered=not np.isnan(outcome["score"]),
        )


def _case(
    model: ModelOutcomes, models: Sequence[ModelOutcomes], dataset: Dataset, chosen: Candidate
) -> Case | None:
    labels, attack, frame = model.labels, chosen.attack, int(model.labels.frames[chosen.row])
    frame_id, index = labels.frame_ids[frame], chosen.row - int(labels.starts[frame])
    scene = load_scene(dataset, frame_id, labels.frame(frame_id))
    clean, attacked = (_AttackedFrame.of(model, name, scene) for name in (CLEAN, attack))
    if clean is None or attacked is None:
        return None
    others = (_AttackedFrame.of(m, attack, scene) for m in models if m is not model and m.labels is labels)
    shown = [clean, attacked, *(other for other in others if other and other.same_scene(attacked))]
    box, scales = scene.objects.boxes[index], np.nan_to_num(attacked.outcomes["scales"][index], nan=1.0)
    reach_m = float(max(box[3:5].max() * max(scales.max(), 1), 1.5))
    return Case(
        model=model.name,
        attack=attack,
        frame_id=frame_id,
        class_name=str(scene.objects.labels[index]),
        range_m=float(np.hypot(*box[:2])),
        scales=None if (scales == 1).all() else scales,
        reach_m=reach_m,
        pictures=[each.picture(frame, index, reach_m) for each in shown],
    )


def worst_cases(
    model: ModelOutcomes, models: Sequence[ModelOutcomes], dataset: Dataset, ranked: list[Candidate]
) -> list[Case]:
    """The worst few of each kind of `ranked` candidates, no two from one frame or of one physical object."""
    labels, cases, seen, shown = model.labels, [], set[object](), Counter[object]()
    for candidate in sorted(sorted(ranked, reverse=True), key=lambda each: each.kind):
        # A physical object has the same size in every frame, so its size identifies it.
        frame, size = int(labels.frames[candidate.row]), labels.objects.boxes[candidate.row, 3:6].tobytes()
        marks = {(candidate.kind[0], frame), (candidate.kind[0], size)}
        wanted = shown[candidate.kind] < _SHOWN_PER_KIND and not marks & seen
        if wanted and (case := _case(model, models, dataset, candidate)):
            cases.append(case)
            seen |= marks
            shown[candidate.kind] += 1
    return cases
