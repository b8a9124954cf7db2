"""What a check is. Each sensor says what its checks are given, and how it writes a region."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Array
from askance.errors import InputError
from askance.models.contract import is_user_code

Input = TypeVar("Input")


class Finding(NamedTuple):
    """A check's answer on one frame."""

    #: Grows with suspicion. Any scale will do, since calibration sets the threshold.
    score: float
    #: The parts of the frame that the check doubts, one box a row.
    regions: ArrayLike = ()


class Check(ABC, Generic[Input]):
    """Scores one frame. Calibration may spread frames over workers, so it must not remember earlier ones."""

    @abstractmethod
    def __call__(self, frame: Input, /) -> Finding: ...


class FaultCheck(Check[Input]):
    """Tells a broken sensor from a working one, before the detector runs.

    It sees every frame in order, and may remember them. Its threshold is fixed, so it takes no share of the
    false-alarm budget.
    """

    threshold: float


class CheckResult(NamedTuple):
    """A finding beside its check's name and threshold."""

    name: str
    score: float
    threshold: float
    regions: ArrayLike = ()

    @property
    def fired(self) -> bool:
        return bool(self.score > self.threshold)

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"regions": np.round(np.asarray(self.regions), 1).tolist()}


def run_check(name: str, check: Check[Input], frame: Input) -> Finding:
    """The check's finding, validated, since the check may be a user's own."""
    try:
        finding = check(frame)
    except Exception as error:
        if not is_user_code(check):
            raise
        raise InputError(f"the check {name} failed: {type(error).__name__}: {error}") from error
    if not isinstance(finding, Finding):
        raise InputError(f"the check {name} must return a Finding, not {type(finding).__name__}")
    try:
        score, regions = float(finding.score), np.asarray(finding.regions, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the check {name} must give one number and an array of boxes: {error}") from error
    # NaN is above no threshold, so it would pass for a clean frame.
    if not math.isfinite(score):
        raise InputError(f"the check {name} gave {score}")
    if not np.isfinite(regions).all():
        raise InputError(f"the check {name} gave a region that is not finite")
    return Finding(score, regions)


@dataclass(frozen=True)
class FaultChecks(Generic[Input]):
    """One stream's fault checks, by the name of the fault that each finds."""

    checks: Mapping[str, FaultCheck[Input]]
    #: Makes what all the checks are given from a frame's pixels or points.
    prepare: Callable[[Array], Input]

    def __call__(self, data: Array) -> tuple[str | None, list[CheckResult]]:
        """Run the checks in order until one fires. Gives that one's name, if any, and the results so far."""
        prepared, results = self.prepare(data), []
        for name, check in self.checks.items():
            score, regions = check(prepared)
            results.append(CheckResult(name, score, check.threshold, regions))
            if results[-1].fired:
                return name, results
        return None, results
