"""Making a monitor from clean driving."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from askance.arrays import Floats
from askance.camera import thresholds
from askance.camera.detectors import DEFAULT_MODEL, Detector, as_detector
from askance.camera.faults import is_blank
from askance.camera.monitor import Monitor
from askance.camera.recipes import Panel
from askance.camera.saved import Calibration, ModelRecord, MonitorSettings
from askance.camera.sources import Frame, Source, as_source
from askance.camera.sources.runs import UNIT_S, Place, batches, placed
from askance.camera.temporal import DEFAULT_RULE, Rule
from askance.errors import InputError
from askance.runs.hashing import fingerprint
from askance.runs.pool import Pool
from askance.runs.progress import progress_bar
from askance.runs.provenance import Environment

DEFAULT_FALSE_ALARMS = 1.0


@dataclass
class Tally:
    """The frames that count as evidence, and how much evidence they are."""

    places: list[Place] = field(default_factory=list)
    observations: int = 0
    hours: float = 0.0
    left_out: int = 0
    digest: Any = field(default_factory=hashlib.sha256)

    def usable(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Place]]:
        """Without blank frames and repeats, which would be counted as quiet driving."""
        seen: set[bytes] = set()
        for frame, place in placed(frames):
            content = bytes.fromhex(fingerprint(frame.image))
            if content[:12] in seen or is_blank(frame.image):
                self.left_out += 1
                continue
            seen.add(content[:12])
            self.digest.update(content)
            self.observations += not self.places or self.places[-1].unit != place.unit
            self.hours += place.gap_s / 3600
            self.places.append(place)
            yield frame, place


@dataclass(frozen=True)
class Budget:
    amount: float
    hourly: bool = False

    def __post_init__(self) -> None:
        if self.hourly and not 0 < self.amount < np.inf:
            raise InputError(f"the alarms allowed per hour must be above 0, not {self.amount}")
        if not self.hourly and not 1e-9 < self.amount < 100:
            raise InputError(f"the false-alarm budget is a percentage between 0 and 100, not {self.amount}")

    def is_supported(self, tally: Tally) -> bool:
        if self.hourly:
            return tally.hours * self.amount >= 1 - 1e-9
        return tally.observations >= thresholds.units_needed(self.amount)

    def require_support(self, tally: Tally) -> None:
        if self.is_supported(tally):
            return
        left_out = f" ({tally.left_out:,} blank or repeated frames were left out)" if tally.left_out else ""
        if self.hourly:
            minutes, needed = 60 * tally.hours, 60 / self.amount
            raise InputError(
                f"{self.amount:g} false alarms an hour needs {needed:,.1f} minutes of clean video, "
                f"and this is {minutes:,.1f}{left_out}. Add {needed - minutes:,.1f} more minutes. "
                "Stills do not count; for a folder of frames, give --fps"
            )
        needed = thresholds.units_needed(self.amount)
        missing = needed - tally.observations
        supported = (
            f", or ask for {np.ceil(1000 / (tally.observations + 1)) / 10:g}%" if tally.observations else ""
        )
        raise InputError(
            f"{self.amount:g}% false alarms needs {needed:,} independent observations, and these "
            f"{len(tally.places):,} frames make {tally.observations:,}{left_out}: neighbouring frames "
            f"count as one for each {UNIT_S:g} seconds. Add {missing:,} more unrelated stills or "
            f"{missing * UNIT_S:,.0f} more seconds of varied video{supported}"
        )

    def check_early(self, source: Source) -> None:
        """Refuse before the detector runs, if the source can be read twice."""
        source.require_end()
        tally = Tally()
        if source.paths and not any(self.is_supported(tally) for _ in tally.usable(source)):
            self.require_support(tally)

    def settle(self, distances: Floats, tally: Tally, rule: Rule) -> tuple[float, float]:
        """The threshold, and the rate that it stays under with 95% confidence."""
        self.require_support(tally)
        runs, units = np.array([(place.run, place.unit) for place in tally.places]).T
        if not self.hourly:
            threshold = thresholds.per_frame_threshold(distances, units, self.amount)
            return threshold, thresholds.per_frame_bound(distances, units, threshold)
        levels = thresholds.alarm_levels(distances, runs, rule)
        if not np.isfinite(levels).any():
            raise InputError(f"no run of frames is long enough for the rule {rule}")
        threshold = thresholds.hourly_threshold(levels, units, self.amount * tally.hours)
        return threshold, thresholds.alarms_bound(
            thresholds.count_alarms(levels, units, threshold)
        ) / tally.hours


@dataclass(frozen=True)
class _CleanWork:
    panel: Panel

    def __call__(self, batch: Sequence[tuple[Frame, Place]]) -> list[tuple[dict[str, float], bool]]:
        sights = self.panel.look([frame.image for frame, _ in batch], [frame.name for frame, _ in batch])
        return [(self.panel.measure(sight), self.panel.sees_something(sight)) for sight in sights]


def clean_distances(
    source: Source, panel: Panel, pool: Pool, progress: bool
) -> tuple[dict[str, Floats], Tally, int]:
    """Each monitor's distance on each usable frame, and in how many frames the detector found something."""
    tally, occupied = Tally(), 0
    distances: dict[str, list[float]] = {name: [] for name in panel.recipes}
    items = batches(tally.usable(source), panel.detector.batch_size)
    with progress_bar("Calibrating", source.count, progress) as advance:
        for results in pool.map(_CleanWork(panel), items, gpu=panel.detector.on_gpu):
            for measured, sees_something in results:
                occupied += sees_something
                for name, distance in measured.items():
                    distances[name].append(distance)
            advance(len(results))
    return {name: np.array(values) for name, values in distances.items()}, tally, occupied


