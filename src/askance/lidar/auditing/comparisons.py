"""Compares two models in pairs: on the same objects, and on the same frames."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from askance.arrays import Array, Ints, Mask
from askance.lidar.auditing.outcomes import AttackOutcomes
from askance.lidar.auditing.rare_events import count_mean, paired_change
from askance.lidar.auditing.resampling import ResamplingUnits
from askance.lidar.auditing.results import AuditResults, Comparison, Difference, Row, bounded
from askance.lidar.classes import find_class
from askance.lidar.datasets.evaluation import Evaluation, frames_of
from askance.lidar.datasets.label_table import LabelTable
from askance.metrics.intervals import Estimate, Resampling

#: The dataset's own benchmark, by model and attack.
Evaluations = Mapping[str, Mapping[str, Evaluation]]


class Pair(NamedTuple):
    """What two rows hold for each object, or each frame, that counts in one figure."""

    counted: Mask
    before: Array
    now: Array

    @classmethod
    def of(cls, before: Array, now: Array, counted: Mask | None = None) -> "Pair":
        counted = np.ones(len(now), bool) if counted is None else counted
        return cls(counted, before[counted], now[counted])

    @property
    def rises(self) -> Ints:
        return np.asarray(self.now.astype(int) - self.before)


def object_pairs(before: Row, now: Row) -> dict[str, Pair]:
    """By figure, for those that both rows hold."""
    pairs = {"recall": Pair.of(before.found, now.found)}
    judged, hazards, turned = (
        [mask for row in (before, now) if (mask := row.per_object(name)) is not None]
        for name in ("judged", "hazard", "reversed")
    )
    if len(judged) == len(hazards) == len(turned) == 2:
        # An object that only one model looks far enough to see is a hazard for the other.
        old, new = (hazard | ~seen for hazard, seen in zip(hazards, judged, strict=True))
        pairs["hazard"] = Pair.of(old, new, judged[0] | judged[1])
        # Otherwise a model would be blamed for the heading of an object that the other has no box for.
        pairs["reversed"] = Pair.of(turned[0], turned[1], ~old & ~new)
    return {figure: pair for figure, pair in pairs.items() if pair.counted.any()}


def frame_pairs(before: Row, now: Row) -> dict[str, Pair]:
    """The same for the figures that count boxes in each frame."""
    pairs = {}
    for name in ("phantom", "faint_phantom"):
        if (old := before.per_frame(name)) is not None and (new := now.per_frame(name)) is not None:
            pairs[f"{name}s_per_frame"] = Pair.of(old, new)
    return pairs


def frame_precisions(attack: AttackOutcomes, class_name: str, outcomes: Array, frames: Ints) -> Array:
    """For each object of a class, the precision of its frame's boxes down to its own, from 0 to 255.

    It is 0 for a lost object. The mean is an AP whose terms, unlike a benchmark's, each depend on one frame,
    so that two audits can be paired.
    """
    detections, starts = attack.detections()
    own, found = detections.labels == class_name, outcomes["found"]
    # NumPy orders complex numbers by their real part first: by frame, and then by falling score.
    hits = frames[found] - 1j * outcomes["score"][found]
    boxes = frames_of(starts)[own] - 1j * detections.scores[own].astype(np.float32)
    hits_so_far, boxes_so_far = (
        np.searchsorted(ranked, hits, side="right") - np.searchsorted(ranked.real, hits.real)
        for ranked in (np.sort(hits), np.sort(boxes))
    )
    precisions = np.zeros(len(found), np.uint8)
    precisions[found] = np.rint(255 * hits_so_far / np.maximum(boxes_so_far, hits_so_far))
    return precisions


def _differences(other: Row, row: Row, units: ResamplingUnits, members: Mask) -> dict[str, Difference]:
    """By figure, for those that count objects or frames. `members` are the objects of the rows' class."""

    def difference(pair: Pair, change: Estimate, scale: int, gains: Ints, *bounds: float) -> Difference:
        return Difference(
            value=scale * pair.now.mean(),
            other=scale * pair.before.mean(),
            difference=change.value,
            difference_ci=bounded(change.interval, *bounds),
            won=gains.clip(min=0).sum(),
            lost=(-gains).clip(min=0).sum(),
        )

    differences = {}
    for figure, pair in object_pairs(other, row).items():
        rate = partial(units.resampling.rate, units.of_objects[members][pair.counted])
        gains = pair.rises if figure == "recall" else -pair.rises
        differences[figure] = difference(pair, paired_change(rate, *pair[1:]), 100, gains, -100, 100)
    for figure, pair in frame_pairs(other, row).items():
        mean = partial(count_mean, units.by_frame.resampling, units.by_frame.frame_units)
        differences[figure] = difference(pair, paired_change(mean, *pair[1:]), 1, -pair.rises)
    return differences


def _ap_difference(
    other: Row, row: Row, evaluations: Evaluations, resampling: Resampling
) -> Difference | None:
    """The benchmark's own figure. Both models' replicates drew the same drives."""
    scored = [evaluations[each.model][each.attack].headline_intervals for each in (other, row)]
    if not (name := find_class(row.class_name, scored[0])) or other.ap is None or row.ap is None:
        return None
    (before, now), change = (intervals[name] for intervals in scored), row.ap - other.ap
    interval = bounded(
        resampling.interval(now.replicates - before.replicates, change, now.unit_count), -100, 100
    )
    return Difference(
        value=row.ap, other=other.ap, difference=change, difference_ci=interval, won=None, lost=None
    )


def compare_models(
    results: AuditResults, labels: LabelTable, units: ResamplingUnits, evaluations: Evaluations
) -> Iterator[Comparison]:
    """Each repaired model against its plain self, and each further model against the first."""
    if not results.labelled:
        # Each model is then scored on boxes of its own.
        return
    first, *rest = results.judged_models
    for model, other in (*results.plain_models.items(), *((name, first) for name in rest)):
        for row in results.select(model):
            for before in results.select(other, row.class_name, row.attack):
                figures = _differences(before, row, units, labels.objects.labels == row.class_name)
                if ap := _ap_difference(before, row, evaluations, units.by_frame.resampling):
                    figures["ap"] = ap
                yield Comparison(
                    model=model, other=other, class_name=row.class_name, attack=row.attack, figures=figures
                )
