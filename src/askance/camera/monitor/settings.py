"""The monitor's file."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat

from askance.camera.detectors import Detector
from askance.camera.detectors.protocol import MAX_INPUT_SIDE
from askance.camera.monitor.tracking import TrackerSettings
from askance.camera.recipes import Recipe
from askance.camera.replacing import refuse_replacing
from askance.errors import InputError
from askance.execution.provenance import Environment
from askance.io.documents import read_json, read_versioned
from askance.limits import MAX_CONFIG_BYTES, check_limit
from askance.monitoring.temporal import Rule


class ModelRecord(BaseModel, frozen=True):
    name: str
    sha256: str | None
    source_sha256: str | None
    input_size: Annotated[int, Field(ge=1, le=MAX_INPUT_SIDE)] | None
    min_score: float = Field(gt=0, lt=1)
    runtime: str

    @classmethod
    def of(cls, detector: Detector) -> "ModelRecord":
        return cls(**{field: getattr(detector, field) for field in cls.model_fields})

    @property
    def is_code(self) -> bool:
        return self.name.startswith(("python:", "cmd:"))

    @property
    def precision(self) -> str:
        """What to ask of `load_detector`. Users' code and ONNX files set their own."""
        named = self.runtime.rpartition(", ")[2]
        return named if named in ("bfloat16", "float16") and not self.is_code else "float32"

    def check(self, detector: Detector) -> None:
        """Refuse a detector that is seen to differ. Of users' own code, only part can be seen."""
        other = ModelRecord.of(detector)
        hashes = [(self.sha256, other.sha256), (self.source_sha256, other.source_sha256)]
        if self.is_code and other.is_code:
            hashes = [pair for pair in hashes if None not in pair]
        if any(saved != given for saved, given in hashes):
            raise InputError(
                f"the monitor was calibrated for {self.name}, and {other.name} has another hash. "
                "A threshold holds for one model only: calibrate again"
            )
        if self.input_size != other.input_size:
            raise InputError(
                f"the monitor was calibrated at input size {self.input_size}, and the detector has "
                f"{other.input_size}; load it at that size, or calibrate again"
            )


class Calibration(BaseModel, frozen=True):
    """What the threshold rests on. Rates are percentages of frames, or alarms an hour."""

    sources: str
    data_sha256: str
    seed: int
    frames: int
    #: Stills, and two-second stretches of video.
    observations: int
    hours: float
    budget: float
    budget_unit: Literal["percent of frames", "alarms per hour"]
    #: What the data supports with 95% confidence, in the budget's unit.
    bound: float
    notes: list[str]


class MonitorSettings(BaseModel, frozen=True, extra="forbid"):
    format: str = "askance-monitor"
    format_version: int = 1
    model: ModelRecord
    #: Spelt out, so that the file keeps its meaning if the default changes.
    recipe: Annotated[str, AfterValidator(lambda text: str(Recipe.parse(text)))]
    #: The classes that are watched, or None for all.
    classes: list[str] | None
    threshold: FiniteFloat
    rule: Annotated[str, AfterValidator(lambda text: str(Rule.parse(text)))]
    tracker: TrackerSettings = TrackerSettings()
    calibration: Calibration
    environment: Environment

    @classmethod
    def read(cls, path: Path) -> "MonitorSettings":
        check_limit(path.stat().st_size, MAX_CONFIG_BYTES, "bytes for a monitor", path)
        return read_versioned(path, cls)

    @staticmethod
    def check_destination(path: Path) -> None:
        refuse_replacing(path, "a monitor", _is_monitor)


def _is_monitor(path: Path) -> bool:
    """Even one that can no longer be loaded."""
    content = read_json(path) if path.stat().st_size <= MAX_CONFIG_BYTES else None
    return (
        isinstance(content, dict) and content.get("format") == MonitorSettings.model_fields["format"].default
    )
