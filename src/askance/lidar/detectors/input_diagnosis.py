"""Changes of axes, tilt, height, intensity and sweeps that may explain why a detector finds nothing.

What can be measured in the scans is measured, so that the detector is run on few combinations.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.geometry.rigid import boxes_moved_back, moved_points, pose_matrix, pose_numbers
from askance.geometry.road_plane import RoadPlane, road_plane
from askance.lidar.boxes import Detections
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.mixups import SENSOR_HEIGHT_M, listed_causes
from askance.lidar.detectors.inputs import cloud_for
from askance.lidar.detectors.protocol import DetectorCard
from askance.lidar.detectors.runner import DetectorRunner, renamed
from askance.lidar.scene import Scene

_FRAMES = 6
# Models are trained either in a roof sensor's frame or in the vehicle's.
_USUAL_ROADS_M = (-SENSOR_HEIGHT_M, 0.0)
_SAME_HEIGHT_M, _LEVEL_DEGREES, _CAR_HEIGHT_M = 0.25, 1.0, 1.5
_LEVEL = (0.0, 0.0)
_TURNS = {
    -90: "axes: it expects the scans turned 90° to the right, as when their y points forward",
    90: "axes: it expects the scans turned 90° to the left, with y forward if their x is",
    180: "axes: it expects the scans turned by 180°",
}


@dataclass(frozen=True)
class InputFix:
    turn_degrees: int = 0
    #: Roll and pitch, which come before the turn.
    tilt_degrees: tuple[float, float] = _LEVEL
    lift_m: float = 0.0
    #: The top of the scans' intensity range, in place of the one that is stated or assumed.
    intensity_max: float | None = None
    #: A factor on intensity, for a detector that does not state its own range.
    gain: float = 1.0
    single_sweep: bool = False

    @property
    def _matrix(self) -> Floats:
        return pose_matrix((0, 0, self.lift_m, *self.tilt_degrees, self.turn_degrees))

    @property
    def causes(self) -> list[str]:
        direction = "higher" if self.lift_m > 0 else "lower"
        expected, stored = (255, 1) if self.gain > 1 else (1, 255)
        tilt_degrees = np.hypot(*self.tilt_degrees)
        causes = {
            _TURNS.get(self.turn_degrees, ""): self.turn_degrees,
            f"tilt: the scans are about {tilt_degrees:.1f}° from level with the road": tilt_degrees,
            f"sensor height: it expects the road about {abs(self.lift_m):g} m {direction} in z": self.lift_m,
            f"intensity range: the scans have 0..{self.intensity_max}": self.intensity_max,
            f"intensity range: it expects 0..{expected}, and the scans have 0..{stored} "
            f"(give the detector the attribute intensity_max = {expected})": self.gain != 1,
            "sweeps: it expects single scans": self.single_sweep,
        }
        return [cause for cause, applies in causes.items() if applies]

    def options(self, dataset: Dataset, class_map: Mapping[str, str]) -> str:
        """The options that apply this fix and `class_map`. They include what the dataset's own do."""
        words = []
        if self.turn_degrees or self.lift_m or any(self.tilt_degrees):
            numbers = pose_numbers(self._matrix @ pose_matrix(dataset.options.transform or (0,) * 6))
            words += ["--transform", ",".join(f"{round(number, 4) + 0:.10g}" for number in numbers)]
        if class_map:
            # The scenes' names have been through the dataset's own map already.
            own = dataset.options.class_map or {}
            pairs = {old: class_map.get(new, new) for old, new in own.items()}
            pairs |= {old: new for old, new in class_map.items() if old not in own.values()}
            for old, new in pairs.items():
                words += ["--class-map", f"{old}={new}"]
        if self.intensity_max or self.gain != 1:
            words += ["--intensity-max", str(self.intensity_max or (1 if self.gain > 1 else 255))]
        return shlex.join([*words, *(["--sweeps", "1"] if self.single_sweep else [])])

    def detect(self, runner: DetectorRunner, scene: Scene) -> Detections:
        """The detector's answer on the changed scan, as boxes in the scene."""
        card = runner.detector.card
        scene = replace(scene, intensity_max=self.intensity_max or scene.intensity_max)
        if self.single_sweep:
            scene = replace(scene, points=scene.points[next(scene.each_sweep())[0]])
        cloud = cloud_for(scene, card).copy()
        axes = [card.fields.index(axis) for axis in "xyz"]
        cloud[:, axes] = moved_points(self._matrix, cloud[:, axes])
        cloud[:, [name == "intensity" for name in card.fields]] *= self.gain
        try:
            [found] = runner.detector([cloud])
        except InputError:
            # A detector that refuses this scan does not expect it.
            return Detections.empty()
        return renamed(replace(found, boxes=boxes_moved_back(self._matrix, found.boxes)), runner.class_names)


