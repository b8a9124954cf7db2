"""The per-frame outcomes of an audit, from which every figure is computed. They hold no images."""

from collections import Counter

import numpy as np
import pyarrow as pa

from askance.arrays import Floats, Mask
from askance.camera.attacks.running import Outcome
from askance.camera.auditing.measuring import ATTACKED, CLEAN, BatchMeasurer, FrameResults, ImageResult
from askance.camera.monitor.calibration import frame_counter
from askance.camera.sources import Frame, Source
from askance.camera.sources.frames import batches
from askance.errors import InputError
from askance.execution.options import RunOptions
from askance.execution.progress import progress_bar
from askance.metrics.intervals import Resampling
from askance.monitoring.evidence import UNIT_S, EvidenceCounter

_FEWEST_UNITS = 5
_EXAMPLES_PER_ATTACK = 2
#: The unit of resampling in a video that is too short to have independent ones.
PART_OF_VIDEO = "part of the video"


class Outcomes:
    """The results of all frames. Each list and array here has one entry for each frame."""

    def __init__(self, source: str, frames: list[FrameResults], counter: EvidenceCounter[Frame], seed: int):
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
        return np.array(
            [bool(own and own.outcome and own.outcome.succeeded) for own in self.attacked(attack)]
        )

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
                outcome = dict(result.outcome) if result.outcome else dict.fromkeys(Outcome.model_fields)
                found = {"boxes": result.boxes, "scores": result.scores, "labels": result.labels}
                rows.append(key | outcome | found | result.check_scores)
        return pa.Table.from_pylist(rows)


def measure_frames(
    source: Source, measurer: BatchMeasurer, options: RunOptions, exclude: Outcomes | None = None
) -> Outcomes:
    """Run `measurer` on each frame of `source` that is no sensor fault, no repeat, and not in `exclude`."""
    detector, counter = measurer.checks.detector, frame_counter(exclude.counter if exclude else None)
    frames: list[FrameResults] = []
    examples: Counter[str] = Counter()
    items = batches(counter.usable(source), detector.batch_size)
    with progress_bar("Calibrating" if exclude else "Auditing", source.count, options.progress) as advance:
        for batch in options.pool.map(measurer, items, gpu=detector.on_gpu):
            # Every batch brings pictures. Keeping them all would take far more memory than the rest.
            for (attack, _), result in (item for frame in batch for item in frame.items()):
                examples[attack] += bool(result.pictures)
                if examples[attack] > _EXAMPLES_PER_ATTACK:
                    result.pictures = None
            frames += batch
            advance(len(batch))
    if not frames:
        raise InputError(" ".join([f"{source.name} has no frames that can be used.", *counter.notes]))
    return Outcomes(source.name, frames, counter, measurer.checks.seed)
