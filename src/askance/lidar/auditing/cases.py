"""The worst cases: objects that were found well, and then lost to a small change of size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from askance.arrays import Array, Floats
from askance.lidar.auditing.evidence import Evidence
from askance.lidar.auditing.results import CLEAN
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import scene_with
from askance.lidar.perturbations.scaling import scale_scene
from askance.lidar.perturbations.scaling.boxes import abs_sigmas
from askance.lidar.scene import Scene

_SHOWN_PER_KIND = 2
_CANDIDATES_PER_ATTACK = 40
_ENOUGH_POINTS = 200
_MOST_POINTS = 3000


@dataclass(frozen=True, eq=False)
class CasePicture:
    """The surroundings of one object, as one model saw them."""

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
    scales: Floats
    #: Half the width of the ground that its panels show.
    reach_m: float
    #: Clean, attacked, and then other models on the same attacked scene.
    panels: list[CasePicture]


@dataclass(frozen=True, order=True)
class Candidate:
    severity: float
    attack: str
    row: int
    vanished: bool


def candidates(evidence: Evidence, attack: str, outcomes: Array, clean: Array) -> list[Candidate]:
    """An attack's losses that cost the most IoU for their |σ|, in the first class that has any."""
    sigmas, labels = abs_sigmas(outcomes["scales"]), evidence.census.objects.labels
    lost = clean["found"] & ~outcomes["found"] & (sigmas > 0)
    rank = np.array([labels == name for name in evidence.rules.classes]).argmax(axis=0)
    # An object of a few points makes no picture.
    severity = (
        (clean["iou"] - outcomes["iou"])
        / (sigmas + 0.03)
        * np.minimum(evidence.object_points / _ENOUGH_POINTS, 1)
    )
    severity, vanished = severity - 100 * rank, np.isnan(outcomes["score"])
    worst = []
    for kind in (False, True):
        rows = np.flatnonzero(lost & (vanished == kind))
        rows = rows[np.argsort(-severity[rows], kind="stable")[:_CANDIDATES_PER_ATTACK]]
        worst += [Candidate(float(severity[row]), attack, int(row), kind) for row in rows]
    return worst


def _panel(evidence: Evidence, attack: str, scene: Scene, row: int, reach_m: float) -> CasePicture:
    census, spool, rules = evidence.census, evidence.spools[attack], evidence.rules
    outcome, box = spool.outcomes()[row], scene.objects.boxes[row - census.rows(scene.frame_id).start]
    class_name = census.objects.labels[row]
    found = spool.frame_detections(census.frames[row])
    found = found[(found.labels == class_name) & (found.scores >= rules.min_score)]

    def near(rows: Floats, slack_m: float) -> Floats:
        return rows.compress(np.abs(rows[:, :2] - box[:2]).max(axis=1) < reach_m + slack_m, axis=0)

    points = near(scene.points, 0)[:, :3]
    return CasePicture(
        model=evidence.model.name,
        attacked=attack != CLEAN,
        points=points[:: len(points) // _MOST_POINTS + 1].copy(),
        label_boxes=near(scene.objects.boxes[scene.objects.labels == class_name], reach_m),
        predicted_boxes=near(found.boxes, reach_m),
        box=box,
        iou=float(outcome["iou"]),
        found=bool(outcome["found"]),
        covered=not np.isnan(outcome["score"]),
    )


def _case(evidence: Evidence, others: Sequence[Evidence], dataset: Dataset, chosen: Candidate) -> Case:
    census, attack, row = evidence.census, chosen.attack, chosen.row
    frame_id = census.frame_ids[census.frames[row]]
    rows = census.rows(frame_id)
    scales = evidence.spools[attack].outcomes()["scales"][rows]
    scene = scene_with(dataset, frame_id, census.objects[rows])
    attacked = scale_scene(scene, scales, evidence.rules.scaling)
    own_scales = scales[row - rows.start].copy()
    reach_m = float(max(census.objects.boxes[row, 3:5].max() * max(own_scales.max(), 1), 1.5))
    alike = [
        other
        for other in others
        if other.census is census and np.array_equal(other.spools[attack].outcomes()["scales"][rows], scales)
    ]
    panels = [_panel(evidence, CLEAN, scene, row, reach_m)]
    panels += [_panel(seer, attack, attacked, row, reach_m) for seer in (evidence, *alike)]
    return Case(
        evidence.model.name, attack, frame_id, str(census.objects.labels[row]), own_scales, reach_m, panels
    )


def worst_cases(
    evidence: Evidence, others: Sequence[Evidence], dataset: Dataset, pool: list[Candidate]
) -> list[Case]:
    """The worst mis-sized and vanished objects of one model, no two from one frame or of one size."""
    census, cases, seen = evidence.census, [], set[object]()
    for vanished in (False, True):
        shown = 0
        for candidate in sorted((c for c in pool if c.vanished == vanished), reverse=True):
            # One physical object keeps its size from frame to frame.
            marks = {int(census.frames[candidate.row]), census.objects.boxes[candidate.row, 3:6].tobytes()}
            if shown < _SHOWN_PER_KIND and not marks & seen:
                cases.append(_case(evidence, others, dataset, candidate))
                seen |= marks
                shown += 1
    return cases
