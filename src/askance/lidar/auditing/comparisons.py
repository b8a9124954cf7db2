"""Compares two models in pairs: on the same objects, and on the same frames."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from askance.arrays import Array, Ints, Mask
from askance.lidar.auditing.outcomes import AttackOutcomes, ModelOutcomes
from askance.lidar.auditing.rare_events import count_mean, paired_change
from askance.lidar.auditing.resampling import ResamplingUnits
from askance.lidar.auditing.results import AuditResults, Comparison, Difference, Row, bounded
from askance.lidar.datasets.evaluation import frames_of


class Pair(NamedTuple):
    """What two rows hold for each object, or each frame, that counts in one figure."""

    counted: Mask
    before: Array
    now: Array

    @classmethod
    def of(cls, before: Array, now: Array, counted: Mask | None = None) -> "Pair":
        counted = np.ones(len(now), bool) if counted is None else counted
        return cls(counted, before[counted], now[counted])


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


def _comparison(other: Row, row: Row, units: ResamplingUnits, members: Mask) -> Comparison:
    differences, frames = {}, frame_pairs(other, row)
    for figure, (counted, before, now) in (object_pairs(other, row) | frames).items():
        if figure in frames:
            estimate = partial(count_mean, units.by_frame.resampling, units.by_frame.frame_units)
        else:
            estimate = partial(units.resampling.rate, units.of_objects[members][counted])
        change, scale = paired_change(estimate, before, now), 1 if figure in frames else 100
        gains = (now.astype(int) - before) * (1 if figure == "recall" else -1)
        differences[figure] = Difference(
            value=scale * now.mean(),
            other=scale * before.mean(),
            difference=change.value,
            difference_ci=bounded(change.interval, *(() if figure in frames else (-100, 100))),
            won=gains.clip(min=0).sum(),
            lost=(-gains).clip(min=0).sum(),
        )
    return Comparison(
        model=row.model, other=other.model, class_name=row.class_name, attack=row.attack, figures=differences
    )


def compare_models(
    results: AuditResults, models: Sequence[ModelOutcomes], units: ResamplingUnits
) -> Iterator[Comparison]:
    """Each repaired model against its plain self, and each further model against the first."""
    if not results.labelled:
        # Each model is then scored on boxes of its own.
        return
    first, *rest = results.judged_models
    rows = {(row.model, row.class_name, row.attack): row for row in results.rows}
    for model, other in (*results.plain_models.items(), *((name, first) for name in rest)):
        for row in results.select(model):
            if before := rows.get((other, row.class_name, row.attack)):
                yield _comparison(before, row, units, models[0].labels.objects.labels == row.class_name)
