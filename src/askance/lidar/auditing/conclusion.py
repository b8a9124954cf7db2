"""Summing up the evidence on one or more models."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from askance.arrays import Array
from askance.execution.hashing import fingerprint
from askance.execution.progress import progress_bar
from askance.execution.provenance import Environment
from askance.lidar.auditing.cases import Candidate, Case, candidates, worst_cases
from askance.lidar.auditing.evidence import REPEAT, Evidence
from askance.lidar.auditing.findings import HOLDING_PERCENT, Sweep
from askance.lidar.auditing.results import (
    CLEAN,
    AuditResults,
    Benchmark,
    DataRecord,
    Finding,
    Provenance,
    Row,
    Thresholds,
)
from askance.lidar.auditing.summary import ClassSummary
from askance.lidar.auditing.table import object_table
from askance.lidar.auditing.units import Units
from askance.lidar.classes import iou_threshold
from askance.lidar.datasets import Dataset, Evaluation, FrameResampling
from askance.lidar.perturbations.scaling import scaled_objects
from askance.lidar.pseudo_labels import CONFIDENT_SCORE
from askance.lidar.size_analysis import ClassSizes

RESULTS, OBJECTS = "results.json", "objects.parquet"


@dataclass(frozen=True, eq=False)
class Audit:
    """A finished audit. `askance.report.lidar.save_audit` writes it with its page."""

    results: AuditResults
    cases: list[Case] = field(repr=False)
    #: The unit of resampling of each object, by model and class, for paired comparisons.
    units: dict[tuple[str, str], Array] = field(repr=False)
    detector_seconds: float
    _folder: tempfile.TemporaryDirectory[str] = field(repr=False)

    @property
    def rows(self) -> list[Row]:
        return self.results.rows

    def objects(self) -> pa.Table:
        """One row for each model, attack and object."""
        return pq.read_table(Path(self._folder.name) / OBJECTS)

    def write_tables(self, folder: Path) -> None:
        (folder / RESULTS).write_text(self.results.model_dump_json(indent=1), "utf-8")
        shutil.copyfile(Path(self._folder.name) / OBJECTS, folder / OBJECTS)


class _Conclusion:
    def __init__(self, dataset: Dataset, by_frame: FrameResampling, table_path: Path) -> None:
        self._dataset, self._table_path = dataset, table_path
        self._scorer = dataset.scorer(by_frame) if dataset.labelled else None
        self._writer: pq.ParquetWriter | None = None
        self.rows: list[Row] = []
        self.findings: list[Finding] = []
        self.benchmarks: list[Benchmark] = []
        self.units: dict[tuple[str, str], Array] = {}
        self.clean_evaluation: Evaluation | None = None

    def _evaluate(self, evidence: Evidence, attack: str, outcomes: Array) -> Evaluation | None:
        if self._scorer is None:
            return None
        scaled = scaled_objects(evidence.census.objects, outcomes["scales"], evidence.rules.scaling)
        evaluation = self._scorer(*evidence.spools[attack].detections(), scaled.boxes)
        self.benchmarks.append(
            Benchmark(model=evidence.model.name, attack=attack, figures=evaluation.figures)
        )
        self.clean_evaluation = self.clean_evaluation or evaluation
        return evaluation

    def _write(self, table: pa.Table) -> None:
        self._writer = self._writer or pq.ParquetWriter(self._table_path, table.schema, compression="zstd")
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def add_model(self, evidence: Evidence, units: Units, progress: bool) -> list[Candidate]:
        """Sum up one model, holding one attack's outcomes at a time. Returns its candidates for pictures."""
        name, spools = evidence.model.name, evidence.spools
        clean = spools[CLEAN].outcomes()
        repeat = spools[REPEAT].outcomes() if REPEAT in spools else None
        summaries = [
            ClassSummary(evidence, units, class_name, clean) for class_name in evidence.rules.classes
        ]
        sweeps, rows, worst = [Sweep(summary) for summary in summaries], [], []
        with progress_bar(f"Scoring {name}", len(evidence.attacks) + 1, progress) as advance:
            for attack in (None, *evidence.attacks):
                label = CLEAN if attack is None else attack.name
                outcomes = spools[label].outcomes()
                evaluation = self._evaluate(evidence, label, outcomes)
                queries = spools[label].queries / len(self._dataset)
                losses = repeat if attack is None else outcomes
                for summary, sweep in zip(summaries, sweeps, strict=True):
                    rows.append(summary.row(attack, outcomes, losses, queries, evaluation))
                    sweep.add(rows[-1], outcomes)
                self._write(object_table(evidence, self._dataset, label, outcomes, clean))
                if attack is not None:
                    worst += candidates(evidence, label, outcomes, clean)
                advance(1)
        self.rows += sorted(rows, key=lambda row: evidence.rules.classes.index(row.class_name))
        self.findings += [sweep.finding(name, evidence.census) for sweep in sweeps]
        self.units |= {(name, summary.class_name): summary.units for summary in summaries}
        return worst


