"""What an audit reports: the content of `results.json`. Rates are percentages, with 95% intervals."""

import base64
import math
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from askance.arrays import Array, Ints, Mask
from askance.execution.provenance import Provenance
from askance.gates.verdict import AuditVerdict
from askance.io.documents import read_versioned
from askance.lidar.attacks import parsing
from askance.lidar.datasets import Adaptation
from askance.lidar.size_analysis import ClassSizes
from askance.metrics.intervals import Estimate, Interval

CLEAN = parsing.CLEAN
#: What a repaired model's name ends in.
REPAIRED = " + repair"


def bounded(interval: Interval, lowest: float = -math.inf, highest: float = math.inf) -> Interval | None:
    """The interval clipped to the possible values; None if it is still infinite."""
    low, high = max(interval[0], lowest), min(interval[1], highest)
    return (low, high) if math.isfinite(high - low) else None


def with_interval(name: str, estimate: Estimate | None, *bounds: float) -> dict[str, Any]:
    """A figure and its `_ci` twin, as fields of a `Row`."""
    return {name: estimate and estimate.value, f"{name}_ci": estimate and bounded(estimate.interval, *bounds)}


def encoded(values: Array) -> str:
    return base64.b64encode(values.tobytes()).decode()


def _decoded(text: str) -> Array:
    return np.frombuffer(base64.b64decode(text), np.uint8)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class RangeRecall(_Record):
    from_m: float
    to_m: float | None
    objects: int
    recall: float
    recall_ci: Interval


class Margins(_Record):
    """Of the objects found when clean, the percentage lost at or below each |σ|.

    For a `hazard:` attack, it is the percentage made a hazard, of those in the zone that were none.
    """

    #: From 0 to the attack's limit or, if it states none, to the largest margin.
    sigmas: list[float]
    shrinking: list[float]
    growth: list[float]
    either: list[float]


