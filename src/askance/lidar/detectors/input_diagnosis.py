"""Changes of axes, height and intensity that are tried to explain why a detector finds nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.lidar.boxes import Detections
from askance.lidar.detectors.inputs import cloud_for
from askance.lidar.detectors.runner import DetectorRunner, renamed
from askance.lidar.scene import Scene

_FRAMES = 6
_SENSOR_HEIGHT_M = 1.7


def turned_about_z(rows: Floats, angle: float) -> Floats:
    turned = rows.copy()
    turned[:, :2] = rows[:, :2] @ np.array(
        [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]
    )
    return turned


@dataclass(frozen=True)
class InputFix:
    cause: str
    turn: float = 0.0
    lift_m: float = 0.0
    gain: float = 1.0

    def detect(self, runner: DetectorRunner, scene: Scene) -> Detections:
        card = runner.detector.card
        cloud = turned_about_z(cloud_for(scene, card), self.turn)
        cloud[:, 2] += self.lift_m
        cloud[:, [name == "intensity" for name in card.fields]] *= self.gain
        try:
            [found] = runner.detector([cloud])
        except InputError:
            # The detector accepted the unchanged scan, so this fix is not the right one.
            return Detections.empty()
        boxes = turned_about_z(found.boxes, -self.turn) - [0, 0, self.lift_m, 0, 0, 0, self.turn]
        return renamed(replace(found, boxes=boxes), runner.class_names)


INPUT_FIXES = (
    InputFix("axes: it expects the scans turned 90° to the left, with y forward", turn=math.pi / 2),
    InputFix("axes: it expects the scans turned 90° to the right", turn=-math.pi / 2),
    InputFix("axes: it expects the scans turned by 180°", turn=math.pi),
    InputFix(
        f"sensor height: it expects the ground about {_SENSOR_HEIGHT_M} m higher in z",
        lift_m=_SENSOR_HEIGHT_M,
    ),
    InputFix(
        f"sensor height: it expects the ground about {_SENSOR_HEIGHT_M} m lower in z",
        lift_m=-_SENSOR_HEIGHT_M,
    ),
    InputFix("intensity range: it expects 0..255, and the scans have 0..1", gain=255),
    InputFix("intensity range: it expects 0..1, and the scans have 0..255", gain=1 / 255),
)


def sample_frames(frame_ids: Sequence[str]) -> list[str]:
    """The few frames on which fixes are tried."""
    return list(frame_ids[:: -(-len(frame_ids) // _FRAMES)])
