"""Making a monitor from clean driving."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from askance.arrays import Mask
from askance.camera.detectors import DEFAULT_MODEL, Detector, as_detector
from askance.camera.monitor.budgets import DEFAULT_FALSE_ALARMS, Budget
from askance.camera.monitor.monitor import Monitor
from askance.camera.monitor.settings import Calibration, ModelRecord, MonitorSettings
from askance.camera.monitor.tally import Tally
from askance.camera.recipes import Recipe, RecipeSet
from askance.camera.sources import Frame, as_source
from askance.camera.sources.sequences import Place, batches
from askance.errors import InputError
from askance.execution.pool import Pool
from askance.execution.progress import progress_bar
from askance.execution.provenance import Environment
from askance.monitoring.temporal import DEFAULT_RULE, Rule

# These distances cannot pass 1.
_BOUNDED_DISTANCES = ("map", "soft")


@dataclass(frozen=True)
class _CleanWork:
    panel: RecipeSet

    def __call__(self, batch: Sequence[tuple[Frame, Place]]) -> list[tuple[float, bool]]:
        """Each frame's distance, and whether the detector found something to watch in it."""
        sights = self.panel.look([frame.image for frame, _ in batch], [frame.name for frame, _ in batch])
        [name] = self.panel.recipes
        return [(self.panel.measure(sight)[name], self.panel.sees_something(sight)) for sight in sights]


def calibrate(
    source: Any,
    detector: Detector | Any = DEFAULT_MODEL,
    *,
    false_alarms: float | None = None,
    alarms_per_hour: float | None = None,
    protocol: str = "default",
    recipe: str | None = None,
    rule: str = DEFAULT_RULE,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    limit: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Monitor:
    """A monitor whose threshold meets a budget on driving like `source`, which must be free of attacks.

    The budget is `false_alarms`, the percentage of clean frames that may be suspicious (1 by default),
    or else `alarms_per_hour`. One that the data cannot support is refused.
    """
    if false_alarms is not None and alarms_per_hour is not None:
        raise InputError("give one budget: false alarms as a percentage of frames, or alarms per hour")
    per_frame = DEFAULT_FALSE_ALARMS if false_alarms is None else false_alarms
    budget = Budget(per_frame) if alarms_per_hour is None else Budget(alarms_per_hour, hourly=True)
    frames, chosen_rule, name = as_source(source, limit), Rule.parse(rule), recipe or protocol
    budget.check_early(frames)
    panel = RecipeSet.of(as_detector(detector), [name], classes, seed)
    tally, measured = Tally(), []
    items = batches(tally.usable(frames), panel.detector.batch_size)
    with progress_bar("Calibrating", frames.count, progress) as advance:
        for results in Pool(workers, ray).map(_CleanWork(panel), items, gpu=panel.detector.on_gpu):
            measured += results
            advance(len(results))
    distances, occupied = np.reshape(measured, (-1, 2)).T
    threshold, bound = budget.settle(distances, tally, chosen_rule)
    if not occupied.any():
        raise InputError(
            f"{panel.detector.name} finds nothing to watch in any of these frames, so they say nothing about "
            "how it behaves in traffic. Check the model and --classes, or calibrate on driving in traffic"
        )
    calibration = Calibration(
        sources=frames.name,
        data_sha256=tally.digest.hexdigest(),
        seed=seed,
        frames=len(tally.places),
        observations=tally.observations,
        hours=tally.hours,
        budget=budget.amount,
        budget_unit="alarms per hour" if budget.hourly else "percent of frames",
        bound=bound,
        notes=[*tally.notes, *_caveats(occupied > 0, threshold, panel.recipes[name])],
    )
    settings = MonitorSettings(
        model=ModelRecord.of(panel.detector),
        recipe=name,
        classes=panel.classes,
        threshold=threshold,
        rule=str(chosen_rule),
        calibration=calibration,
        environment=Environment.current(),
    )
    return Monitor(settings, panel.detector)


def _caveats(occupied: Mask, threshold: float, recipe: Recipe) -> Iterator[str]:
    if occupied.mean() < 0.5:
        yield (
            f"Only {occupied.sum():,} frames have an object in them. "
            "In traffic, false alarms may be more common."
        )
    if recipe.distance in _BOUNDED_DISTANCES and threshold >= 1:
        yield (
            f"This monitor will never raise an alarm: clean frames reach the greatest {recipe.distance} "
            "distance too often for the budget. Choose another recipe."
        )