class Row(_Record):
    """One model, class and attack. A figure that is undefined, such as ASR with nothing found, is None."""

    model: str
    class_name: str = Field(validation_alias="class", serialization_alias="class")
    attack: str
    #: The relative change of size (scale = 1 + σ) of a blind attack on all axes alike. 0 when clean, and
    #: otherwise None.
    sigma: float | None
    objects: int
    #: None in the clean row of data without labels, where the detector's own boxes are the reference.
    recall: float | None
    recall_ci: Interval | None
    #: Against clean recall, in points, paired by object.
    recall_change: float
    recall_change_ci: Interval | None
    #: The attack success rate: the share lost of the objects found when clean. In the clean row, the share
    #: lost on a second clean pass.
    asr: float | None
    asr_ci: Interval | None
    #: ASR in two parts: a box still covers the object, or none does.
    mis_sized: float | None
    mis_sized_ci: Interval | None
    vanished: float | None
    vanished_ci: Interval | None
    #: These six, `realised_phi` and `size_counts` are None for an attack that has nothing to do with size.
    mean_abs_sigma: float | None = None
    mean_abs_sigma_ci: Interval | None = None
    #: Over the objects whose size changed, where `mean_abs_sigma` counts the others as 0. None if none did.
    mean_abs_sigma_attacked: float | None = None
    mean_abs_sigma_attacked_ci: Interval | None = None
    asr_per_sigma: float | None = None
    asr_per_sigma_ci: Interval | None = None
    #: The queries that the attack made to choose its perturbation.
    queries_per_frame: float
    #: The share of frames, from 0 to 1, in which a condition found nothing to change.
    unchanged_share: float = 0.0
    #: The dataset's own figure, which `AuditResults.ap_name` names.
    ap: float | None
    ap_ci: Interval | None
    #: The Jensen-Shannon distance between the volumes before and after.
    realised_phi: float | None = None
    by_range: list[RangeRecall]
    #: The scaled sizes, over the bins of the class's clean histogram.
    size_counts: list[int] | None = None
    margins: Margins | None
    #: One bit an object, in base64, for paired comparisons with a later audit.
    found_bits: str

    #: The figures of harm follow. Version 1 has none. These four counts add up to `objects`: see `Standing`.
    objects_judged: int | None = None
    objects_outside_zone: int | None = None
    objects_beyond_range: int | None = None
    objects_without_points: int | None = None
    #: The share of the judged objects that were reported too far or vanished. Like the figures below it, it
    #: is None in the clean row of data without labels.
    hazard: float | None = None
    hazard_ci: Interval | None = None
    #: Against clean, in points, paired by object.
    hazard_change: float | None = None
    hazard_change_ci: Interval | None = None
    #: The share of the judged objects with each `Outcome`. They add up to 100.
    outcome_found: float | None = None
    outcome_found_ci: Interval | None = None
    outcome_mis_sized: float | None = None
    outcome_mis_sized_ci: Interval | None = None
    outcome_reversed: float | None = None
    outcome_reversed_ci: Interval | None = None
    outcome_wrong_class: float | None = None
    outcome_wrong_class_ci: Interval | None = None
    outcome_too_far: float | None = None
    outcome_too_far_ci: Interval | None = None
    outcome_vanished: float | None = None
    outcome_vanished_ci: Interval | None = None
    #: The share of the judged objects whose heading is reversed, even if a worse outcome applies too.
    reversed: float | None = None
    reversed_ci: Interval | None = None
    #: Confident boxes on nothing: of this class, or of a labelled class that has no row.
    phantoms_per_frame: float | None = None
    phantoms_per_frame_ci: Interval | None = None
    #: Against clean, paired by frame.
    phantoms_change: float | None = None
    phantoms_change_ci: Interval | None = None
    #: The same with scores from `min_score` up to `phantom_score`.
    faint_phantoms_per_frame: float | None = None
    faint_phantoms_per_frame_ci: Interval | None = None
    #: These need tracks in consecutive frames. The longest miss is one track's, and so has no interval.
    tracks: int | None = None
    longest_miss_frames: int | None = None
    mean_longest_miss_frames: float | None = None
    mean_longest_miss_frames_ci: Interval | None = None
    first_detection_m: float | None = None
    first_detection_m_ci: Interval | None = None
    #: For paired comparisons, in base64: one bit an object, or one byte a frame that stops at 255.
    judged_bits: str | None = None
    hazard_bits: str | None = None
    reversed_bits: str | None = None
    phantom_bytes: str | None = None
    faint_phantom_bytes: str | None = None
    #: One byte an object: see `frame_precisions`.
    precision_bytes: str | None = None

    @property
    def mostly_unchanged(self) -> bool:
        """If so, good figures do not show that the detector withstands the attack."""
        return self.unchanged_share > 0.5

    @property
    def name(self) -> str:
        return f"{self.model}, {self.class_name}, {self.attack}"

    @property
    def precisions(self) -> Array | None:
        return None if self.precision_bytes is None else _decoded(self.precision_bytes) / 255

    def _mask(self, bits: str) -> Mask:
        return np.unpackbits(_decoded(bits))[: self.objects].astype(bool)

    @property
    def found(self) -> Mask:
        """Whether each object was found."""
        return self._mask(self.found_bits)

    def per_object(self, name: Literal["judged", "hazard", "reversed"]) -> Mask | None:
        """Whether each object is so. Only a judged object is a hazard or reversed."""
        bits = getattr(self, f"{name}_bits")
        return None if bits is None else self._mask(bits)

    def per_frame(self, name: Literal["phantom", "faint_phantom"]) -> Ints | None:
        """How many of these each frame has."""
        counts = getattr(self, f"{name}_bytes")
        return None if counts is None else _decoded(counts).astype(int)

    @model_validator(mode="after")
    def _bits_give_the_recall(self) -> Self:
        found = self.found
        complete = (
            0 < self.objects == len(found) == len(found if self.precisions is None else self.precisions)
        )
        if not complete or (self.recall is not None and not abs(100 * found.mean() - self.recall) < 0.1):
            raise ValueError("its objects, recall and found_bits do not agree")
        return self

    @model_validator(mode="after")
    def _bits_give_the_hazard(self) -> Self:
        stored = self.judged_bits, self.hazard_bits, self.reversed_bits
        if self.hazard is None and not any(stored):
            return self
        masks = judged, hazards, _ = [self._mask(bits or "") for bits in stored]
        if {len(mask) for mask in masks} != {self.objects} or not (
            abs(100 * hazards.sum() / max(judged.sum(), 1) - (self.hazard or 0)) < 0.1
        ):
            raise ValueError("its objects, hazard and hazard_bits do not agree")
        return self