def _notes(data: DataRecord, units: Units, rows: Sequence[Row]) -> list[str]:
    notes = []
    if data.simulated:
        notes.append("These scenes are simulated. The figures say nothing about real roads.")
    if data.reference == "detections":
        notes.append(
            f"The data has no labels. Each detector's own clean boxes with a score of {CONFIDENT_SCORE} "
            "or more are its reference, so its clean recall is 100 by construction, and objects that it "
            "misses are not tested."
        )
    if data.invalid_points:
        notes.append(f"{data.invalid_points:,} points were not finite and were left out.")
    if units.resampled.unit == "frame" and not data.simulated:
        notes.append(
            "The data does not tell drives or tracks apart, so the intervals resample frames. "
            "They are too narrow if the same objects appear in many frames."
        )
    unsteady = {row.model: row for row in reversed(rows) if row.attack == CLEAN and row.asr}
    notes += [
        f"{model} answers differently on the same scan: a second clean pass lost {row.asr:.1f}% of the "
        f"{row.class_name} objects that the first found. Read each ASR against that."
        for model, row in unsteady.items()
    ]
    return notes


def conclude(dataset: Dataset, models: Sequence[Evidence], command: str | None, progress: bool) -> Audit:
    folder = tempfile.TemporaryDirectory(prefix="askance-")
    all_units = [Units.of(dataset, evidence.census, evidence.rules.seed) for evidence in models]
    conclusion, cases = _Conclusion(dataset, all_units[0].by_frame, Path(folder.name) / OBJECTS), []
    try:
        for evidence, units in zip(models, all_units, strict=True):
            worst = conclusion.add_model(evidence, units, progress)
            cases += worst_cases(
                evidence, [other for other in models if other is not evidence], dataset, worst
            )
    finally:
        conclusion.close()

    first, evaluation = models[0], conclusion.clean_evaluation
    sizes: dict[str, ClassSizes] = {}
    for evidence in models:
        for name in evidence.rules.classes:
            if name not in sizes:
                objects = evidence.census.objects
                sizes[name] = ClassSizes.of(objects[objects.labels == name])
    data = DataRecord(
        root=str(dataset.root),
        format=dataset.format,
        split=dataset.split,
        frames=len(dataset),
        simulated=dataset.simulated,
        sha256=fingerprint(*(scan.sha256 for scan in first.scans)),
        invalid_points=sum(scan.invalid_points for scan in first.scans),
        reference="labels" if dataset.labelled else "detections",
    )
    results = AuditResults(
        protocol=first.rules.protocol,
        scaling=first.rules.scaling,
        thresholds=Thresholds(
            iou={name: iou_threshold(name) for name in sizes},
            min_score=first.rules.min_score,
            holding_percent=HOLDING_PERCENT,
        ),
        resampled=all_units[0].resampled,
        ap_name=evaluation.headline_name if evaluation else None,
        notes=[
            *_notes(data, all_units[0], conclusion.rows),
            *dataset.notes,
            *(note for evidence in models for note in evidence.notes),
        ],
        ap_notes=evaluation.narrowed(sizes).notes if evaluation else [],
        rows=conclusion.rows,
        findings=conclusion.findings,
        sizes=sizes,
        benchmarks=conclusion.benchmarks,
        provenance=Provenance(
            data=data,
            models=[evidence.model for evidence in models],
            seed=first.rules.seed,
            environment=Environment.current(),
            command=command,
        ),
    )
    return Audit(
        results, cases, conclusion.units, sum(evidence.detector_seconds for evidence in models), folder
    )
