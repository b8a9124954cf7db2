"""The document that an audit writes. Rates are percentages, and each `_ci` is a 95% interval."""

from pathlib import Path

from pydantic import BaseModel

from askance.camera.attacks.summary import AttackSummary
from askance.execution.provenance import Provenance
from askance.gates.verdict import AuditVerdict
from askance.io.documents import read_versioned
from askance.metrics.intervals import Interval


class Row(BaseModel, frozen=True):
    """One monitor against one attack, a frame at a time. A figure is None where the data cannot give it."""

    attack: str
    monitor: str
    attack_success: float | None
    attack_success_ci: Interval | None
    #: The success rate of a second answer on the clean frames. It is 0 unless the detector's answers vary.
    unattacked_success: float | None = None
    unattacked_success_ci: Interval | None = None
    #: Attacks that succeeded.
    positives: int
    #: Clean frames, and frames with noise or darkening that lost no object.
    negatives: int
    #: Balanced and cross-validated.
    accuracy: float | None = None
    accuracy_ci: Interval | None = None
    #: The paper's measure, with the threshold chosen on the frames that it scores.
    best_threshold_accuracy: float | None = None
    auc: float | None = None
    auc_ci: Interval | None = None
    #: Calibrated on other clean frames. If each frame has its own threshold, this is the median.
    threshold: float | None = None
    tpr: float | None = None
    tpr_ci: Interval | None = None
    #: On clean frames.
    fpr: float | None = None
    fpr_ci: Interval | None = None
    fpr_harmless: float | None = None
    fpr_harmless_ci: Interval | None = None


class Curve(BaseModel, frozen=True):
    """Points of a ROC curve."""

    attack: str
    monitor: str
    fpr: list[float]
    tpr: list[float]


class BurstRow(BaseModel, frozen=True):
    """One monitor and temporal rule against the bursts in which every frame's attack succeeded."""

    attack: str
    monitor: str
    rule: str
    bursts: int
    accuracy: float | None = None
    accuracy_ci: Interval | None = None
    best_threshold_accuracy: float | None = None
    caught: float | None = None
    caught_ci: Interval | None = None
    caught_by_third_frame: float | None = None
    caught_by_third_frame_ci: Interval | None = None
    #: 1 is an alarm on the burst's first frame.
    mean_delay_frames: float | None = None
    #: On the clean video.
    false_alarms: int | None = None
    false_alarms_per_hour: float | None = None
    false_alarms_per_hour_bound: float | None = None


class TrackRow(BaseModel, frozen=True):
    """How long the largest target's track survives one attack."""

    attack: str
    #: None is the tracker alone.
    monitor: str | None
    tracks: int
    lost_in_burst: float | None
    lost_in_burst_ci: Interval | None
    #: None if over half of the tracks outlast `horizon` attacked frames, or the video.
    median_frames_to_lose: float | None
    horizon: int


class Thresholds(BaseModel, frozen=True):
    min_score: float
    #: The budget that thresholds were calibrated to, which is looser than the one asked for if data is short.
    false_alarms: float
    #: The source of the thresholds, or None if each frame's came from the audit's other clean frames.
    calibrated_on: str | None
    calibration_sha256: str | None = None
    rule: str
    wap_constants: dict[str, float | tuple[float, float, float]]


class AuditProvenance(Provenance, frozen=True):
    source: str
    data_sha256: str
    frames: int
    #: What intervals resample, and how many there are.
    unit: str
    units: int
    seconds_of_video: float
    #: Each gradient attack's bound in grey levels, and its most steps.
    attack_limits: dict[str, tuple[int, int]]
    #: The attacks that knew the first monitor. Version 1 files do not say.
    adaptive_attacks: list[str] | None = None
    #: The monitors, each with the recipe or check that its name stands for.
    recipes: dict[str, str]
    classes: list[str] | None


class AuditResults(BaseModel, frozen=True):
    format: str = "askance-camera-audit"
    format_version: int = 2
    protocol: str
    verdict: AuditVerdict = AuditVerdict()
    rows: list[Row]
    attacks: list[AttackSummary]
    bursts: list[BurstRow]
    tracks: list[TrackRow]
    curves: list[Curve]
    thresholds: Thresholds
    provenance: AuditProvenance
    notes: list[str]

    @classmethod
    def load(cls, path: str | Path) -> "AuditResults":
        """A version 1 file, which has one `model` and no `verdict`, is converted to the current version."""
        results = read_versioned(Path(path), cls)
        return results.model_copy(update={"format_version": cls.model_fields["format_version"].default})

    def row(self, attack: str, monitor: str) -> Row:
        return {(row.attack, row.monitor): row for row in self.rows}[attack, monitor]
