"""What the camera adds to the monitor's file, and how a version 1 file is read."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, model_validator

from askance.camera.detectors import Detector
from askance.camera.monitor.tracking import TrackerSettings
from askance.models.record import MAX_INPUT_SIDE
from askance.monitoring import settings


class CameraSettings(settings.MonitorSettings, frozen=True):
    tracker: TrackerSettings = TrackerSettings()

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, content: Any) -> Any:
        """A version 1 file has one check, under the keys `recipe` and `threshold`."""
        if not isinstance(content, dict) or content.get("format_version") != 1:
            return content
        content = dict(content)
        check = {"name": content.pop("recipe", None), "threshold": content.pop("threshold", None)}
        calibration = content.get("calibration")
        seed = calibration.get("seed") if isinstance(calibration, dict) else None
        return content | {"format_version": 2, "checks": [check], "seed": seed}

    @model_validator(mode="after")
    def _require_one_model(self) -> "CameraSettings":
        if len(self.models) != 1 or self.model.min_score is None:
            raise ValueError("a camera monitor has one model, with its min_score")
        return self

    @property
    def min_score(self) -> float:
        return self.model.min_score or 0.0

    @property
    def threshold(self) -> float:
        return self.checks[0].threshold

    @property
    def recipe(self) -> str:
        return self.checks[0].name


MonitorSettings = CameraSettings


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
