"""Making a monitor from clean driving."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Unpack

import numpy as np

from askance.arrays import Array, Mask
from askance.camera.detectors import DEFAULT_MODEL, Detector, as_detector
from askance.camera.monitor.checks import CheckSet, full_name
from askance.camera.monitor.faults import fault_checks
from askance.camera.monitor.model_verification import require_recognisable
from askance.camera.monitor.monitor import Monitor
from askance.camera.monitor.probes import MAX_PROBES, Probe, drawn_probes, make_probes, probe_score
from askance.camera.monitor.settings import CameraSettings
from askance.camera.sources import Frame, Source, as_source
from askance.camera.sources.frames import batches
from askance.errors import InputError
from askance.execution.options import RunArguments, RunOptions
from askance.execution.progress import progress_bar
from askance.models.contract import naming_frames
from askance.monitoring.budgets import Budget
from askance.monitoring.evidence import FramePosition, ObservationCounter
from askance.monitoring.settings import MAX_CHECKS, CalibratedCheck, Calibration
from askance.monitoring.temporal import DEFAULT_RULE, Rule

# Recipes that end in these distances cannot score above 1.
_BOUNDED_DISTANCES = ("+map", "+soft")


def frame_counter(exclude: ObservationCounter[Frame] | None = None) -> ObservationCounter[Frame]:
    """A counter of evidence that leaves out the camera's faults, and the frames that `exclude` took."""
    return ObservationCounter(lambda frame: frame.image, fault_checks(), exclude)


def require_enough_frames(budget: Budget, source: Source, checks: int = 1) -> None:
    """Refuse too little data before the detector runs, if the source can be read twice."""
    source.require_end()
    counter = frame_counter()
    if source.live or not source.paths:
        return
    if not any(budget.is_supported(counter, checks) for _ in counter.usable(source)):
        budget.require_support(counter, checks)


@dataclass(frozen=True)
class _ScoreBatch:
    checks: CheckSet

    def __call__(self, batch: Sequence[tuple[Frame, FramePosition]]) -> list[list[float]]:
        """A row for each frame: the number of watched objects found in it, then each check's score."""
        names = [frame.name for frame, _ in batch]
        with naming_frames(names):
            inputs = self.checks.run_detector([frame.image for frame, _ in batch], names)
        return [
            [
                len(frame.watched(frame.original.confident(frame.min_score))),
                *self.checks.scores(frame).values(),
            ]
            for frame in inputs
        ]


