"""What became of each object under each attack. It is kept on disk, so that long audits fit in memory."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from askance.arrays import Array, Floats, Ints, Mask
from askance.execution.hashing import fingerprint
from askance.geometry.containment import owned_points
from askance.geometry.rigid import boxes_moved_back
from askance.lidar.attacks import Attack, Rules
from askance.lidar.boxes import Detections
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.scene import Scene
from askance.models.record import ModelRecord


class Standing(IntEnum):
    """Whether an object counts in the figures of harm and, if not, why."""

    JUDGED = 0
    OUTSIDE_ZONE = 1
    #: These two are in the zone, but the model does not look there, or the clean scan has no point of them.
    BEYOND_RANGE = 2
    WITHOUT_POINTS = 3


#: One object under one attack.
OUTCOME = np.dtype(
    [
        ("true_box", "f8", 7),  # its label after the attack
        ("scales", "f8", 3),  # the factors by which its sides changed
        ("margins", "f4", 2),  # see `Plan.margins`
        ("box", "f4", 7),  # the best prediction of its class; NaN, like `score`, if none covers it
        ("score", "f4"),
        ("iou", "f4"),
        ("found", "?"),
        ("range_m", "f4"),  # from the sensor to its centre, in the clean scene
        ("cover_score", "f4"),  # these two are of its `Cover`, of any class; NaN if it vanished
        ("error_m", "f4"),
        ("reversed", "?"),  # also where a worse outcome applies
        ("outcome", "u1"),  # an `Outcome`
        ("standing", "u1"),  # a `Standing`
        ("hazard", "?"),  # it is judged, and was reported too far or vanished
    ]
)
_DETECTION = np.dtype(
    [("box", "f8", 7), ("velocity", "f8", 2), ("score", "f8"), ("class_index", "i4"), ("phantom", "?")]
)


@dataclass(frozen=True, eq=False)
class FrameOutcomes:
    """One frame under one attack."""

    #: An `OUTCOME` for each of the frame's objects.
    outcomes: Array
    detections: Detections
    #: Which detections reach the least score and stand on nothing, in the zone.
    phantoms: Mask
    #: Whether the attack did nothing but scale objects.
    only_scaled: bool
    #: See `Scene.displacement`.
    displacement: Floats | None = None


class AttackOutcomes:
    """Every frame under one attack, in temporary files that `cleanup` closes. Add all frames, then read.

    `attack` is None for a clean pass, and for prediction files on anything but a blind attack.
    """

    def __init__(self, name: str, attack: Attack | None, cleanup: ExitStack) -> None:
        self.name, self.attack = name, attack
        self._outcome_file = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._detection_file = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._class_numbers: dict[str, int] = {}
        self._starts = [0]
        self._object_count = 0
        #: For each frame that was moved whole: how, and its rows among the detections and the objects.
        self._displaced: list[tuple[Floats, slice, slice]] = []
        self._has_velocities = False
        self.only_scaled = True
        #: The scenes that the attack showed the detector while it searched.
        self.queries = 0
        #: The frames in which a condition found nothing to change.
        self.unchanged_frames = 0

    def add(self, frame: FrameOutcomes) -> None:
        found, numbers = frame.detections, self._class_numbers
        rows = np.zeros(len(found), _DETECTION)
        rows["box"], rows["score"], rows["phantom"] = found.boxes, found.scores, frame.phantoms
        rows["class_index"] = [numbers.setdefault(label, len(numbers)) for label in found.labels.tolist()]
        if found.velocities is not None:
            rows["velocity"], self._has_velocities = found.velocities, True
        self._outcome_file.write(frame.outcomes.tobytes())
        self._detection_file.write(rows.tobytes())
        self._starts.append(self._starts[-1] + len(rows))
        objects = slice(self._object_count, self._object_count + len(frame.outcomes))
        self._object_count = objects.stop
        if frame.displacement is not None:
            self._displaced.append((frame.displacement, slice(*self._starts[-2:]), objects))
        self.only_scaled &= frame.only_scaled

    def outcomes(self) -> Array:
        """An `OUTCOME` for every labelled object. `scales` is NaN if the attack is not about size."""
        self._outcome_file.seek(0)
        outcomes = np.fromfile(self._outcome_file, OUTCOME)
        if not self.only_scaled and (outcomes["scales"] == 1).all():
            outcomes["scales"] = np.nan
        return outcomes

    def _read_rows(self, start: int, end: int) -> Array:
        self._detection_file.seek(start * _DETECTION.itemsize)
        return np.fromfile(self._detection_file, _DETECTION, end - start)

    def _as_detections(self, rows: Array) -> Detections:
        labels = np.array(list(self._class_numbers), str)[rows["class_index"]]
        velocities = rows["velocity"] if self._has_velocities else None
        return Detections(rows["box"], rows["score"], labels, velocities)

    def detections(self) -> tuple[Detections, Ints]:
        """The detections of all frames, and the row at which each frame starts."""
        return self._as_detections(self._read_rows(0, self._starts[-1])), np.array(self._starts)

    def for_benchmark(self) -> tuple[Detections, Ints, Floats]:
        """`detections`, and the labels' boxes. A scene that was moved whole is put back, with all its boxes.

        A benchmark's camera, ranges and ignored regions belong to the recording, and have not moved.
        """
        (found, starts), labelled = self.detections(), self.outcomes()["true_box"].copy()
        for matrix, detections, objects in self._displaced:
            found.boxes[detections] = boxes_moved_back(matrix, found.boxes[detections])
            labelled[objects] = boxes_moved_back(matrix, labelled[objects])
        return found, starts, labelled

    def frame_detections(self, frame: int) -> Detections:
        return self._as_detections(self._read_rows(*self._starts[frame : frame + 2]))

    def phantoms(self) -> tuple[Detections, Ints]:
        """The boxes on nothing, of every class and however faint, and the index of each one's frame."""
        rows = self._read_rows(0, self._starts[-1])
        chosen = np.flatnonzero(rows["phantom"])
        return self._as_detections(rows[chosen]), np.searchsorted(self._starts, chosen, side="right") - 1


@dataclass(frozen=True, eq=False)
class ScanRecord:
    """What the results record about one clean scan."""

    sha256: str
    invalid_points: int
    #: How many points each object holds.
    object_points: Ints

    @classmethod
    def of(cls, scene: Scene) -> "ScanRecord":
        objects = scene.objects
        counts = np.zeros(len(objects), np.int32)
        for rows, boxes, _ in scene.each_sweep():
            counts += np.bincount(owned_points(scene.points[rows], boxes)[1], minlength=len(objects))
        # Rounded, since the last bits of a calibration's inverse differ between machines.
        labels = objects.boxes.round(4) + 0.0, objects.labels.tolist()
        return cls(fingerprint(scene.frame_id, scene.points, *labels), scene.invalid_points, counts)


@dataclass(eq=False)
class ModelOutcomes:
    """One model's outcomes under every attack."""

    record: ModelRecord
    labels: LabelTable
    rules: Rules
    #: By attack name. The first is `CLEAN`.
    attacks: dict[str, AttackOutcomes]
    #: Given an attack's name and a clean scene, returns the attacked points for the report's pictures, or
    #: None if they cannot be made again. It is not called for an attack that only scaled.
    attacked_points: Callable[[str, Scene], Floats | None]
    #: This shows how much the detector loses with no attack at all.
    second_clean_pass: AttackOutcomes | None = None
    scans: list[ScanRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    detector_seconds: float = 0.0

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def object_points(self) -> Ints:
        return np.concatenate([scan.object_points for scan in self.scans])