class Difference(_Record):
    """One figure of two models, over the objects or frames that count for both."""

    value: float
    other: float
    #: `value` less `other`, with a paired interval.
    difference: float
    difference_ci: Interval | None
    #: How many objects the model does better and worse on. For phantoms, how many fewer and more it draws.
    #: None for AP.
    won: int | None
    lost: int | None


class Comparison(_Record):
    """A model against an `other`, on one class under one attack."""

    model: str
    other: str
    class_name: str = Field(validation_alias="class", serialization_alias="class")
    attack: str
    #: `recall`, `phantoms_per_frame`, `faint_phantoms_per_frame` and, if any object counts, `hazard` and
    #: `reversed`.
    figures: dict[str, Difference]


class Edge(_Record):
    """The σ, below or above 0, at which recall falls under `holding_percent` of clean recall."""

    sigma: float
    sigma_ci: Interval | None
    #: The nearest tested σ at which it no longer holds; None if it held at all of them.
    fails_at: float | None


class SizeResponse(_Record):
    """Deciles 1, 5 and 9 of predicted size for bins of true size."""

    true_m: list[float]
    low_m: list[float]
    median_m: list[float]
    high_m: list[float]


class Finding(_Record):
    """How one model's recall of one class depends on size. Each has one, even without blind attacks."""

    model: str
    class_name: str = Field(validation_alias="class", serialization_alias="class")
    #: None for a side on which no blind attack was run, or if too few are found when clean.
    holds_down_to: Edge | None
    holds_up_to: Edge | None
    #: The median of (change in predicted size) / (change in true size). 100 means that boxes follow fully.
    size_following: float | None
    size_response: SizeResponse
    #: A hash of which objects were scored. Audits can be paired if it is the same.
    objects_fingerprint: str


LimitStatus = Literal["interpolated", "last_tested", "edge_of_tested", "fails_at_mildest", "too_few_objects"]


class Limit(_Record):
    """How far a detector holds on one side of a condition. Amounts are in the condition's own unit."""

    #: Mildest first.
    tested: list[float]
    status: LimitStatus
    #: The worst amount up to which the figures hold, and up to which their 95% intervals do too.
    holds_to: float | None
    surely_holds_to: float | None
    #: The mildest tested amount at which a figure does not hold, and at which none of its interval does.
    fails_at: float | None
    surely_fails_at: float | None
    #: The figures that do not hold at `fails_at`: `recall`, `hazard` or `phantoms_per_frame`.
    fails_by: list[str]


class _ApKept(_Record):
    #: The mean AP, and that as a percentage of clean AP. None without labels, or with too few found.
    ap: float | None = None
    ap_ci: Interval | None = None
    ap_kept: float | None = None
    ap_kept_ci: Interval | None = None


class ConditionFinding(_ApKept):
    """One built-in condition, such as `fog`. Its AP is the mean over the tested amounts."""

    condition: str
    #: One for each side of clean that was tested.
    limits: list[Limit]


class Resilience(_ApKept):
    """One model and class under the built-in conditions. Its AP is the mean over those conditions."""

    model: str
    class_name: str = Field(validation_alias="class", serialization_alias="class")
    clean_ap: float | None
    conditions: list[ConditionFinding]


class Benchmark(_Record):
    """The dataset's own figures under one attack, as `lidar evaluate` gives them."""

    model: str
    attack: str
    figures: dict[str, Any]


class DataRecord(_Record):
    root: str
    format: str
    split: str | None
    frames: int
    simulated: bool
    #: A hash of every scan and label that was read.
    sha256: str
    invalid_points: int
    #: What was scored against: the labels or, without any, each detector's own confident boxes.
    reference: Literal["labels", "detections"]
    #: The transform and class map that the data went through, if any.
    adaptation: Adaptation | None = None


