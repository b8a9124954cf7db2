"""From every model's outcomes to a finished audit: its results, its table of objects and its worst cases."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from askance.arrays import Array
from askance.execution.hashing import fingerprint
from askance.execution.progress import progress_bar
from askance.gates.verdict import AuditVerdict
from askance.lidar.attacks.parsing import condition_of, links_of
from askance.lidar.auditing.class_metrics import ClassMetrics
from askance.lidar.auditing.comparisons import compare_models
from askance.lidar.auditing.condition_findings import resilience
from askance.lidar.auditing.harm_metrics import HarmMetrics
from askance.lidar.auditing.holding import HOLDING_PERCENT, HOLDING_PHANTOMS, HOLDING_POINTS
from askance.lidar.auditing.object_table import ObjectTableWriter
from askance.lidar.auditing.outcomes import ModelOutcomes
from askance.lidar.auditing.recall_by_size import RecallBySize
from askance.lidar.auditing.resampling import ResamplingUnits
from askance.lidar.auditing.results import (
    CLEAN,
    AuditResults,
    Benchmark,
    DataRecord,
    Finding,
    LidarProvenance,
    Row,
    Thresholds,
)
from askance.lidar.auditing.worst_cases import Candidate, Case, candidates, worst_cases
from askance.lidar.datasets import Dataset, Evaluation
from askance.lidar.datasets.evaluation import Scorer
from askance.lidar.perturbations.applying import unchanged_notes
from askance.lidar.pseudo_labels import CONFIDENT_SCORE
from askance.lidar.size_analysis import ClassSizes

RESULTS, OBJECTS = "results.json", "objects.parquet"


@dataclass(frozen=True, eq=False)
class Audit:
    """A finished audit. `askance.report.lidar.save_audit` writes it with its page."""

    results: AuditResults
    cases: list[Case] = field(repr=False)
    #: By model and class, each object's unit of resampling (its drive, track or frame), for paired tests.
    units: dict[tuple[str, str], Array] = field(repr=False)
    #: Each frame's unit of resampling (its drive, stretch or itself), for paired tests of phantoms.
    frame_units: Array = field(repr=False)
    #: By model and class, each object's distance from the sensor.
    ranges_m: dict[tuple[str, str], Array] = field(repr=False)
    #: By model and class, the index of each object's frame.
    frames: dict[tuple[str, str], Array] = field(repr=False)
    detector_seconds: float
    _folder: tempfile.TemporaryDirectory[str] = field(repr=False)

    @property
    def rows(self) -> list[Row]:
        return self.results.rows

    def with_verdict(self, verdict: AuditVerdict) -> "Audit":
        return replace(self, results=self.results.model_copy(update={"verdict": verdict}))

    def with_command(self, command: str) -> "Audit":
        """The audit with `command` recorded as the one that repeats it."""
        provenance = self.results.provenance.model_copy(update={"command": command})
        return replace(self, results=self.results.model_copy(update={"provenance": provenance}))

    def objects(self) -> pa.Table:
        """One row for each model, attack and object."""
        return pq.read_table(Path(self._folder.name) / OBJECTS)

    def write_tables(self, folder: Path) -> None:
        (folder / RESULTS).write_text(self.results.model_dump_json(indent=1), "utf-8")
        shutil.copyfile(Path(self._folder.name) / OBJECTS, folder / OBJECTS)


@dataclass(eq=False)
class _ModelSummary:
    rows: list[Row] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: The dataset's own benchmark, by attack name. Empty without labels.
    evaluations: dict[str, Evaluation] = field(default_factory=dict)
    #: The losses from which the pictured cases are chosen.
    candidates: list[Candidate] = field(default_factory=list)


def _summarise_model(
    dataset: Dataset,
    model: ModelOutcomes,
    units: ResamplingUnits,
    scorer: Scorer | None,
    table: ObjectTableWriter,
    progress: bool,
) -> _ModelSummary:
    """One model's rows and findings. It adds the model's objects to `table`, one attack at a time."""
    summary, clean = _ModelSummary(), model.attacks[CLEAN].outcomes()
    classes = [ClassMetrics(model, units, name, clean) for name in model.rules.classes]
    size_curves = [RecallBySize(metrics) for metrics in classes]
    harm = HarmMetrics(dataset, model, units, clean)
    with progress_bar(f"Scoring {model.name}", len(model.attacks), progress) as advance:
        for name, attack in model.attacks.items():
            outcomes = attack.outcomes()
            if scorer is not None:
                summary.evaluations[name] = scorer(*attack.for_benchmark())
            harm_figures, evaluation = harm.figures(attack, outcomes), summary.evaluations.get(name)
            for metrics, curve in zip(classes, size_curves, strict=True):
                summary.rows.append(
                    metrics.row(attack, outcomes, evaluation, harm_figures[metrics.class_name])
                )
                curve.add(summary.rows[-1], outcomes)
            table.add(model, name, outcomes, clean)
            summary.candidates += candidates(model, attack, outcomes, clean)
            advance(1)
    model.notes += harm.notes()
    summary.rows.sort(key=lambda row: model.rules.classes.index(row.class_name))
    summary.findings = [curve.finding(model) for curve in size_curves]
    return summary


def _notes(data: DataRecord, units: ResamplingUnits, rows: Sequence[Row]) -> list[str]:
    notes = []
    if data.simulated:
        notes.append("These scenes are simulated. The figures say nothing about real roads.")
    if data.reference == "detections":
        notes.append(
            "The data has no labels, so clean recall is not measured. Each detector's own clean boxes with a "
            f"score of {CONFIDENT_SCORE} or more stand in for labels: an attack's recall is the share of "
            "those that it still finds, and objects that it never found are not tested."
        )
    if data.invalid_points:
        notes.append(f"{data.invalid_points:,} missing returns (not finite, or at 0, 0, 0) were left out.")
    if units.resampled.unit == "frame" and not data.simulated:
        notes.append(
            "The data does not tell drives or tracks apart, so the intervals resample frames. "
            "They are too narrow if the same objects appear in many frames."
        )
    conditions = filter(None, (condition_of(link) for row in rows for link in links_of(row.attack)))
    if any(condition.kind == "weather" for condition in conditions):
        notes.append(
            "The weather is simulated, and errs on the mild side: fog spares returns of intensity 0, snow "
            "loses none, and there is no spray or wet road. A detector may fail sooner in real weather."
        )
    unchanged = {row.attack: round(row.unchanged_share * data.frames) for row in rows}
    notes += unchanged_notes(unchanged, data.frames)
    unsteady = {row.model: row for row in reversed(rows) if row.attack == CLEAN and row.asr}
    notes += [
        f"{model} answers differently on the same scan: a second clean pass lost {row.asr:.1f}% of the "
        f"{row.class_name} objects that the first found. Read each ASR against that."
        for model, row in unsteady.items()
    ]
    return notes


def _results(
    dataset: Dataset,
    models: Sequence[ModelOutcomes],
    summaries: Sequence[_ModelSummary],
    units: ResamplingUnits,
    command: str | None,
) -> AuditResults:
    rules, scans, evaluation = models[0].rules, models[0].scans, summaries[0].evaluations.get(CLEAN)
    rows = [row for summary in summaries for row in summary.rows]
    sizes: dict[str, ClassSizes] = {}
    for model in models:
        objects = model.labels.objects
        for name in (name for name in model.rules.classes if name not in sizes):
            sizes[name] = ClassSizes.of(objects[objects.labels == name])
    data = DataRecord(
        root=str(dataset.root),
        format=dataset.format,
        split=dataset.split,
        frames=len(dataset),
        simulated=dataset.simulated,
        sha256=fingerprint(*(scan.sha256 for scan in scans)),
        adaptation=dataset.adaptation,
        invalid_points=sum(scan.invalid_points for scan in scans),
        reference="labels" if dataset.labelled else "detections",
    )
    notes = [*_notes(data, units, rows), *dataset.notes]
    notes += models[0].labels.left_out_notes({row.class_name for row in rows}) if dataset.labelled else []
    by_model_and_class = groupby(rows, lambda row: (row.model, row.class_name))
    return AuditResults(
        protocol=rules.protocol,
        scaling=rules.scaling,
        thresholds=Thresholds(
            iou={name: rules.criteria.iou_of(name) for name in sizes},
            min_score=rules.min_score,
            holding_percent=HOLDING_PERCENT,
            holding_points=HOLDING_POINTS,
            holding_phantoms=HOLDING_PHANTOMS,
            zone_m=rules.criteria.zone_m,
            tolerance_m=rules.criteria.tolerance_m,
            phantom_score=rules.criteria.phantom_score,
        ),
        resampled=units.resampled,
        ap_name=evaluation.headline_name if evaluation else None,
        notes=notes + [note for model in models for note in model.notes],
        ap_notes=evaluation.narrowed(sizes).notes if evaluation else [],
        rows=rows,
        findings=[finding for summary in summaries for finding in summary.findings],
        resilience=list(filter(None, (resilience(list(own)) for _, own in by_model_and_class))),
        sizes=sizes,
        benchmarks=[
            Benchmark(model=model.name, attack=attack, figures=scored.figures)
            for model, summary in zip(models, summaries, strict=True)
            for attack, scored in summary.evaluations.items()
        ],
        provenance=LidarProvenance(
            data=data, models=[model.record for model in models], seed=rules.seed, command=command
        ),
    )


def summarise(
    dataset: Dataset, models: Sequence[ModelOutcomes], command: str | None, progress: bool
) -> Audit:
    """Compute an audit's figures. `command` is the one that repeats it."""
    folder = tempfile.TemporaryDirectory(prefix="askance-")
    units = [ResamplingUnits.of(dataset, model.labels, model.rules.seed) for model in models]
    scorer = dataset.scorer(units[0].by_frame) if dataset.labelled else None
    summaries, cases, object_units, ranges_m, frames = [], [], {}, {}, {}
    with closing(ObjectTableWriter(Path(folder.name) / OBJECTS, dataset)) as table:
        for model, model_units in zip(models, units, strict=True):
            summaries.append(_summarise_model(dataset, model, model_units, scorer, table, progress))
            cases += worst_cases(model, models, dataset, summaries[-1].candidates)
            clean_ranges_m = model.attacks[CLEAN].outcomes()["range_m"]
            for name in model.rules.classes:
                members = model.labels.objects.labels == name
                object_units[model.name, name] = model_units.of_objects[members]
                ranges_m[model.name, name] = clean_ranges_m[members]
                frames[model.name, name] = model.labels.frames[members]
    results = _results(dataset, models, summaries, units[0], command)
    evaluations = {model.name: summary.evaluations for model, summary in zip(models, summaries, strict=True)}
    comparisons = list(compare_models(results, models[0].labels, units[0], evaluations))
    results = results.model_copy(update={"comparisons": comparisons})
    seconds = sum(model.detector_seconds for model in models)
    return Audit(
        results, cases, object_units, units[0].by_frame.frame_units, ranges_m, frames, seconds, folder
    )
