"""The per-frame outcomes of an audit, from which every figure is computed. They hold no images."""

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from askance.arrays import Floats, Mask
from askance.camera.attacks.running import AttackOutcome
from askance.camera.attacks.summary import Matches
from askance.camera.detections import Detections
from askance.camera.sources import Frame
from askance.metrics.intervals import Resampling
from askance.monitoring.evidence import UNIT_S, ObservationCounter

_FEWEST_UNITS = 5
#: The unit of resampling in a video that is too short to have independent ones.
PART_OF_VIDEO = "part of the video"


#: The versions of a frame. A harmless one has an attack's change at a strength that loses no object.
CLEAN, ATTACKED, HARMLESS = "clean", "attacked", "harmless"


class ImageResult(BaseModel):
    """What the detector and the checks gave on one version of one frame."""

    boxes: list[list[float]]
    scores: list[float]
    labels: list[str]
    check_scores: dict[str, float]
    #: The boxes of each attacked class against the labels. Empty for a frame without labels.
    matches: dict[str, Matches]
    #: This field and those below are set for attacked images only.
    outcome: AttackOutcome | None = None
    #: Whether a second answer on the clean frame would count as a success too.
    succeeded_unchanged: bool = False
    #: JPEGs in base 64 for the report: the clean image, its view, the attacked image, its view.
    pictures: list[str] | None = None

    @property
    def found(self) -> Detections:
        return Detections.checked(self.boxes, self.scores, self.labels)


#: One frame's results, by attack and version. The clean frame's key is (CLEAN, CLEAN).
FrameResults = dict[tuple[str, str], ImageResult]


class Outcomes:
    """The results of all frames. Each list and array here has one entry for each frame."""

    def __init__(
        self, source: str, frames: list[FrameResults], counter: ObservationCounter[Frame], seed: int
    ):
        self.source, self.frames, self.counter = source, frames, counter
        #: Each frame's run of consecutive frames, its unit of resampling, and the time since the last frame.
        self.runs, _, self.units, self.gaps_s = map(np.array, zip(*counter.places, strict=True))
        count = self.units[-1] + 1
        if count == len(frames):
            self.unit = "still"
        elif count >= _FEWEST_UNITS:
            self.unit = f"stretch of {UNIT_S:g} seconds"
        else:
            self.unit = PART_OF_VIDEO
            self.units = np.arange(len(frames)) * min(_FEWEST_UNITS, len(frames)) // len(frames)
        self.resampling = Resampling(int(self.units[-1]) + 1, seed)

    @property
    def clean(self) -> list[ImageResult]:
        return [frame[CLEAN, CLEAN] for frame in self.frames]

    def attacked(self, attack: str) -> list[ImageResult | None]:
        """None where the frame had nothing to attack."""
        return [frame.get((attack, ATTACKED)) for frame in self.frames]

    def attempted(self, attack: str) -> Mask:
        return np.array([result is not None for result in self.attacked(attack)])

    def succeeded(self, attack: str) -> Mask:
        outcomes = (result and result.outcome for result in self.attacked(attack))
        return np.array([bool(outcome and outcome.succeeded) for outcome in outcomes])

    def succeeded_unchanged(self, attack: str) -> Mask:
        return np.array([bool(result and result.succeeded_unchanged) for result in self.attacked(attack)])

    def scores(self, check: str, attack: str = CLEAN, version: str = CLEAN) -> Floats:
        """A check's score on that version of each frame, or NaN where the frame has no such version."""
        results = (frame.get((attack, version)) for frame in self.frames)
        return np.array([result.check_scores[check] if result else np.nan for result in results])

    def table(self) -> pa.Table:
        """One row for each version of each frame."""
        rows, names = [], self.counter.names
        for name, run, unit, frame in zip(names, self.runs, self.units, self.frames, strict=True):
            for (attack, version), result in frame.items():
                key = {"frame": name, "run": run, "unit": unit, "attack": attack, "image": version}
                outcome = (
                    dict(result.outcome) if result.outcome else dict.fromkeys(AttackOutcome.model_fields)
                )
                found = {"boxes": result.boxes, "scores": result.scores, "labels": result.labels}
                rows.append(key | outcome | found | result.check_scores)
        return pa.Table.from_pylist(rows)
