"""Telling whether a detector is the one that a monitor was calibrated for."""

from collections.abc import Sequence

from askance.camera.detectors import Detector
from askance.camera.monitor.probes import Probe
from askance.camera.monitor.settings import CameraSettings
from askance.errors import InputError
from askance.models.record import ModelRecord

_CALIBRATE_AGAIN = "A threshold holds for one model only: calibrate again"


def spec_of(saved: ModelRecord) -> str:
    """The text that loads a recorded model. Version 1 files keep it as the name."""
    return saved.spec or saved.name


def runs_code(saved: ModelRecord) -> bool:
    return spec_of(saved).startswith(("python:", "cmd:"))


def _require_same_record(saved: ModelRecord, detector: Detector) -> None:
    """Refuse a detector whose hashes or input size differ. Users' code need not have every hash."""
    hashes = [(saved.weights_sha256, detector.sha256), (saved.source_sha256, detector.source_sha256)]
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


def verify_model(settings: CameraSettings, detector: Detector) -> bool:
    """Refuse a detector that is not the calibrated one. Gives False if the settings cannot tell."""
    _require_same_record(settings.model, detector)
    if not detector.user_code:
        return True
    # The tensors that can be found in user code may be only part of its model, so their hash proves nothing.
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
    # A version 1 file keeps a stated hash as the hash of the weights.
    return bool(settings.probes or saved or (stated and stated == settings.model.weights_sha256))


def require_recognisable(detector: Detector, probes: Sequence[Probe]) -> None:
    """Refuse a model that a saved monitor could not tell from a changed one."""
    if detector.user_code and not (probes or detector.stated_version):
        raise InputError(
            f"a saved monitor could not tell whether {detector.name} has changed: it finds nothing in the "
            "probe images, or answers differently each time. Name an image in which it finds objects with "
            "--probe (probes= in Python), which is then stored in the file; or give the model a "
            "`fingerprint` attribute that changes with its weights"
        )
