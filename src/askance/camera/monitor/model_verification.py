"""Telling whether a detector and checks are the ones that a monitor was calibrated for."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from askance.camera.detectors import Detector, load_detector
from askance.camera.detectors.onnx_layouts import YOLOV5, UnknownLayoutError
from askance.camera.monitor.checks import CheckSet
from askance.camera.monitor.probes import Probe, probe_score
from askance.camera.monitor.settings import CameraSettings
from askance.errors import InputError
from askance.models.record import ModelRecord

_CALIBRATE_AGAIN = "A threshold holds for one model only: calibrate again"


def spec_of(saved: ModelRecord) -> str:
    """The text that loads a recorded model. Version 1 files keep it as the name."""
    return saved.spec or saved.name


def runs_code(saved: ModelRecord) -> bool:
    return spec_of(saved).startswith(("python:", "cmd:"))


def load_as_recorded(saved: ModelRecord, model: str | Path, **options: Any) -> Detector:
    """`model` at the recorded size, and in the recorded layout if its file does not tell its own."""
    try:
        return load_detector(model, size=saved.input_size, **options)
    except UnknownLayoutError:
        # Version 1 read every such file as YOLOv5's.
        layout = (saved.preprocessing or YOLOV5.name).partition(",")[0]
        return load_detector(f"{model}@{layout}", size=saved.input_size, **options)


def as_calibrated(saved: ModelRecord, detector: Detector) -> Detector:
    """`detector` with the preprocessing under which a monitor's thresholds were set."""
    return detector.as_in_version_1() if saved.preprocessing is None else detector


def _require_same_record(saved: ModelRecord, detector: Detector) -> None:
    """Refuse a detector whose hashes or input size differ. Users' code need not have every hash."""
    hashes = [(saved.weights_sha256, detector.weights_sha256), (saved.source_sha256, detector.source_sha256)]
    if runs_code(saved) and detector.user_code:
        hashes = [pair for pair in hashes if None not in pair]
    if any(stored != given for stored, given in hashes):
        raise InputError(
            f"the monitor was calibrated for {saved.name}, and {detector.name} has another hash. "
            f"{_CALIBRATE_AGAIN}"
        )
    if saved.input_size != detector.input_size:
        raise InputError(
            f"the monitor was calibrated at input size {saved.input_size}, and the detector has "
            f"{detector.input_size}; load it at that size, or calibrate again"
        )
    if saved.preprocessing not in (None, detector.preprocessing):
        raise InputError(
            f"the monitor was calibrated for a model read as {saved.preprocessing!r}, and {detector.name} "
            f"is read as {detector.preprocessing!r}; load it in that way, or calibrate again"
        )


def verify_model(settings: CameraSettings, detector: Detector) -> bool:
    """Refuse a detector that is not the calibrated one. Gives False if the settings cannot tell."""
    _require_same_record(settings.model, detector)
    if not detector.user_code:
        return True
    # The tensors that can be found in user code may be only part of its model, so more is compared.
    saved, stated = settings.model_version, detector.stated_version
    if saved and (saved != stated if stated else not settings.probes):
        raise InputError(
            f"the monitor was calibrated for version {saved!r} of {settings.model.name}, and {detector.name} "
            f"states {stated!r}. {_CALIBRATE_AGAIN}"
        )
    if not all(probe.matches(detector) for probe in settings.probes):
        raise InputError(
            f"{detector.name} answers the monitor's probe images differently from the model that was "
            f"calibrated, so its weights, settings or precision have changed. {_CALIBRATE_AGAIN}"
        )
    return bool(settings.probes or saved or (settings.model.weights_sha256 and detector.weights_sha256))


def verify_checks(settings: CameraSettings, checks: CheckSet) -> None:
    """Refuse a user's check whose score on the probe has moved by more than rounding explains."""
    for check in settings.checks:
        if check.probe_score is None or (score := probe_score(checks, check.name, settings.probes)) is None:
            continue
        if not math.isclose(score, check.probe_score, rel_tol=0.02, abs_tol=0.02 * abs(check.threshold)):
            raise InputError(
                f"the check {check.name} scores {score:g} on the monitor's probe image, and scored "
                f"{check.probe_score:g} when it was calibrated, so it has changed: calibrate again"
            )


def require_recognisable(detector: Detector, probes: Sequence[Probe]) -> None:
    """Refuse a model that a saved monitor could not tell from a changed one."""
    if detector.user_code and not (probes or detector.stated_version or detector.weights_sha256):
        raise InputError(
            f"a saved monitor could not tell whether {detector.name} has changed: it finds nothing in the "
            "probe images, or its answers vary from call to call. If the model works, give it a "
            "`fingerprint` attribute that changes with its weights. Or name an image in which it finds "
            "objects with --probe (probes= in Python), which is then stored in the file"
        )


def unverified_note(detector: Detector) -> str:
    return (
        f"This monitor holds no probe images, fingerprint or weights hash of {detector.name}, so it cannot "
        "tell whether that model has changed, and each verdict says model_verified: false. Calibrate again, "
        "into a new file."
    )
