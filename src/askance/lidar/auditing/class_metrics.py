"""Computes recall, ASR and the other metrics of one class under each attack, from its objects' outcomes."""

import itertools
import math
from typing import Any

import numpy as np

from askance.arrays import Array, Floats, Mask
from askance.lidar.attacks import Attack
from askance.lidar.attacks.blind import BlindAttack
from askance.lidar.attacks.distribution import realised_phi
from askance.lidar.attacks.model_aware import ModelAwareAttack
from askance.lidar.auditing.comparisons import frame_precisions
from askance.lidar.auditing.harm_metrics import standing_counts
from askance.lidar.auditing.outcomes import AttackOutcomes, ModelOutcomes
from askance.lidar.auditing.resampling import ResamplingUnits
from askance.lidar.auditing.results import CLEAN, Margins, RangeRecall, Row, encoded, with_interval
from askance.lidar.classes import find_class
from askance.lidar.datasets import Evaluation
from askance.lidar.perturbations.scaling.boxes import abs_sigmas
from askance.lidar.size_analysis import Histogram, size_edges
from askance.metrics.intervals import Estimate

_RANGES_M = (0, 20, 40, math.inf)


def _sigma(attack: Attack | None) -> float | None:
    """The σ of a blind attack on all axes alike."""
    return attack.sigmas[0] if isinstance(attack, BlindAttack) and len(set(attack.sigmas)) == 1 else None


def _margins(attack: Attack | None, margins: Floats) -> Margins | None:
    searched = margins[~np.isnan(margins).any(axis=1)].astype(float).round(6)
    if len(searched) == 0:
        return None
    limit = max(attack.limits) if isinstance(attack, ModelAwareAttack) else 0.0
    sigmas = np.union1d([0.0, limit], searched[np.isfinite(searched)])
    shrinking, growth, either = (
        (100 * np.searchsorted(np.sort(column), sigmas, side="right") / len(searched)).tolist()
        for column in (*searched.T, searched.min(axis=1))
    )
    return Margins(sigmas=sigmas.tolist(), shrinking=shrinking, growth=growth, either=either)


class ClassMetrics:
    """Computes the rows of one model and class. It takes the outcomes of all objects, and selects its own."""

    def __init__(self, model: ModelOutcomes, units: ResamplingUnits, class_name: str, clean: Array) -> None:
        self.class_name, self._model = class_name, model
        self.members = model.labels.objects.labels == class_name
        self.objects = model.labels.objects[self.members]
        #: `units` holds each object's drive, track or frame, which the bootstrap resamples whole.
        self.units, self.resampling = units.of_objects[self.members], units.resampling
        self.clean = clean[self.members]
        #: How many resampling units hold an object that is found when clean.
        self.units_found = len(np.unique(self.units[self.clean["found"]]))

    def _loss(self, lost: Mask) -> Estimate | None:
        """The percentage `lost` of the objects that were found when clean."""
        was_found = self.clean["found"]
        return self.resampling.rate(self.units[was_found], lost[was_found]) if was_found.any() else None

    def _asr_per_sigma(self, lost: Mask, sigmas: Floats) -> Estimate | None:
        was_found = self.clean["found"]
        if not (was_found.any() and sigmas.any()):
            return None
        value = float(100 * lost[was_found].mean() / sigmas.mean())
        losses, found_clean, sigma_sum, objects = (
            self.resampling.totals(self.units, values)
            for values in (lost & was_found, was_found, sigmas, np.ones(len(was_found)))
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            replicated = 100 * losses / found_clean * objects / sigma_sum
        return Estimate(value, self.resampling.interval(replicated, value, self.units_found))

    def _by_range(self, found: Mask) -> list[RangeRecall]:
        range_m, bands = self.clean["range_m"], []
        for near, far in itertools.pairwise(_RANGES_M):
            within = (range_m >= near) & (range_m < far)
            if count := int(within.sum()):
                recall, ci = self.resampling.rate(self.units[within], found[within])
                to_m = far if math.isfinite(far) else None
                bands.append(RangeRecall(from_m=near, to_m=to_m, objects=count, recall=recall, recall_ci=ci))
        return bands

    def _loss_figures(self, outcomes: Array | None) -> dict[str, Any]:
        """ASR and its two parts; all None without `outcomes`."""
        asr = mis_sized = vanished = None
        if outcomes is not None:
            lost, covered = ~outcomes["found"], ~np.isnan(outcomes["score"])
            asr, mis_sized, vanished = map(self._loss, (lost, lost & covered, lost & ~covered))
        return {
            **with_interval("asr", asr),
            **with_interval("mis_sized", mis_sized),
            **with_interval("vanished", vanished),
        }

    def _size_figures(self, outcomes: Array) -> dict[str, Any]:
        """Empty for an attack that has nothing to do with size."""
        sigmas, volumes = abs_sigmas(outcomes["scales"]), self.objects.volumes_m3
        if np.isnan(sigmas).any():
            return {}
        scaled_volumes = volumes * outcomes["scales"].prod(axis=1)
        changed = sigmas > 0
        attacked = self.resampling.mean(self.units[changed], sigmas[changed]) if changed.any() else None
        return {
            **with_interval("mean_abs_sigma_attacked", attacked, 0),
            "realised_phi": realised_phi(volumes, scaled_volumes, self._model.rules.protocol),
            "size_counts": Histogram.of(np.cbrt(scaled_volumes), size_edges(self.objects.sizes_m)).counts,
            **with_interval("mean_abs_sigma", self.resampling.mean(self.units, sigmas), 0),
            **with_interval("asr_per_sigma", self._asr_per_sigma(~outcomes["found"], sigmas), 0),
        }

    def row(
        self, attack: AttackOutcomes, outcomes: Array, evaluation: Evaluation | None, harm: dict[str, Any]
    ) -> Row:
        """`harm` holds the row's figures of harm."""
        model, outcomes, is_clean = self._model, outcomes[self.members], attack.name == CLEAN
        found = outcomes["found"]
        # The clean row's ASR is what a second clean pass loses.
        second = model.second_clean_pass
        repeat = second.outcomes()[self.members] if is_clean and second else None
        change = self.resampling.mean(self.units, 100 * (found.astype(int) - self.clean["found"]))
        frames = model.labels.frames[self.members]
        # The labels may say "Vehicle" where the benchmark says "Car".
        scored_as = (evaluation and find_class(self.class_name, evaluation.headlines)) or self.class_name
        return Row(
            model=model.name,
            class_name=self.class_name,
            attack=attack.name,
            sigma=0.0 if is_clean else _sigma(attack.attack),
            objects=len(found),
            queries_per_frame=attack.queries / len(model.labels.frame_ids),
            unchanged_share=attack.unchanged_frames / len(model.labels.frame_ids),
            ap=evaluation.headlines.get(scored_as) if evaluation else None,
            ap_ci=evaluation.headline_intervals.get(scored_as) if evaluation else None,
            by_range=self._by_range(found),
            margins=_margins(attack.attack, outcomes["margins"]),
            found_bits=encoded(np.packbits(found)),
            precision_bytes=encoded(frame_precisions(attack, self.class_name, outcomes, frames)),
            **with_interval("recall", self.resampling.rate(self.units, found)),
            **with_interval("recall_change", change, -100, 100),
            **self._loss_figures(repeat if is_clean else outcomes),
            **self._size_figures(outcomes),
            **standing_counts(outcomes),
            **harm,
        )
