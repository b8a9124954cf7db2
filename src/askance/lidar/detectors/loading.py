"""Loads a LiDAR detector from the text given to --model, or wraps a user's callable as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from askance.arrays import Floats
from askance.errors import InputError, needs_extra
from askance.lidar.boxes import Detections
from askance.lidar.detectors.custom import CustomDetector
from askance.lidar.detectors.protocol import Detector, DetectorCard
from askance.models.command import CommandModel
from askance.models.contract import is_user_code
from askance.models.python import PythonModel
from askance.models.record import ModelRecord
from askance.models.specs import ModelSpec, call_factory, load_in_worker

#: Whatever the API takes as a detector: a model's name, a Detector, or a callable on a list of clouds.
AnyDetector = str | Path | Callable[..., Any]


@dataclass(frozen=True)
class LoadedDetector:
    """A detector that remembers how it was named, so that a worker can load its own copy."""

    spec: str
    device: str | None
    precision: str
    detector: Detector = field(repr=False)

    @property
    def card(self) -> DetectorCard:
        return self.detector.card

    @property
    def user_code(self) -> bool:
        return self.spec.startswith(("python:", "cmd:"))

    @property
    def weights_version(self) -> str | None:
        # Not the card's fingerprint, which also covers the machine, and a cluster's machines may differ.
        if isinstance(self.detector, CustomDetector):
            return self.detector.adapter.metadata.version
        return self.card.weights_sha256

    def __call__(self, clouds: Sequence[Floats], /) -> list[Detections]:
        return self.detector(clouds)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker sees only the GPU that it was given.
        device = self.device and self.device.partition(":")[0]
        load = partial(load_detector, self.spec, device, self.precision)
        return load_in_worker, (load, self.spec, self.weights_version)


def load_detector(model: str | Path, device: str | None = None, precision: str = "float32") -> LoadedDetector:
    """Load `WEIGHTS[@CONFIG]`, `python:module:factory` or `cmd:COMMAND`.

    `device` and `precision` apply to weights files; other detectors choose their own.
    """
    spec = ModelSpec.parse(model)
    detector: Detector
    if spec.kind == "file":
        # So that the recorded command serves in any folder.
        model = "@".join(str(path.absolute()) for path in (Path(spec.target), spec.config) if path)
        with needs_extra("torch", "Loading a weights file"):
            from askance.lidar.detectors.network import load_network_detector

            detector = load_network_detector(
                Path(spec.target), spec.config, device=device, precision=precision
            )
    elif spec.kind == "python":
        detector = CustomDetector(PythonModel(call_factory(spec.target)[0], "lidar", spec.target))
    elif spec.kind == "cmd":
        detector = CustomDetector(CommandModel(spec.target, "lidar"))
    else:
        raise InputError(
            f"{model} names a camera model; a LiDAR model is a weights file, python:... or cmd:..."
        )
    return LoadedDetector(str(model), device, precision, detector)


def as_detector(detector: AnyDetector) -> Detector:
    if isinstance(detector, str | Path):
        return load_detector(detector)
    if not is_user_code(detector) and hasattr(detector, "card"):
        return detector
    return CustomDetector(PythonModel(detector, "lidar"))


def model_record(detector: Detector, name: str | None = None) -> ModelRecord:
    """What results record about a detector. `name` replaces its own."""
    card = detector.card
    return ModelRecord(
        name=name or card.name,
        spec=getattr(detector, "spec", None),
        weights_sha256=card.weights_sha256,
        fingerprint=card.fingerprint,
        runtime=card.runtime,
        repaired=getattr(detector, "repaired", False),
    )


def weight_files(detector: Detector) -> list[Path]:
    """The files that a detector was loaded from, which no output may replace."""
    if not isinstance(detector, LoadedDetector) or (spec := ModelSpec.parse(detector.spec)).kind != "file":
        return []
    return [Path(spec.target), *filter(None, [spec.config])]
