"""The gates of a LiDAR audit: requirements on its rows, and nothing significantly worse than a baseline."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from askance.errors import InputError
from askance.gates.requirements import Measurement, Requirement, Samples, figures_of, split_subject
from askance.gates.verdict import MIN_TRACKS, Reasons, judge
from askance.lidar.attacks import Rules, attack_name, default_attacks
from askance.lidar.attacks.parsing import runs_python
from askance.lidar.attacks.sets import with_sets_expanded
from askance.lidar.auditing.baseline import compare_with_baseline, object_samples
from askance.lidar.auditing.baseline_rows import check_comparable
from askance.lidar.auditing.results import CLEAN, AuditResults, Row
from askance.lidar.auditing.summary import Audit
from askance.lidar.classes import find_class
from askance.lidar.datasets import Dataset
from askance.text import as_list, counted

# These figures are shares of the objects found in the clean scene, not of all objects.
_OF_FOUND_OBJECTS = ("asr", "mis_sized", "vanished", "asr_per_sigma")
# Figures that begin like this are shares of the objects in the zone.
_OF_JUDGED_OBJECTS = ("hazard", "outcome_", "reversed")
_OF_A_VANISHED_OBJECT = {"hazard": 100, "outcome_vanished": 100, "outcome_found": 0}
_OF_TRACKS = ("longest_miss_frames", "mean_longest_miss_frames", "first_detection_m")


def _refuse_without_labels(requirement: Requirement) -> None:
    figure = requirement.figure
    if figure == "ap" or (requirement.attack == CLEAN and figure not in _OF_FOUND_OBJECTS):
        raise InputError(
            f"the gate '{requirement}' needs labels. This data has none, so the detector would be compared "
            "with its own boxes, and could not fail"
        )


def _samples(figure: str, row: Row, results: AuditResults, audit: Audit | None) -> Samples:
    if figure in _OF_TRACKS:
        return Samples(row.tracks or 0, "tracks in consecutive frames", MIN_TRACKS)
    if "phantoms" in figure:
        return Samples(results.provenance.data.frames, "frames")
    chosen, noun = np.ones(row.objects, bool), "objects"
    if figure in _OF_FOUND_OBJECTS:
        [clean] = results.select(row.model, row.class_name, CLEAN)
        chosen, noun = clean.found, "objects found when clean"
    elif figure.startswith(_OF_JUDGED_OBJECTS) and (judged := row.per_object("judged")) is not None:
        chosen, noun = judged, "objects in the zone"
    return object_samples(audit, row, chosen, noun) if audit else Samples(int(chosen.sum()), noun)


def _with_unseen_objects(measured: Measurement, figure: str, row: Row) -> Measurement:
    """A row leaves out objects beyond a model's range. A gate must not, or a short range would pass it."""
    unseen = row.objects_beyond_range
    if not unseen or measured.value is None or figure not in _OF_A_VANISHED_OBJECT:
        return measured
    share = unseen / (unseen + (row.objects_judged or 0))
    value = (1 - share) * np.array(measured.value) + share * _OF_A_VANISHED_OBJECT[figure]
    name = f"{measured.row}, with {counted(unseen, 'object')} in --zone but beyond its range as vanished"
    return Measurement(name, (value[0], value[1]) if value.ndim else float(value), measured.samples)


def _not_covered(requirement: Requirement, rows: Sequence[Row], results: AuditResults) -> Iterator[str]:
    """What a reader might wrongly take the gate to rule out."""
    used, faintest = results.thresholds, max(rows, key=lambda row: row.faint_phantoms_per_frame or 0)
    if requirement.figure == "phantoms_per_frame" and (faint := faintest.faint_phantoms_per_frame):
        yield (
            f"{faintest.name}: {faint:.2f} more a frame score under {used.phantom_score:g}, and are not "
            "counted; faint_phantoms_per_frame gates those"
        )
    if unchanged := max(row.unchanged_share for row in rows):
        yield f"The attack left {unchanged:.0%} of frames unchanged, and they count in the figure"
    if not requirement.prefix:
        yield f"Classes judged: {', '.join(dict.fromkeys(row.class_name for row in rows))}"


def _check(requirement: Requirement, results: AuditResults, audit: Audit | None = None) -> Reasons:
    if not results.labelled:
        _refuse_without_labels(requirement)
    class_name = requirement.prefix and find_class(requirement.prefix, results.sizes)
    if requirement.prefix and not class_name:
        raise InputError(
            f"the audit has no row for the gate on {requirement.prefix}; it scored "
            f"{', '.join(results.sizes)} with {', '.join(model.name for model in results.provenance.models)}"
        )
    models = [requirement.model] if requirement.model else results.judged_models
    rows = [row for model in models for row in results.select(model, class_name, requirement.attack)]
    key, figure = requirement.key, requirement.figure
    against = "" if results.labelled else ", against its own boxes"
    measurements = []
    for row in rows:
        measured = Measurement.of(row.name + against, row, key, _samples(figure, row, results, audit))
        measurements.append(_with_unseen_objects(measured, figure, row))
    failures, notes = requirement.check(measurements)
    # A model that does not know the class has no row, and must not pass on another model's.
    unscored = [
        f"{model} is not scored on {class_name}"
        for model in models
        if class_name and not results.select(model, class_name)
    ]
    untested = [
        f"{row.name}: cannot be judged, since the attack left {row.unchanged_share:.0%} of frames unchanged"
        for row in rows
        if row.mostly_unchanged
    ]
    return Reasons([*failures, *unscored, *untested], [*notes, *_not_covered(requirement, rows, results)])


