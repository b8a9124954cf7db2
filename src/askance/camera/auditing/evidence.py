"""All that an audit observed, frame by frame."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from askance.arrays import Floats, Ints, Mask
from askance.camera.auditing.observing import Observation, Trial
from askance.metrics.intervals import Resampling

CLEAN = "clean"


@dataclass(frozen=True)
class Series:
    """One attack over all frames."""

    #: None where a frame had nothing to attack.
    trials: Sequence[Trial | None]

    @property
    def succeeded(self) -> Mask:
        return np.array([trial is not None and trial.outcome.succeeded for trial in self.trials], bool)

    @property
    def tried(self) -> Mask:
        return np.array([trial is not None for trial in self.trials], bool)

    @property
    def attacked(self) -> list[Observation | None]:
        return [trial.attacked if trial else None for trial in self.trials]

    @property
    def harmless(self) -> list[Observation | None]:
        return [trial.harmless if trial else None for trial in self.trials]


def distances(observations: Iterable[Observation | None], monitor: str) -> Floats:
    """NaN where there is no observation."""
    return np.array([np.nan if seen is None else seen.distances[monitor] for seen in observations])


@dataclass(frozen=True)
class Evidence:
    names: Sequence[str]
    runs: Ints
    #: The time since the frame before.
    gaps_s: Floats
    units: Ints
    #: What a unit is, such as "still".
    unit: str
    resampling: Resampling
    clean: Sequence[Observation]
    series: dict[str, Series]

    def table(self) -> pa.Table:
        """One row for each frame in each condition."""
        rows = []
        for index, (name, clean) in enumerate(zip(self.names, self.clean, strict=True)):
            frame = {"frame": name, "run": self.runs[index], "unit": self.units[index]}
            blank = dict.fromkeys(("succeeded", "linf", "rms", "steps"))
            rows.append(frame | {"attack": CLEAN, "image": CLEAN} | blank | _columns(clean))
            for attack, series in self.series.items():
                if trial := series.trials[index]:
                    condition = frame | {"attack": attack, "image": "attacked"}
                    rows.append(condition | trial.outcome.model_dump() | _columns(trial.attacked))
                    if trial.harmless:
                        rows.append(condition | {"image": "harmless"} | blank | _columns(trial.harmless))
        return pa.Table.from_pylist(rows)


def _columns(seen: Observation) -> dict[str, object]:
    return {"boxes": seen.boxes, "scores": seen.scores, "labels": seen.labels, **seen.distances}