def calibrate(
    source: Any,
    detector: Detector | Any = DEFAULT_MODEL,
    *,
    false_alarms: float | None = None,
    alarms_per_hour: float | None = None,
    protocol: str = "default",
    recipe: str | None = None,
    rule: str = DEFAULT_RULE,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    limit: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Monitor:
    """A monitor whose threshold meets a budget on driving like `source`, which must be free of attacks.

    The budget is `false_alarms`, the percentage of clean frames that may be suspicious (1 by default),
    or else `alarms_per_hour`. One that the data cannot support is refused.
    """
    if false_alarms is not None and alarms_per_hour is not None:
        raise InputError("give one budget: false alarms as a percentage of frames, or alarms per hour")
    per_frame = DEFAULT_FALSE_ALARMS if false_alarms is None else false_alarms
    budget = Budget(per_frame) if alarms_per_hour is None else Budget(alarms_per_hour, hourly=True)
    frames, chosen_rule, name = as_source(source, limit), Rule.parse(rule), recipe or protocol
    budget.check_early(frames)
    panel = Panel.of(as_detector(detector), [name], classes, seed)
    distances, tally, occupied = clean_distances(frames, panel, Pool(workers, ray), progress)
    threshold, bound = budget.settle(distances[name], tally, chosen_rule)
    if not occupied:
        raise InputError(
            f"{panel.detector.name} finds nothing to watch in any of these frames, so they say nothing about "
            "how it behaves in traffic. Check the model and --classes, or calibrate on driving in traffic"
        )
    notes = [f"{tally.left_out:,} blank or repeated frames were left out."] if tally.left_out else []
    if occupied < len(tally.places) / 2:
        notes.append(
            f"Only {occupied:,} frames have an object in them. In traffic, false alarms may be more common."
        )
    calibration = Calibration(
        sources=frames.name,
        data_sha256=tally.digest.hexdigest(),
        seed=seed,
        frames=len(tally.places),
        observations=tally.observations,
        hours=tally.hours,
        budget=budget.amount,
        budget_unit="alarms per hour" if budget.hourly else "percent of frames",
        bound=bound,
        notes=notes,
    )
    settings = MonitorSettings(
        model=ModelRecord.of(panel.detector),
        recipe=name,
        classes=panel.classes,
        threshold=threshold,
        rule=str(chosen_rule),
        calibration=calibration,
        environment=Environment.current(),
    )
    return Monitor(settings, panel.detector)