@dataclass(frozen=True)
class RecallFloor:
    """The least recall, in percent, that an attack may leave: what `--fail-under` states."""

    attack: str
    recall: float
    class_name: str | None = None

    @classmethod
    def parse(cls, text: str) -> "RecallFloor":
        """From `blind:0.2=50`, `clean=60`, or `Car/blind:0.2=50` for one class."""
        subject, _, floor = text.rpartition("=")
        try:
            recall = float(floor.removesuffix("%"))
        except ValueError:
            recall = math.nan
        if not subject or not 0 <= recall <= 100:
            raise InputError(
                f"{text!r} is no gate. Write ATTACK=RECALL with a percentage, as in blind:0.2=50"
            )
        class_name, attack = split_subject(subject)
        return cls(attack, recall, class_name)

    @property
    def text(self) -> str:
        """The same gate as `--require` takes it."""
        return Requirement(self.attack, "recall", True, self.recall, self.class_name).text

    @property
    def requirement(self) -> Requirement:
        attack = CLEAN if self.attack == CLEAN else attack_name(self.attack)
        return Requirement(attack, "recall", True, self.recall, self.class_name)

    def failures(self, results: AuditResults) -> list[str]:
        """One sentence for each row that is under the floor, or that has too few objects to judge."""
        return list(_check(self.requirement, results).failures)


@dataclass(frozen=True)
class Gates:
    requirements: list[Requirement]
    baseline: AuditResults | None
    baseline_path: Path | None
    #: On the members of a required set that cannot apply to the data.
    notes: list[str]

    @classmethod
    def parse(
        cls,
        require: Iterable[str],
        baseline: Path | str | None,
        dataset: Dataset,
        models: Collection[str],
        protocol: str = "default",
    ) -> "Gates":
        """From `--require` and `--baseline`. Refuses gates that `dataset` cannot answer.

        A requirement on a set, such as `weather`, becomes one on each of its members.
        """
        path = None if baseline is None else Path(baseline).absolute()
        earlier = AuditResults.load(path) if path else None
        if earlier and (data := earlier.provenance.data).frames != len(dataset):
            raise InputError(
                f"the baseline scored {data.frames:,} frames (split {data.split or 'all'}), and this audit "
                f"has {len(dataset):,}; use the same --split, --limit, --every and --sample"
            )
        requirements, notes = [], []
        for text in as_list(require):
            requirement = Requirement.parse(text, figures_of(Row), models)
            members, left_out = with_sets_expanded(requirement.attack, dataset, protocol)
            requirements += [replace(requirement, attack=member) for member in members or [CLEAN]]
            notes += left_out
        if not dataset.labelled:
            for requirement in requirements:
                _refuse_without_labels(requirement)
        return cls(requirements, earlier, path, notes)

    @property
    def flags(self) -> list[tuple[str, object]]:
        """The options that set these gates."""
        return [*(("--require", each.text) for each in self.requirements), ("--baseline", self.baseline_path)]

    def attacks_to_run(
        self, asked: Iterable[str] | None, rules: Rules, classes: Sequence[str] | None
    ) -> list[str]:
        """Those `asked` for, else the baseline's, else the default set; and whichever a requirement names.

        A baseline that could not be compared is refused here, before the work.
        """
        usual = (
            [row.attack for row in self.baseline.rows] if self.baseline else default_attacks(rules.protocol)
        )
        required = [requirement.attack for requirement in self.requirements]
        # A baseline is a data file, and so must never choose code to run.
        for text in usual:
            if asked is None and runs_python(text) and text not in required:
                raise InputError(
                    f"the baseline's attack {text} is Python code, which is run only if you name it. "
                    "Give each attack to run with --attack"
                )
        texts = [*as_list(usual if asked is None else asked), *required]
        names = list(dict.fromkeys(attack_name(text) for text in texts if text != CLEAN))
        if self.baseline is not None:
            check_comparable(self.baseline, names, replace(rules, classes=tuple(classes or ())))
        return names

    def judged(self, audit: Audit, classes: Sequence[str] | None) -> Audit:
        """The audit with its verdict. `classes` are those that the user asked for, if any."""
        against = "" if audit.results.labelled else ", against the detector's own boxes (there are no labels)"
        gates = {
            f"{each}{against}": partial(_check, each, audit.results, audit) for each in self.requirements
        }
        if self.baseline:
            compare = partial(compare_with_baseline, audit, self.baseline, classes)
            gates["nothing is significantly worse than in the baseline"] = compare
        return audit.with_verdict(judge(gates))
