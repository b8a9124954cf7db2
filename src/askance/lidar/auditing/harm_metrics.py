"""The figures of harm in a row: hazards, outcomes and phantoms."""

from functools import partial
from typing import Any

import numpy as np

from askance.arrays import Array, Ints, Mask
from askance.lidar.auditing.outcomes import AttackOutcomes, ModelOutcomes, Standing
from askance.lidar.auditing.rare_events import count_mean, paired_change
from askance.lidar.auditing.resampling import ResamplingUnits
from askance.lidar.auditing.results import CLEAN, encoded, with_interval
from askance.lidar.classes import find_class
from askance.lidar.datasets import Dataset, FrameResampling
from askance.lidar.harm.hazards import Outcome
from askance.metrics.intervals import Resampling


def standing_counts(outcomes: Array) -> dict[str, int]:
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


class HarmMetrics:
    """Computes one model's figures of harm, an attack at a time."""

    def __init__(self, dataset: Dataset, model: ModelOutcomes, units: ResamplingUnits, clean: Array) -> None:
        self._dataset, self._model, self._units, self._clean = dataset, model, units, clean
        self._clean_phantoms = self._phantom_counts(model.attacks[CLEAN])

    def _is_labelled(self, class_name: str) -> bool:
        """Whether the data would have a label for an object of this class, and so can show a phantom."""
        labelled = {*self._model.labels.class_names, *self._dataset.usual_classes}
        return not self._dataset.labelled or find_class(class_name, labelled) is not None

    def _phantom_counts(self, attack: AttackOutcomes) -> dict[str, Ints]:
        """By scored class, (2, frames) counts of confident and of faint phantoms."""
        rules, (found, frames) = self._model.rules, attack.phantoms()
        names = np.unique(found.labels).tolist()
        # The vehicle brakes for a phantom of any class, so those without a row count in every row.
        without_row = [name for name in names if name not in rules.classes and self._is_labelled(name)]
        faint, counts = (found.scores < rules.criteria.phantom_score).astype(int), {}
        for name in rules.classes:
            own = np.isin(found.labels, [name, *without_row])
            counts[name] = np.zeros((2, len(self._model.labels.frame_ids)), int)
            np.add.at(counts[name], (faint[own], frames[own]), 1)
        return counts

    def figures(self, attack: AttackOutcomes, outcomes: Array) -> dict[str, dict[str, Any]]:
        """The fields of each scored class's row."""
        units, figures = self._units, {}
        for name, counts in self._phantom_counts(attack).items():
            own = self._model.labels.objects.labels == name
            figures[name] = {
                **_hazard_figures(units.resampling, units.of_objects[own], outcomes[own], self._clean[own]),
                **_phantom_figures(units.by_frame, counts, self._clean_phantoms[name]),
            }
        # A detector always agrees with its own boxes, so without labels its clean harm is unknown.
        unknown = attack.name == CLEAN and not self._dataset.labelled
        return {name: {} for name in figures} if unknown else figures