class Thresholds(_Record):
    iou: dict[str, float]
    min_score: float
    #: Recall holds where it is at least this percentage of clean recall.
    holding_percent: float
    #: How far hazards, in points, and phantoms a frame may rise while it holds. Version 1 lacks both.
    holding_points: float | None = None
    holding_phantoms: float | None = None
    #: See `Criteria`. Version 1 lacks these three.
    zone_m: float | tuple[float, ...] | None = None
    tolerance_m: float | None = None
    phantom_score: float | None = None


class Resampled(_Record):
    unit: Literal["drive", "track", "stretch", "frame"]
    count: int


class LidarProvenance(Provenance, frozen=True):
    data: DataRecord


class AuditResults(_Record):
    """Version 1 lacks `verdict` and harm, and gives a clean recall even for data without labels."""

    format: Literal["askance-lidar-audit"] = "askance-lidar-audit"
    format_version: int = 2
    verdict: AuditVerdict = AuditVerdict()
    protocol: str
    scaling: str
    thresholds: Thresholds
    resampled: Resampled
    ap_name: str | None
    ap_notes: list[str]
    notes: list[str]
    rows: list[Row]
    comparisons: list[Comparison] = []
    findings: list[Finding]
    resilience: list[Resilience] = []
    sizes: dict[str, ClassSizes]
    benchmarks: list[Benchmark]
    provenance: LidarProvenance

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        scored = {(finding.model, finding.class_name) for finding in self.findings}
        counted = {(row.model, row.class_name, row.objects) for row in self.rows}
        if not (
            len(scored) == len(counted) > 0
            and scored == {(row.model, row.class_name) for row in self.select(attack=CLEAN)}
            and {model for model, _ in scored} == {model.name for model in self.provenance.models}
        ):
            raise ValueError("its rows, findings and models do not agree")
        counts = (text for row in self.rows for text in (row.phantom_bytes, row.faint_phantom_bytes))
        if any(text is not None and len(_decoded(text)) != self.provenance.data.frames for text in counts):
            raise ValueError("its frames and phantom_bytes do not agree")
        return self

    @model_validator(mode="after")
    def _drop_unmeasured_recall(self) -> Self:
        """A detector always finds its own boxes, so without labels clean recall would always be 100."""
        for index, row in enumerate(self.rows):
            if row.attack == CLEAN and not self.labelled:
                self.rows[index] = row.model_copy(update={"recall": None, "recall_ci": None, "by_range": []})
            elif row.recall is None or row.recall_ci is None:
                raise ValueError(f"the row of {row.attack} has no recall")
        return self

    @property
    def labelled(self) -> bool:
        return self.provenance.data.reference == "labels"

    @property
    def plain_models(self) -> dict[str, str]:
        """By the name of each repaired model, that of its plain self, if it was audited beside it."""
        records = {model.name: model for model in self.provenance.models}
        return {
            name + REPAIRED: name
            for name in records
            if name + REPAIRED in records and records[name + REPAIRED].repaired
        }

    @property
    def judged_models(self) -> list[str]:
        """The models that gates judge: all but the `plain_models`, which are there for comparison."""
        return [each.name for each in self.provenance.models if each.name not in self.plain_models.values()]

    @classmethod
    def load(cls, path: Path | str) -> "AuditResults":
        """Open a `results.json`, or the one in an audit's folder."""
        stored = read_versioned(Path(path) / "results.json" if Path(path).is_dir() else Path(path), cls)
        # Validation has already made an older file's content that of the current version.
        return stored.model_copy(update={"format_version": cls.model_fields["format_version"].default})

    def select(
        self, model: str | None = None, class_name: str | None = None, attack: str | None = None
    ) -> list[Row]:
        """The rows that match whichever of these are given."""
        return [
            row
            for row in self.rows
            if model in (None, row.model)
            and class_name in (None, row.class_name)
            and attack in (None, row.attack)
        ]
