"""A budget of false alarms: whether clean frames can support it, and the thresholds that meet it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from askance.arrays import Floats, Ints
from askance.errors import InputError
from askance.monitoring import thresholds
from askance.monitoring.evidence import UNIT_S, ObservationCounter
from askance.monitoring.temporal import Rule

DEFAULT_FALSE_ALARMS = 1.0


@dataclass(frozen=True)
class Budget:
    """The allowed false alarms: a percentage of clean frames or, if `hourly`, a number per hour.

    A monitor's checks share it equally, so N checks need about N times the data that one does.
    """

    amount: float
    hourly: bool = False

    def __post_init__(self) -> None:
        if self.hourly and not 0 < self.amount < np.inf:
            raise InputError(f"the alarms allowed per hour must be above 0, not {self.amount}")
        if not self.hourly and not 1e-9 < self.amount < 100:
            raise InputError(f"the false-alarm budget is a percentage between 0 and 100, not {self.amount}")

    @classmethod
    def of(cls, false_alarms: float | None, alarms_per_hour: float | None) -> "Budget":
        """From the two options of `calibrate`, of which at most one may be given."""
        if alarms_per_hour is None:
            return cls(DEFAULT_FALSE_ALARMS if false_alarms is None else false_alarms)
        if false_alarms is not None:
            raise InputError("give one budget: false alarms as a percentage of frames, or alarms per hour")
        return cls(alarms_per_hour, hourly=True)

    def is_supported(self, counter: ObservationCounter[Any], checks: int = 1) -> bool:
        if self.hourly:
            return counter.hours * self.amount >= checks - 1e-9
        return counter.observations >= thresholds.units_needed(self.amount / checks)

    def require_support(self, counter: ObservationCounter[Any], checks: int = 1) -> None:
        """Refuse too little evidence for so many checks, and say how much is missing."""
        if self.is_supported(counter, checks):
            return
        left_out = "".join(f" ({note.rstrip('.')})" for note in counter.notes)
        shared = f" over {checks} checks" if checks > 1 else ""
        if self.hourly:
            minutes, needed = 60 * counter.hours, 60 * checks / self.amount
            raise InputError(
                f"{self.amount:g} false alarms an hour{shared} needs {needed:,.1f} minutes of clean video, "
                f"and this is {minutes:,.1f}{left_out}. Add {needed - minutes:,.1f} more minutes. "
                "Stills do not count; for a folder of frames, give --fps"
            )
        needed = thresholds.units_needed(self.amount / checks)
        missing = needed - counter.observations
        possible = np.ceil(1000 * checks / (counter.observations + 1)) / 10
        instead = f", or ask for {possible:g}%" if possible < 100 else ""
        raise InputError(
            f"{self.amount:g}% false alarms{shared} needs {needed:,} independent observations, and these "
            f"{len(counter.places):,} frames make {counter.observations:,}{left_out}: neighbouring frames "
            f"count as one for each {UNIT_S:g} seconds. Add {missing:,} more unrelated stills or "
            f"{missing * UNIT_S:,.0f} more seconds of varied video{instead}"
        )

    def thresholds(
        self, scores: Floats, counter: ObservationCounter[Any], rule: Rule
    ) -> tuple[list[float], float]:
        """A threshold for each check, and the rate that they together stay under with 95% confidence.

        `scores` has a row for each frame that `counter` took, and a column for each check.
        """
        checks = scores.shape[1]
        self.require_support(counter, checks)
        runs, units = np.array([(place.run, place.unit) for place in counter.places]).T
        if self.hourly:
            chosen, alarms = _hourly_thresholds(scores, runs, units, rule, self.amount * counter.hours)
            return chosen, thresholds.alarms_bound(alarms + checks - 1) / counter.hours
        # The chance that any check fires is at most the sum of their chances, however they are related.
        chosen = [thresholds.per_frame_threshold(column, units, self.amount / checks) for column in scores.T]
        return chosen, thresholds.per_frame_bound(scores, units, np.array(chosen))


def _hourly_thresholds(
    scores: Floats, runs: Ints, units: Ints, rule: Rule, allowed_alarms: float
) -> tuple[list[float], int]:
    """The thresholds, and the number of alarms that they raise on these frames.

    Checks that fire in turn raise an alarm that none would raise alone, so the budget cannot be split among
    them. Instead all thresholds are set at one rank among their check's scores, and alarms are counted on
    the highest rank in each frame. One alarm is kept in reserve for each check.
    """
    ordered = np.sort(scores, axis=0).T
    ranks = np.max([np.searchsorted(*pair) for pair in zip(ordered, scores.T, strict=True)], axis=0)
    levels = thresholds.alarm_levels(ranks.astype(float), runs, rule)
    if not np.isfinite(levels).any():
        raise InputError(f"no run of frames is long enough for the rule {rule}")
    rank = thresholds.hourly_threshold(levels, units, allowed_alarms - (len(ordered) - 1))
    return ordered[:, int(rank)].tolist(), thresholds.count_alarms(levels, units, rank)