class InputTrial:
    """A few scans of a dataset, and the fixes that are worth trying on them for one detector."""

    def __init__(self, dataset: Dataset, frame_ids: Sequence[str], runner: DetectorRunner) -> None:
        self.scenes = [dataset.scene(frame_id) for frame_id in frame_ids[:: -(-len(frame_ids) // _FRAMES)]]
        self._runner, self._card = runner, runner.detector.card
        self._filled = [scene for scene in self.scenes if len(scene.points)]
        top, assumed = self._intensity_tops()
        turn_degrees, self._turns = 0, list(_TURNS)
        if _sees_ahead_only(self._card):
            # Where y points forward, as in nuScenes, such a detector would be audited on the roadside.
            if abs((dataset.options.transform or (0,))[-1]) < 45:
                turn_degrees = -90 * round(np.degrees(self.scenes[0].heading) / 90)
            # Turning a full scan would only bring other objects into its range.
            ahead = [(scene.points[:, 0] > np.abs(scene.points[:, 1])).mean() for scene in self._filled]
            self._turns = [] if turn_degrees or max(ahead, default=0) > 0.1 else self._turns
        #: What must change whatever the detector finds.
        self.needed = InputFix(
            turn_degrees, intensity_max=top if top and assumed and top > 10 * assumed else None
        )

    def _intensity_tops(self) -> tuple[int | None, float | None]:
        """The top of the range that the scans seem to have, and the one that they are converted from."""
        card, fields = self._card, self.scenes[0].fields
        if "intensity" not in card.fields or "intensity" not in fields or card.intensity_open_ended:
            return None, None
        highest = max((scene.points[:, fields.index("intensity")].max() for scene in self._filled), default=0)
        top = next((top for top in (1, 255, 65535) if 0 < highest <= 1.5 * top), None)
        return top, card.intensity_max and (self.scenes[0].intensity_max or card.intensity_max)

    @cached_property
    def _road(self) -> RoadPlane:
        planes = [road_plane(scene.points) for scene in self._filled] or [RoadPlane(0, 0, _USUAL_ROADS_M[0])]
        return RoadPlane(*np.median(planes, axis=0).tolist())

    @property
    def _tilt_degrees(self) -> tuple[float, float]:
        roll, pitch, _ = self._road
        return (round(roll, 1), round(pitch, 1)) if np.hypot(roll, pitch) > _LEVEL_DEGREES else _LEVEL

    @property
    def road_is_usual(self) -> bool:
        """Whether the road is level, and at a height at which the detector may expect it."""
        return self._tilt_degrees == _LEVEL and 0 in self._lifts_m

    @property
    def _lifts_m(self) -> list[float]:
        """The changes of height that put the road where the detector may expect it. 0 if it is there."""
        _, _, low, _, _, high = self._card.bounds_m or (0, 0, -np.inf, 0, 0, np.inf)
        roads_m = [road for road in _USUAL_ROADS_M if low <= road <= high - _CAR_HEIGHT_M]
        lifts_m = (road - self._road.z_m for road in roads_m or [low + (high - low - _CAR_HEIGHT_M) / 2])
        return [round(lift, 2) if abs(lift) > _SAME_HEIGHT_M else 0.0 for lift in lifts_m]

    def answers(self, fix: InputFix) -> Iterator[Detections]:
        for scene in self.scenes:
            if fix == InputFix():
                # Through the cache, since the work itself needs these answers too.
                with self._runner.session([scene]) as session:
                    [found] = session.detect([scene])
                yield found
            else:
                yield fix.detect(self._runner, scene)

    def fixes_by_turn(self) -> Iterator[list[InputFix]]:
        """The other fixes, in groups. Turns come last: a full scan shows cars in every direction."""
        card, (top, assumed), lit = self._card, self._intensity_tops(), [self.needed]
        if top in (1, 255) and not assumed:
            lit.append(replace(self.needed, gain=255 if top == 1 else 1 / 255))
        elif top and assumed and assumed > 10 * top:
            lit.append(replace(self.needed, intensity_max=top))
        joined = any(scene.sweeps and len(scene.sweeps.origins) > 1 for scene in self.scenes)
        sweeps = (False, True) if joined and not card.sweeps and "time_lag" not in card.fields else (False,)
        mountings = dict.fromkeys([(_LEVEL, 0.0), *product((_LEVEL, self._tilt_degrees), self._lifts_m)])
        for turns in ([self.needed.turn_degrees], self._turns):
            fixes = (
                replace(fix, turn_degrees=turn, tilt_degrees=tilt, lift_m=lift_m, single_sweep=single)
                for turn, (tilt, lift_m), fix, single in product(turns, mountings, lit, sweeps)
            )
            yield [fix for fix in fixes if fix != self.needed]


def _sees_ahead_only(card: DetectorCard) -> bool:
    return card.bounds_m is not None and -card.bounds_m[0] < card.bounds_m[3] / 10


def merit(count: int, causes: Sequence[str]) -> float:
    """Ranks explanations by the objects that they find. Each further cause must find clearly more."""
    return count * 0.8 ** len(causes)


def advice(causes: Sequence[str], count: int, options: str) -> str:
    """The end of a refusal. Nothing follows the options on their line, so that they can be copied."""
    text = f"Likely cause: {listed_causes(causes)}. With that put right, it found {count} in all. "
    return f"{text}To use it as it is, pass --no-check" + (
        options and f". To put it right, pass\n  {options}"
    )
