"""The run-time monitor: frame → views → detector → distance → temporal rule → verdict."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Array
from askance.camera.detectors import Detector, as_detector, load_detector
from askance.camera.images import as_rgb, size_of
from askance.camera.monitor.faults import FaultWatch
from askance.camera.monitor.guard import Guard, Verdict
from askance.camera.monitor.settings import ModelRecord, MonitorSettings
from askance.camera.recipes import Recipe, look
from askance.camera.sources import Frame, as_source
from askance.errors import InputError
from askance.io.output import whole_file
from askance.models.specs import ModelSpec
from askance.monitoring.temporal import Rule


class Monitor:
    """Watches one camera. Make one with `calibrate` or `Monitor.load`.

    Views are drawn from a secret seed. Give a `seed` only to repeat a run.
    """

    def __init__(self, settings: MonitorSettings, detector: Detector, seed: int | None = None) -> None:
        settings.model.check(detector)
        for name in settings.classes or ():
            detector.class_indices(name)
        self.settings, self.detector = settings, detector
        self._recipe, self._rng = Recipe.parse(settings.recipe), np.random.default_rng(seed)
        self.reset()

    @classmethod
    def load(
        cls,
        path: str | Path,
        detector: Any = None,
        *,
        device: str | None = None,
        precision: str | None = None,
        seed: int | None = None,
    ) -> "Monitor":
        """`detector`, a model or its name, replaces the file's. Code that a file names is never run.

        The model runs in the precision that it was calibrated in, unless `precision` says otherwise.
        """
        settings = MonitorSettings.read(Path(path))
        saved = settings.model
        if detector is None:
            detector = _named_model(saved, path)
        if isinstance(detector, str | Path):
            detector = load_detector(
                detector,
                size=saved.input_size,
                min_score=saved.min_score,
                device=device,
                precision=precision or saved.precision,
            )
        return cls(settings, as_detector(detector, size=saved.input_size, device=device), seed)

    def save(self, path: str | Path) -> None:
        MonitorSettings.check_destination(Path(path))
        with whole_file(Path(path)) as partial:
            partial.write_text(self.settings.model_dump_json(indent=2) + "\n", "utf-8")

    def reset(self) -> None:
        """Forget the frames so far, as at the start of another drive."""
        self._guard = Guard(self.settings.threshold, Rule.parse(self.settings.rule), self.settings.tracker)
        self._faults = FaultWatch()
        self._last: tuple[bytes, Verdict] | None = None

    def update(self, rgb_frame: ArrayLike) -> Verdict:
        """Judge the next frame. Boxes are in its own pixels."""
        image = as_rgb(rgb_frame, "the frame")
        working = self.detector.shrink(image)
        if fault := self._faults.update(working):
            self._last = None
            return self._guard.report_fault(fault)
        # A frame that is shown again is no new evidence, or a picture that freezes could raise the alarm.
        content = working.tobytes()
        if self._last is None or self._last[0] != content:
            self._last = content, self._judge(working, size_of(image))
        return self._last[1]

    def _judge(self, working: Array, size: tuple[int, int]) -> Verdict:
        [sight] = look(self.detector, [working], self._recipe.views, lambda *_: self._rng)
        min_score = self.settings.model.min_score
        distance = self._recipe.measure(sight, min_score, self.settings.classes)
        return self._guard.update(distance, sight.original.confident(min_score).moved(size))

    def watch(self, source: Any) -> Iterator[tuple[Frame, Verdict]]:
        """Each frame of `source` with its verdict, starting afresh at each video or sequence."""
        sequence = None
        for frame in as_source(source):
            if frame.sequence != sequence:
                self.reset()
            sequence = frame.sequence
            yield frame, self.update(frame.image)


def _named_model(saved: ModelRecord, path: str | Path) -> str:
    advice = "name it yourself: --model on the command line, or detector= in Python"
    if saved.is_code:
        raise InputError(
            f"{path} was calibrated for {saved.name!r}, and a monitor's file never runs code. "
            f"If you trust it, {advice}"
        )
    try:
        ModelSpec.parse(saved.name)
    except InputError:
        raise InputError(f"the model of {path} is no longer at {saved.name!r}; {advice}") from None
    return saved.name
