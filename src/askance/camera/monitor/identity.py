"""Telling whether a detector is the one that a monitor was calibrated for."""

from askance.camera.detectors import Detector
from askance.errors import InputError
from askance.models.record import ModelRecord


def runs_code(saved: ModelRecord) -> bool:
    return saved.name.startswith(("python:", "cmd:"))


def require_same_record(saved: ModelRecord, detector: Detector) -> None:
    """Refuse a detector whose hashes or input size differ. Users' code need not have every hash."""
    hashes = [(saved.weights_sha256, detector.sha256), (saved.source_sha256, detector.source_sha256)]
    if runs_code(saved) and detector.user_code:
        hashes = [pair for pair in hashes if None not in pair]
    if any(stored != given for stored, given in hashes):
        raise InputError(
            f"the monitor was calibrated for {saved.name}, and {detector.name} has another hash. "
            "A threshold holds for one model only: calibrate again"
        )
    if saved.input_size != detector.input_size:
        raise InputError(
            f"the monitor was calibrated at input size {saved.input_size}, and the detector has "
            f"{detector.input_size}; load it at that size, or calibrate again"
        )
