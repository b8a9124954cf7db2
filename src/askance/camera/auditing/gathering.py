"""Taking a source's frames past an observer."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from askance.arrays import Ints
from askance.camera.auditing.evidence import Evidence, Series
from askance.camera.auditing.observing import Observation, Observer, Trial
from askance.camera.monitor.tally import Tally
from askance.camera.sources import Source
from askance.camera.sources.sequences import UNIT_S, batches
from askance.errors import InputError
from askance.execution.pool import Pool
from askance.execution.progress import progress_bar
from askance.metrics.intervals import Resampling

_FEWEST_UNITS = 5
_EXAMPLES_PER_ATTACK = 2
#: The unit of resampling in a video that is too short to have independent ones.
PART_OF_VIDEO = "part of the video"


@dataclass(frozen=True)
class Gatherer:
    pool: Pool
    progress: bool

    def observations(
        self, frames: Source, tally: Tally, observer: Observer
    ) -> Iterator[tuple[Observation, list[Trial | None]]]:
        """The observer's answer for each frame that `tally` finds usable."""
        detector, title = observer.harness.panel.detector, "Auditing" if observer.attacks else "Calibrating"
        items = batches(tally.usable(frames), detector.batch_size)
        with progress_bar(title, frames.count, self.progress) as advance:
            for results in self.pool.map(observer, items, gpu=detector.on_gpu):
                yield from results
                advance(len(results))

    def evidence(self, frames: Source, tally: Tally, observer: Observer) -> Evidence:
        clean = []
        trials: dict[str, list[Trial | None]] = {attack.text: [] for attack in observer.attacks}
        pictured = dict.fromkeys(trials, 0)
        for observation, own in self.observations(frames, tally, observer):
            clean.append(observation)
            for attack, trial in zip(trials, own, strict=True):
                pictured[attack] += bool(trial and trial.pictures)
                if trial and trial.pictures and pictured[attack] > _EXAMPLES_PER_ATTACK:
                    trial = trial.model_copy(update={"pictures": None})
                trials[attack].append(trial)
        if not clean:
            raise InputError(" ".join([f"{frames.name} has no frames to audit.", *tally.notes]))
        runs, _, own_units, gaps_s = map(np.array, zip(*tally.places, strict=True))
        units, unit = _units(own_units)
        resampling = Resampling(int(units[-1]) + 1, observer.harness.panel.seed)
        series = {attack: Series(own) for attack, own in trials.items()}
        return Evidence(tally.names, runs, gaps_s, units, unit, resampling, clean, series)


def _units(units: Ints) -> tuple[Ints, str]:
    """Each frame's unit of resampling, and what such a unit is."""
    if units[-1] + 1 == len(units):
        return units, "still"
    if units[-1] + 1 >= _FEWEST_UNITS:
        return units, f"stretch of {UNIT_S:g} seconds"
    return np.arange(len(units)) * min(_FEWEST_UNITS, len(units)) // len(units), PART_OF_VIDEO
