"""The run-time monitor: frame → detector → checks → temporal rule → verdict."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Array
from askance.camera.detectors import Detector, as_detector
from askance.camera.images import DepthConverter, size_of, three_channels
from askance.camera.monitor.checks import CheckSet, full_name, make_check
from askance.camera.monitor.faults import fault_checks
from askance.camera.monitor.model_verification import (
    as_calibrated,
    load_as_recorded,
    require_recognisable,
    runs_code,
    spec_of,
    unverified_note,
    verify_checks,
    verify_model,
)
from askance.camera.monitor.settings import CameraSettings
from askance.camera.monitor.verdict import AlarmAndTracker, Verdict
from askance.camera.sources import Frame, as_source
from askance.errors import InputError
from askance.io.output import output_file
from askance.models.contract import naming_frames
from askance.models.record import ModelRecord
from askance.models.specs import ModelSpec
from askance.monitoring.temporal import Rule
from askance.monitoring.verdict import STALLED

OUTPUT_KIND = "camera calibrate"
# The time step assumed when a frame has no timestamp, or an earlier one than the last. It is long because the
# frame rate may be low: tracks then coast for five frames.
_UNTIMED_FRAME_S = 0.4


class Monitor:
    """Watches one camera. Make one with `calibrate` or `Monitor.load`.

    The random changes that make a frame's views come from a secret seed, so that an attacker cannot predict
    them. Give a `seed` only to repeat a run. `checks` must list each of the settings' `python:` checks, as
    consent to run its code.
    """

    def __init__(
        self,
        settings: CameraSettings,
        detector: Detector,
        seed: int | None = None,
        *,
        checks: Sequence[str] = (),
    ) -> None:
        settings.require_named_again([full_name(name) for name in checks])
        detector = as_calibrated(settings.model, detector)
        #: False if the settings hold nothing by which to tell that `detector` is the calibrated model.
        self.model_verified = verify_model(settings, detector)
        for name in settings.classes or ():
            detector.class_indices(name)
        self.settings, self.detector, self._rng = settings, detector, np.random.default_rng(seed)
        made = {check.name: make_check(check.name) for check in settings.checks}
        self._checks = CheckSet(detector, made, settings.classes, settings.min_score)
        verify_checks(settings, self._checks)
        self.reset()

    @classmethod
    def load(
        cls,
        path: str | Path,
        detector: Any = None,
        *,
        checks: Sequence[str] = (),
        device: str | None = None,
        precision: str | None = None,
        seed: int | None = None,
    ) -> "Monitor":
        """Open a monitor's file. Code that it names is run only if `detector` or `checks` names it again.

        `detector`, a model or its name, replaces the file's. The model runs in the precision that it was
        calibrated in, unless `precision` says otherwise.
        """
        settings = CameraSettings.read(Path(path))
        saved = settings.model
        if detector is None:
            detector = _saved_model(saved, path)
        if isinstance(detector, str | Path):
            detector = load_as_recorded(
                saved,
                detector,
                min_score=settings.min_score,
                device=device,
                precision=precision or _saved_precision(saved),
            )
        return cls(settings, as_detector(detector, size=saved.input_size, device=device), seed, checks=checks)

    def save(self, path: str | Path) -> None:
        # A version 1 monitor that cannot verify its model may still be saved as it is.
        if self.model_verified:
            require_recognisable(self.detector, self.settings.probes)
        with output_file(path, OUTPUT_KIND) as partial:
            partial.write_text(self.settings.to_text(), "utf-8")

    @property
    def notes(self) -> list[str]:
        """What to tell the user before watching."""
        return [] if self.model_verified else [unverified_note(self.detector)]

    def reset(self) -> None:
        """Forget the frames so far, as at the start of another drive."""
        self._fault_checks, self._to_8_bits = fault_checks(), DepthConverter(self.settings.bit_depth)
        self._tracking = AlarmAndTracker(Rule.parse(self.settings.rule), self.settings.tracker)
        self._time_s: float | None = None
        self._size: tuple[int, int] | None = None
        #: The last frame's pixels and its verdict, unless it was a sensor fault.
        self._last: tuple[bytes, Verdict] | None = None

    def update(self, rgb_frame: ArrayLike, time_s: float | None = None) -> Verdict:
        """Judge the next frame. Boxes are in its own pixels.

        `time_s` is when it was taken, which limits how long tracks coast. The default is the time of this
        call, which is right for a live camera. Give the frames' own times for a recording.
        """
        image = self._to_8_bits(three_channels(rgb_frame, "the frame"), "the frame")
        elapsed_s = self._advance_clock(time_s)
        fault, fault_results = self._fault_checks(image)
        if fault:
            self._last, verdict = None, self._tracking.report_fault(fault, elapsed_s)
        else:
            verdict = self._judge(image, elapsed_s)
        return replace(verdict, fault_checks=tuple(fault_results), model_verified=self.model_verified)

    def _judge(self, image: Array, elapsed_s: float) -> Verdict:
        resized, size = self.detector.shrink(image), size_of(image)
        if size != self._size:
            self._size, self._last = size, None
            self._tracking.tracker.drop_all()
        # A frame that is shown again is no new evidence, or a picture that freezes could raise the alarm.
        pixels = resized.tobytes()
        if self._last is not None and self._last[0] == pixels:
            return self._tracking.repeat(self._last[1], elapsed_s)

        # Run the detector on the frame and on its squeezed copies.
        [check_input] = self._checks.run_detector([resized], [""], self._rng)
        found = check_input.original.confident(check_input.min_score).transformed(size)
        # Score each check against its threshold.
        results = [
            self._checks.result(check.name, check.threshold, check_input, size)
            for check in self.settings.checks
        ]
        # Update the alarm and the tracks.
        verdict = self._tracking.update(results, found, elapsed_s)
        self._last = pixels, verdict
        return verdict

    def stalled(self, time_s: float | None = None) -> Verdict:
        """The verdict for a moment at which a frame is overdue. `time_s` is as for `update`."""
        self._last, verdict = None, self._tracking.report_fault(STALLED, self._advance_clock(time_s))
        return replace(verdict, model_verified=self.model_verified)

    def _advance_clock(self, time_s: float | None) -> float:
        """The seconds since the last call."""
        before, self._time_s = self._time_s, time.monotonic() if time_s is None else time_s
        if before is None:
            return 0.0
        return self._time_s - before if self._time_s > before else _UNTIMED_FRAME_S

    def watch(self, source: Any) -> Iterator[tuple[Frame, Verdict]]:
        """Each frame of `source` with its verdict, starting afresh at each video or sequence.

        While a live source is silent, this gives its stall markers, each with a `stalled` verdict.
        """
        sequence = None
        for frame in as_source(source, bit_depth=self.settings.bit_depth).with_stalls():
            if frame.sequence != sequence:
                self.reset()
            sequence = frame.sequence
            time_s = (self._time_s or 0) + _UNTIMED_FRAME_S if frame.time_s is None else frame.time_s
            with naming_frames([frame.name]):
                verdict = self.stalled(time_s) if frame.stalled else self.update(frame.image, time_s)
            yield frame, verdict


def _saved_model(saved: ModelRecord, path: str | Path) -> str:
    """The text that loads the file's model, if that runs no code."""
    advice = "name it yourself: --model on the command line, or detector= in Python"
    if runs_code(saved):
        raise InputError(
            f"{path} was calibrated for {spec_of(saved)!r}, and a monitor's file never runs code. "
            f"If you trust it, {advice}"
        )
    try:
        ModelSpec.parse(spec_of(saved))
    except InputError:
        raise InputError(f"the model of {path} is no longer at {spec_of(saved)!r}; {advice}") from None
    return spec_of(saved)


def _saved_precision(saved: ModelRecord) -> str:
    """What to ask of `load_detector`. Users' code and ONNX files set their own."""
    named = (saved.runtime or "").rpartition(", ")[2]
    return named if named in ("bfloat16", "float16") and not runs_code(saved) else "float32"
