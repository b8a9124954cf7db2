"""A budget of false alarms, and whether clean frames can support it."""

from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats
from askance.camera.monitor.tally import Tally
from askance.camera.sources import Source
from askance.camera.sources.sequences import UNIT_S
from askance.errors import InputError
from askance.monitoring import thresholds
from askance.monitoring.temporal import Rule

DEFAULT_FALSE_ALARMS = 1.0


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
        left_out = "".join(f" ({note.rstrip('.')})" for note in tally.notes)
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
        if (
            source.paths
            and not source.live
            and not any(self.is_supported(tally) for _ in tally.usable(source))
        ):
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
        alarms = thresholds.count_alarms(levels, units, threshold)
        return threshold, thresholds.alarms_bound(alarms) / tally.hours
