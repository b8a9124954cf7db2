"""The monitor's file. It holds data alone: reading it never runs code."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat

from askance.errors import InputError
from askance.execution.provenance import Provenance
from askance.io.documents import read_versioned
from askance.limits import check_limit
from askance.monitoring.temporal import Rule
from askance.registry import PYTHON_PREFIX

MAX_CHECKS = 8
# Nearly all of this is room for probe images.
_MAX_BYTES = 32_000_000


class CalibratedCheck(BaseModel, frozen=True, extra="forbid"):
    #: The text that makes the check. It is spelt out, so the file keeps its meaning if a default changes.
    name: str
    threshold: FiniteFloat
    #: For a check that runs a user's code: its score on a probe, by which a change to that code is noticed.
    probe_score: FiniteFloat | None = None


class Calibration(BaseModel, frozen=True):
    """The data that the thresholds were set on, and the budget that they meet."""

    sources: str
    data_sha256: str
    frames: int
    #: Stills, and two-second stretches of video.
    observations: int
    hours: float
    budget: float
    budget_unit: Literal["percent of frames", "alarms per hour"]
    #: What the data supports with 95% confidence, in the budget's unit.
    bound: float
    notes: list[str]


class MonitorSettings(Provenance, frozen=True, extra="forbid"):
    """What every sensor's monitor stores. Each sensor adds its own fields in a subclass."""

    format: str = "askance-monitor"
    format_version: int = 2
    checks: list[CalibratedCheck] = Field(min_length=1, max_length=MAX_CHECKS)
    #: The classes that are watched, or None for all.
    classes: list[str] | None
    rule: Annotated[str, AfterValidator(lambda text: str(Rule.parse(text)))]
    calibration: Calibration

    @classmethod
    def read(cls, path: Path) -> Self:
        check_limit(path.stat().st_size, _MAX_BYTES, "bytes for a monitor", path)
        return read_versioned(path, cls)

    def to_text(self) -> str:
        text = self.model_dump_json(indent=2) + "\n"
        check_limit(len(text.encode()), _MAX_BYTES, "bytes for a monitor", "this monitor")
        return text

    def require_named_again(self, named: Sequence[str]) -> None:
        """Refuse unless the user has `named` each check that would import Python code, and no unknown one."""
        stored = [check.name for check in self.checks]
        for name in stored:
            if PYTHON_PREFIX in name and name not in named:
                raise InputError(
                    f"this monitor has the check {name!r}, and a monitor's file never runs code. "
                    "If you trust it, name it yourself: --check on the command line, or checks= in Python"
                )
        for name in named:
            if name not in stored:
                raise InputError(f"this monitor has no check {name!r}; calibrate again to add it")