def calibrate(
    source: Any,
    detector: Detector | Any = DEFAULT_MODEL,
    *,
    false_alarms: float | None = None,
    alarms_per_hour: float | None = None,
    protocol: str = "default",
    recipe: str | None = None,
    checks: Sequence[str] = (),
    rule: str = DEFAULT_RULE,
    classes: Sequence[str] | None = None,
    probes: Any = None,
    will_save: bool = False,
    seed: int = 0,
    limit: int | None = None,
    **run: Unpack[RunArguments],
) -> Monitor:
    """A monitor whose thresholds meet a budget on driving like `source`, which must be free of attacks.

    Its checks are `recipe` and `checks` or, with neither, the protocol's recipe. They share one budget:
    `false_alarms`, the percentage of clean frames that may be suspicious (1 by default), or else
    `alarms_per_hour`. A budget that the data cannot support is refused.

    The monitor recognises a user's own model by its answers on drawn images. For a model that finds nothing
    in those, `probes` is a source of images to store instead. A model that cannot be recognised is refused
    by `Monitor.save` or, with `will_save`, before the work.
    """
    options, budget = RunOptions(**run), Budget.of(false_alarms, alarms_per_hour)
    frames, chosen_rule = as_source(source, limit), Rule.parse(rule)
    names = _check_names(recipe, checks, protocol)
    require_enough_frames(budget, frames, len(names))
    check_set = CheckSet.of(as_detector(detector), names, classes, seed)
    model, counter, rows = check_set.detector, frame_counter(), []

    usable = counter.usable(frames)
    first = list(islice(usable, MAX_PROBES))
    stored_probes = _probes(model, [frame.image for frame, _ in first], probes, frames.bit_depth)
    if will_save and first:
        require_recognisable(model, stored_probes)

    clean = batches(chain(first, usable), model.batch_size)
    with progress_bar("Calibrating", frames.count, options.progress) as advance:
        for scored in options.pool.map(_ScoreBatch(check_set), clean, gpu=model.on_gpu):
            rows += scored
            advance(len(scored))
    table = np.reshape(rows, (-1, 1 + len(names)))
    has_objects, scores = table[:, 0] > 0, table[:, 1:]
    thresholds, bound = budget.thresholds(scores, counter, chosen_rule)
    if not has_objects.any():
        raise InputError(
            f"{model.name} finds nothing to watch in any of these frames, so they say nothing about "
            "how it behaves in traffic. Check the model and --classes, or calibrate on driving in traffic"
        )

    calibrated = [
        CalibratedCheck(
            name=name, threshold=threshold, probe_score=_probe_score(check_set, name, stored_probes)
        )
        for name, threshold in zip(names, thresholds, strict=True)
    ]
    calibration = Calibration(
        sources=frames.name,
        data_sha256=counter.digest.hexdigest(),
        frames=len(counter.places),
        observations=counter.observations,
        hours=counter.hours,
        budget=budget.amount,
        budget_unit="alarms per hour" if budget.hourly else "percent of frames",
        bound=bound,
        notes=[*counter.notes, *_caveats(has_objects, calibrated)],
    )
    settings = CameraSettings(
        models=[model.record()],
        model_version=model.stated_version,
        probes=stored_probes,
        bit_depth=frames.bit_depth,
        seed=seed,
        checks=calibrated,
        classes=check_set.classes,
        rule=str(chosen_rule),
        calibration=calibration,
    )
    # This is the very object that was calibrated, so it need not answer the probes again.
    monitor = Monitor(settings.model_copy(update={"probes": []}), model, checks=names)
    monitor.settings, monitor.model_verified = settings, True
    return monitor


def _probes(model: Detector, frames: Sequence[Array], source: Any, bit_depth: int | None) -> list[Probe]:
    """Probes for user code, from the user's `source` or else from drawings. Other models have hashes."""
    if not (model.user_code and frames):
        return []
    if source is None:
        return drawn_probes(model, frames)
    return make_probes(model, [frame.image for frame in as_source(source, MAX_PROBES, bit_depth=bit_depth)])


def _probe_score(checks: CheckSet, name: str, probes: Sequence[Probe]) -> float | None:
    """None also if the check's score varies, or if it cannot take the probe."""
    with suppress(InputError):
        scores = {probe_score(checks, name, probes) for _ in range(3)}
        return scores.pop() if len(scores) == 1 else None
    return None


def _check_names(recipe: str | None, checks: Sequence[str], protocol: str) -> list[str]:
    if protocol not in ("default", "paper"):
        raise InputError(f"the protocol is default or paper, not {protocol!r}")
    if isinstance(checks, str) or not all(isinstance(name, str) for name in checks):
        raise InputError("checks must be a list of names; give a check of your own one with CHECKS.register")
    given = [recipe, *checks] if recipe else checks or [protocol]
    names = list(dict.fromkeys(map(full_name, given)))
    if len(names) > MAX_CHECKS:
        raise InputError(f"a monitor has up to {MAX_CHECKS} checks, not {len(names)}")
    return names


def _caveats(has_objects: Mask, checks: Sequence[CalibratedCheck]) -> Iterator[str]:
    if has_objects.mean() < 0.5:
        yield (
            f"Only {has_objects.sum():,} frames have an object in them. "
            "In traffic, false alarms may be more common."
        )
    for check in checks:
        if check.name.endswith(_BOUNDED_DISTANCES) and check.threshold >= 1:
            yield (
                f"The check {check.name} will never raise an alarm: clean frames reach its greatest "
                "distance too often for the budget. Choose another recipe."
            )
