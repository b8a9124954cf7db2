"""The figures of harm in a row: hazards, outcomes and phantoms."""

from functools import partial
from typing import Any

import numpy as np

from askance.arrays import Array, Ints, Mask
from askance.lidar.auditing.outcomes import AttackOutcomes, ModelOutcomes, Standing
from askance.lidar.auditing.rare_events import count_mean, paired_change
from askance.lidar.auditing.resampling import ResamplingUnits
from askance.lidar.auditing.results import CLEAN, encoded, with_interval
from askance.lidar.auditing.track_metrics import Tracks
from askance.lidar.classes import find_class
from askance.lidar.datasets import Dataset, FrameResampling
from askance.lidar.harm.hazards import Outcome
from askance.metrics.intervals import Resampling

_LEFT_OUT = {
    Standing.BEYOND_RANGE: "beyond its range",
    Standing.WITHOUT_POINTS: "without a point in the clean scan",
}


def standing_counts(outcomes: Array) -> dict[str, Any]:
    counts = np.bincount(outcomes["standing"], minlength=len(Standing))
    return {f"objects_{standing.name.lower()}": int(counts[standing]) for standing in Standing}


def _hazard_figures(resampling: Resampling, units: Ints, outcomes: Array, clean: Array) -> dict[str, Any]:
    """Given one class's objects. The rates are left out if none of them is judged."""
    judged = outcomes["standing"] == Standing.JUDGED
    masks: dict[str, Mask] = {"hazard": outcomes["hazard"], "reversed": outcomes["reversed"] & judged}
    figures: dict[str, Any] = {
        f"{name}_bits": encoded(np.packbits(mask)) for name, mask in (masks | {"judged": judged}).items()
    }
    if not judged.any():
        return figures
    rate = partial(resampling.rate, units[judged])
    masks |= {f"outcome_{outcome.name.lower()}": outcomes["outcome"] == outcome for outcome in Outcome}
    for name, mask in masks.items():
        figures |= with_interval(name, rate(mask[judged]))
    change = paired_change(rate, clean["hazard"][judged], outcomes["hazard"][judged])
    return figures | with_interval("hazard_change", change, -100, 100)


def _phantom_figures(by_frame: FrameResampling, counts: Ints, clean_counts: Ints) -> dict[str, Any]:
    """The counts are (2, frames): each frame's confident phantoms, and its faint ones."""
    mean = partial(count_mean, by_frame.resampling, by_frame.frame_units)
    confident, faint = counts
    return {
        **with_interval("phantoms_per_frame", mean(confident)),
        **with_interval("phantoms_change", paired_change(mean, clean_counts[0], confident)),
        **with_interval("faint_phantoms_per_frame", mean(faint)),
        "phantom_bytes": encoded(confident.clip(max=255).astype(np.uint8)),
        "faint_phantom_bytes": encoded(faint.clip(max=255).astype(np.uint8)),
    }


def _tracks(dataset: Dataset, model: ModelOutcomes, clean: Array) -> dict[str, Tracks]:
    """By scored class. There are none without track ids, or if frames were skipped on purpose."""
    objects, judged = model.labels.objects, clean["standing"] == Standing.JUDGED
    if objects.track_ids is None or dataset.options.every > 1 or dataset.options.sample:
        return {}
    # An unknown time becomes NaN, which follows no other.
    times_s = np.array(list(map(dataset.time_s, model.labels.frame_ids)), float)[model.labels.frames]
    members = {name: objects.labels == name for name in model.rules.classes}
    return {
        name: Tracks(objects.track_ids[own], times_s[own], dataset.frame_period_s, judged[own])
        for name, own in members.items()
    }


class HarmMetrics:
    """Computes one model's figures of harm, an attack at a time."""

    def __init__(self, dataset: Dataset, model: ModelOutcomes, units: ResamplingUnits, clean: Array) -> None:
        self._dataset, self._model, self._units, self._clean = dataset, model, units, clean
        self._labelled_classes = {*model.labels.class_names, *dataset.usual_classes}
        #: For the classes of phantoms seen so far that have no row: whether they were counted.
        self._other_classes: dict[str, bool] = {}
        self._clean_phantoms = self._phantom_counts(model.attacks[CLEAN])
        self._tracks = _tracks(dataset, model, clean)

    def _phantom_counts(self, attack: AttackOutcomes) -> dict[str, Ints]:
        """By scored class, (2, frames) counts of confident and of faint phantoms."""
        rules, (found, frames) = self._model.rules, attack.phantoms()
        # The vehicle brakes for a phantom of any class, so those without a row count in every row. But a box
        # of a class that the data does not label may well stand on a real object.
        for name in set(found.labels.tolist()).difference(rules.classes):
            self._other_classes[name] = not self._dataset.labelled or bool(
                find_class(name, self._labelled_classes)
            )
        others = [name for name, counted in self._other_classes.items() if counted]
        faint, counts = (found.scores < rules.criteria.phantom_score).astype(int), {}
        for name in rules.classes:
            own = np.isin(found.labels, [name, *others])
            counts[name] = np.zeros((2, len(self._model.labels.frame_ids)), int)
            np.add.at(counts[name], (faint[own], frames[own]), 1)
        return counts

    def figures(self, attack: AttackOutcomes, outcomes: Array) -> dict[str, dict[str, Any]]:
        """The fields of each scored class's row."""
        figures: dict[str, dict[str, Any]] = {name: {} for name in self._model.rules.classes}
        if attack.name == CLEAN and not self._dataset.labelled:
            # A detector always agrees with its own boxes, so its harm is unknown.
            return figures
        for name, counts in self._phantom_counts(attack).items():
            own = self._model.labels.objects.labels == name
            objects = self._units.resampling, self._units.of_objects[own], outcomes[own]
            figures[name] |= _hazard_figures(*objects, self._clean[own])
            figures[name] |= _phantom_figures(self._units.by_frame, counts, self._clean_phantoms[name])
            if name in self._tracks:
                figures[name] |= self._tracks[name].figures(*objects)
        return figures

    def notes(self) -> list[str]:
        """What the figures leave out, once every attack has had its `figures`."""
        model, rules, notes = self._model, self._model.rules, []
        clean = self._clean[rules.targets(model.labels.objects)]
        counts = np.bincount(clean["standing"], minlength=len(Standing))
        in_zone = len(clean) - counts[Standing.OUTSIDE_ZONE]
        if left_out := [f"{counts[each]:,} {why}" for each, why in _LEFT_OUT.items() if counts[each]]:
            notes.append(
                f"of the {in_zone:,} objects in the zone, hazards leave out {' and '.join(left_out)}. "
                "Recall counts them all."
            )
        if not in_zone:
            notes.append("no object is in the zone, so hazards are not measured; see --zone.")
        for counted, fate in (
            (True, "count in every class's row"),
            (False, "are not counted, for lack of labels"),
        ):
            if names := sorted(name for name, fact in self._other_classes.items() if fact == counted):
                notes.append(f"boxes on nothing of the classes {', '.join(names)} {fate}.")
        scores = clean["score"][clean["found"] & (clean["standing"] == Standing.JUDGED)]
        if len(scores) and (usual := np.median(scores)) < rules.criteria.phantom_score:
            notes.append(
                f"its median score on real objects is only {usual:.2f}, so its faint phantoms look as sure "
                f"as those. Read faint_phantoms_per_frame, or lower --phantom-score."
            )
        return [f"{model.name}: {note}" for note in notes]
