"""From the outcomes of one class's objects to a row of figures for each attack."""

import base64
import itertools
import math
from typing import Any

import numpy as np

from askance.arrays import Array, Floats, Mask
from askance.lidar.attacks import Attack
from askance.lidar.attacks.blind import BlindAttack
from askance.lidar.attacks.distribution import realised_phi
from askance.lidar.attacks.model_aware import ModelAwareAttack
from askance.lidar.auditing.evidence import Evidence
from askance.lidar.auditing.results import CLEAN, Margins, RangeRecall, Row
from askance.lidar.auditing.units import Units
from askance.lidar.classes import find_class
from askance.lidar.datasets import Evaluation
from askance.lidar.perturbations.scaling.boxes import abs_sigmas
from askance.lidar.size_analysis import Histogram, size_edges
from askance.metrics.intervals import Estimate, Interval

_RANGES_M = (0, 20, 40, math.inf)


def bounded(interval: Interval, lowest: float = -math.inf, highest: float = math.inf) -> Interval | None:
    """The interval within what is possible; None if the data leaves it unbounded."""
    low, high = max(interval[0], lowest), min(interval[1], highest)
    return (low, high) if math.isfinite(high - low) else None


def _with_interval(name: str, estimate: Estimate | None, *bounds: float) -> dict[str, Any]:
    return {name: estimate and estimate.value, f"{name}_ci": estimate and bounded(estimate.interval, *bounds)}


def _sigma(attack: Attack | None) -> float | None:
    if attack is None:
        return 0.0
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


class ClassSummary:
    """Methods take the outcomes of the whole census."""

    def __init__(self, evidence: Evidence, units: Units, class_name: str, clean: Array) -> None:
        self.class_name, self._model = class_name, evidence.model.name
        self.members = evidence.census.objects.labels == class_name
        self.objects = evidence.census.objects[self.members]
        self.units, self.resampling = units.of_objects[self.members], units.resampling
        self.clean = clean[self.members]

    def _loss(self, lost: Mask) -> Estimate | None:
        had = self.clean["found"]
        return self.resampling.rate(self.units[had], lost[had]) if had.any() else None

    def _asr_per_sigma(self, lost: Mask, sigmas: Floats) -> Estimate | None:
        had = self.clean["found"]
        if not (had.any() and sigmas.any()):
            return None
        value = float(100 * lost[had].mean() / sigmas.mean())
        broken, found, moved, count = (
            self.resampling.totals(self.units, values)
            for values in (lost & had, had, sigmas, np.ones(len(had)))
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            replicated = 100 * broken / found * count / moved
        return Estimate(value, self.resampling.interval(replicated, value, len(np.unique(self.units[had]))))

    def _by_range(self, found: Mask) -> list[RangeRecall]:
        range_m, bands = np.hypot(*self.objects.boxes[:, :2].T), []
        for near, far in itertools.pairwise(_RANGES_M):
            within = (range_m >= near) & (range_m < far)
            if within.any():
                recall, interval = self.resampling.rate(self.units[within], found[within])
                to_m = far if math.isfinite(far) else None
                bands.append(
                    RangeRecall(
                        from_m=near, to_m=to_m, objects=int(within.sum()), recall=recall, recall_ci=interval
                    )
                )
        return bands

    def row(
        self,
        attack: Attack | None,
        outcomes: Array,
        losses: Array | None,
        queries_per_frame: float,
        evaluation: Evaluation | None,
    ) -> Row:
        """`losses` are the outcomes from which ASR is taken: the same, except in the clean row."""
        outcomes = outcomes[self.members]
        found, sigmas = outcomes["found"], abs_sigmas(outcomes["scales"])
        rates: dict[str, Estimate | None] = dict.fromkeys(("asr", "mis_sized", "vanished"))
        if losses is not None:
            lost, covered = ~losses["found"][self.members], ~np.isnan(losses["score"][self.members])
            rates = dict(zip(rates, map(self._loss, (lost, lost & covered, lost & ~covered)), strict=True))
        rates["recall"] = self.resampling.rate(self.units, found)
        change = self.resampling.mean(self.units, 100 * (found.astype(int) - self.clean["found"]))
        # The labels may say "Vehicle" where the benchmark says "Car".
        scored_as = (evaluation and find_class(self.class_name, evaluation.headlines)) or self.class_name
        volumes = self.objects.volumes_m3
        scaled_volumes = volumes * outcomes["scales"].prod(axis=1)
        return Row(
            model=self._model,
            class_name=self.class_name,
            attack=CLEAN if attack is None else attack.name,
            sigma=_sigma(attack),
            objects=len(found),
            queries_per_frame=queries_per_frame,
            ap=evaluation.headlines.get(scored_as) if evaluation else None,
            ap_ci=evaluation.headline_intervals.get(scored_as) if evaluation else None,
            realised_phi=realised_phi(volumes, scaled_volumes),
            by_range=self._by_range(found),
            size_counts=Histogram.of(np.cbrt(scaled_volumes), size_edges(self.objects.sizes_m)).counts,
            margins=_margins(attack, outcomes["margins"]),
            found_bits=base64.b64encode(np.packbits(found).tobytes()).decode(),
            **{
                key: value
                for name, rate in rates.items()
                for key, value in _with_interval(name, rate).items()
            },
            **_with_interval("recall_change", change, -100, 100),
            **_with_interval("mean_abs_sigma", self.resampling.mean(self.units, sigmas), 0),
            **_with_interval("asr_per_sigma", self._asr_per_sigma(~found, sigmas), 0),
        )
