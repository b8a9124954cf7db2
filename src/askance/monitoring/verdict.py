"""What any monitor says about one frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from askance.monitoring.checks import CheckResult

#: The fault of a live sensor that has stopped sending frames.
STALLED = "stalled"


@dataclass(frozen=True, kw_only=True)
class FrameVerdict:
    #: The results of the calibrated checks. They do not run on a sensor fault.
    checks: Sequence[CheckResult] = ()
    #: Some check's score is above its threshold.
    suspicious: bool = False
    #: Enough recent frames were suspicious.
    alarm: bool = False
    #: The results of the fault checks, up to the first that fired.
    fault_checks: Sequence[CheckResult] = ()
    #: The name of the fault check that fired, `stalled` or None. A fault is never an alarm.
    fault: str | None = None
    #: False if the monitor's file holds nothing by which to tell that the model is the calibrated one.
    model_verified: bool = True

    @property
    def sensor_fault(self) -> bool:
        return self.fault is not None

    def to_json(self) -> dict[str, Any]:
        flags = "suspicious", "alarm", "sensor_fault", "fault", "model_verified"
        return {
            **{flag: getattr(self, flag) for flag in flags},
            "checks": [result.to_json() for result in self.checks],
            "fault_checks": [result.to_json() for result in self.fault_checks],
        }
