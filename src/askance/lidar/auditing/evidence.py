"""All that was observed of one model, before it is summed up."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from askance.arrays import Ints
from askance.execution.hashing import fingerprint
from askance.geometry.containment import owned_points
from askance.lidar.attacks import Attack, Rules
from askance.lidar.auditing.outcome_store import OutcomeStore
from askance.lidar.auditing.results import ModelRecord
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.scene import Scene

#: The second clean pass, which shows how much a detector loses with no attack at all.
REPEAT = "repeat"


@dataclass(frozen=True, eq=False)
class ScanFacts:
    sha256: str
    invalid_points: int
    #: How many points each object holds.
    object_points: Ints

    @classmethod
    def of(cls, scene: Scene) -> "ScanFacts":
        objects = scene.objects
        counts = np.zeros(len(objects), np.int32)
        for rows, boxes, _ in scene.each_sweep():
            counts += np.bincount(owned_points(scene.points[rows], boxes)[1], minlength=len(objects))
        # Rounded, since the last bits of a calibration's inverse differ between machines.
        labels = objects.boxes.round(4) + 0.0, objects.labels.tolist()
        return cls(fingerprint(scene.frame_id, scene.points, *labels), scene.invalid_points, counts)


@dataclass(eq=False)
class Evidence:
    model: ModelRecord
    census: LabelTable
    rules: Rules
    attacks: list[Attack]
    #: By attack name, and for `CLEAN` and, where it was run, `REPEAT`.
    spools: dict[str, OutcomeStore] = field(default_factory=dict)
    scans: list[ScanFacts] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    detector_seconds: float = 0.0

    def open_spools(self, names: list[str], cleanup: ExitStack) -> None:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="askance-")))
        for index, name in enumerate(names):
            self.spools[name] = OutcomeStore(folder / str(index))
            cleanup.callback(self.spools[name].close)

    def close_spools(self) -> None:
        for spool in self.spools.values():
            spool.close()

    @property
    def object_points(self) -> Ints:
        return np.concatenate([scan.object_points for scan in self.scans])
