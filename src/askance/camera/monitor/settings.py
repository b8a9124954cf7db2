"""What the camera adds to the monitor's file, and how a version 1 file is read."""

from typing import Any

from pydantic import Field, model_validator

from askance.camera.monitor.probes import MAX_PROBES, Probe
from askance.camera.monitor.tracking import TrackerSettings
from askance.monitoring.settings import MonitorSettings


class CameraSettings(MonitorSettings, frozen=True):
    tracker: TrackerSettings = TrackerSettings()
    #: How many bits of a 16-bit value the camera uses, if that was stated at calibration.
    bit_depth: int | None = Field(None, ge=8, le=16)
    #: For a user's own model: the fingerprint that it stated, and its answers on probe images.
    model_version: str | None = None
    probes: list[Probe] = Field([], max_length=MAX_PROBES)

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
