"""The gates of a LiDAR audit: requirements on its rows, and no significant drop from a baseline."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from askance.errors import InputError
from askance.gates.baseline import PairedOutcomes, drops
from askance.gates.requirements import Measurement, Requirement, split_subject
from askance.gates.verdict import AuditVerdict, Reasons, judge
from askance.lidar.attacks import Rules, attack_name, default_attacks
from askance.lidar.auditing.results import CLEAN, AuditResults, Row
from askance.lidar.auditing.summary import Audit
from askance.lidar.classes import find_class
from askance.lidar.datasets import Dataset
from askance.registry import PYTHON_PREFIX

# These figures are shares of the objects found in the clean scene, not of all objects.
_OF_FOUND_OBJECTS = ("asr", "mis_sized", "vanished", "asr_per_sigma")
_GATED_FIGURES = ("recall", "recall_change", "ap", "mean_abs_sigma", *_OF_FOUND_OBJECTS)


def _with_usual_spelling(requirement: Requirement) -> Requirement:
    """The requirement with its attack spelt as rows spell it: `blind:0.2` for `blind:+0.20`."""
    attack = requirement.attack
    return replace(requirement, attack=CLEAN if attack == CLEAN else attack_name(attack))


def _refuse_without_labels(requirement: Requirement) -> None:
    if requirement.key == "ap" or (requirement.attack == CLEAN and requirement.key not in _OF_FOUND_OBJECTS):
        raise InputError(
            f"the gate '{requirement}' needs labels. This data has none, so the detector would be compared "
            "with its own boxes, and could not fail"
        )


def _failures(requirement: Requirement, results: AuditResults) -> list[str]:
    if not results.labelled:
        _refuse_without_labels(requirement)
    class_name = requirement.prefix and find_class(requirement.prefix, results.sizes)
    if requirement.prefix and not class_name:
        raise InputError(
            f"the audit has no row for the gate on {requirement.prefix}; it scored {', '.join(results.sizes)}"
        )
    measurements = []
    for row in results.select(class_name=class_name, attack=requirement.attack):
        samples = row.objects, "objects"
        if requirement.key in _OF_FOUND_OBJECTS:
            [clean] = results.select(row.model, row.class_name, CLEAN)
            samples = int(clean.found.sum()), "objects found when clean"
        name = _row_name(row) if results.labelled else f"{_row_name(row)}, against its own boxes"
        measurements.append(Measurement(name, getattr(row, requirement.key), *samples))
    # A model that does not know the class has no row, and must not pass on another model's.
    unscored = [
        f"{model.name} is not scored on {class_name}"
        for model in results.provenance.models
        if class_name and not results.select(model.name, class_name)
    ]
    return [*requirement.check(measurements).failures, *unscored]


def _row_name(row: Row) -> str:
    return f"{row.model}, {row.class_name}, {row.attack}"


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
    def requirement(self) -> Requirement:
        return _with_usual_spelling(Requirement(self.attack, "recall", True, self.recall, self.class_name))

    def failures(self, results: AuditResults) -> list[str]:
        """One sentence for each row that is under the floor, or that has too few objects to judge."""
        return _failures(self.requirement, results)


def _check_comparable(baseline: AuditResults, attacks: Iterable[str], rules: Rules) -> None:
    theirs = baseline.protocol, baseline.scaling, baseline.thresholds.min_score
    if theirs != (ours := (rules.protocol, rules.scaling, rules.min_score)):
        settings = "--protocol {} --scaling {} --min-score {:g}"
        raise InputError(
            f"the baseline was made with {settings.format(*theirs)}, not {settings.format(*ours)}"
        )
    if not baseline.labelled:
        raise InputError("a baseline needs labelled data; without labels, each audit scores its own objects")
    attacked = list(dict.fromkeys(row.attack for row in baseline.rows if row.attack != CLEAN))
    if attacked and not set(attacked) & set(attacks):
        raise InputError(f"none of the baseline's attacks is run, such as {attacked[0]}")


def _counterpart(model: str, baseline: AuditResults) -> str:
    """The name of the baseline's model that `model` is compared with."""
    names = [record.name for record in baseline.provenance.models]
    if len(names) > 1 and model not in names:
        raise InputError(f"the baseline has no model called {model}; it has {', '.join(names)}")
    return model if len(names) > 1 else names[0]


def _pairs(results: AuditResults, baseline: AuditResults) -> list[tuple[Row, Row]]:
    """Each row that the baseline has too, with the baseline's row."""
    scored = {(found.model, found.class_name): found.objects_fingerprint for found in baseline.findings}
    pairs = []
    for finding in results.findings:
        before = _counterpart(finding.model, baseline)
        if scored.get((before, finding.class_name)) not in (None, finding.objects_fingerprint):
            raise InputError(f"the baseline scored other {finding.class_name} objects; use the same frames")
        for row in results.select(finding.model, finding.class_name):
            pairs += [(row, old) for old in baseline.select(before, row.class_name, row.attack)]
    if not pairs:
        raise InputError(
            f"the baseline has no class in common with this audit; it has {', '.join(baseline.sizes)}"
        )
    return pairs


def _lost_classes(results: AuditResults, baseline: AuditResults, classes: Sequence[str] | None) -> list[str]:
    return [
        f"{model.name} is no longer scored on {row.class_name}, as the baseline was"
        for model in results.provenance.models
        for row in baseline.select(_counterpart(model.name, baseline), attack=CLEAN)
        if not results.select(model.name, row.class_name)
        and (classes is None or find_class(row.class_name, classes))
    ]


def regressions(
    audit: Audit, baseline: AuditResults | Audit, classes: Sequence[str] | None = None
) -> list[str]:
    """One sentence for each row whose recall is significantly below the baseline's, paired by object.

    A baseline of one model is compared with every model; otherwise models are paired by name. Too little data
    to judge is a failure too, and so is a class that the audit lacks, unless `classes` leaves it out.
    """
    results, baseline = audit.results, baseline.results if isinstance(baseline, Audit) else baseline
    rules = Rules.checked(results.protocol, results.scaling, results.thresholds.min_score)
    _check_comparable(baseline, (row.attack for row in results.rows), rules)
    models: dict[str, dict[str, list[PairedOutcomes]]] = {}
    for row, before in _pairs(results, baseline):
        units = audit.units[row.model, row.class_name]
        paired = PairedOutcomes(f"{_row_name(row)}: recall", before.found, row.found, units)
        models.setdefault(row.model, {}).setdefault(row.class_name, []).append(paired)
    return _lost_classes(results, baseline, classes) + drops(models)


@dataclass(frozen=True)
class Gates:
    requirements: list[Requirement]
    baseline: AuditResults | None

    @classmethod
    def parse(
        cls, floors: Iterable[str], baseline: Path | None, dataset: Dataset, require: Iterable[str] = ()
    ) -> "Gates":
        """From `--fail-under`, `--baseline` and `--require`. Refuses gates that `dataset` cannot answer."""
        earlier = AuditResults.load(baseline) if baseline else None
        if earlier and (data := earlier.provenance.data).frames != len(dataset):
            raise InputError(
                f"the baseline scored {data.frames:,} frames (split {data.split or 'all'}), and this audit "
                f"has {len(dataset):,}; use the same --split, --limit and --every"
            )
        requirements = [RecallFloor.parse(text).requirement for text in floors]
        requirements += [_with_usual_spelling(Requirement.parse(text, _GATED_FIGURES)) for text in require]
        if not dataset.labelled:
            for requirement in requirements:
                _refuse_without_labels(requirement)
        return cls(requirements, earlier)

    def attacks_to_run(
        self, asked: list[str] | None, protocol: str, scaling: str | None, min_score: float
    ) -> list[str]:
        """Those `asked` for, else the baseline's, else the default set; and whichever a requirement names.

        A baseline that could not be compared is refused here, before the work.
        """
        usual = [row.attack for row in self.baseline.rows] if self.baseline else default_attacks(protocol)
        required = [requirement.attack for requirement in self.requirements]
        # A baseline is a data file, and so must never choose code to run.
        for text in usual:
            if not asked and text.strip().startswith(PYTHON_PREFIX) and text not in required:
                raise InputError(
                    f"the baseline's attack {text} is Python code, which is run only if you name it. "
                    "Give each attack to run with --attack"
                )
        texts = [*(asked or usual), *required]
        names = list(dict.fromkeys(attack_name(text) for text in texts if text != CLEAN))
        if self.baseline is not None:
            _check_comparable(self.baseline, names, Rules.checked(protocol, scaling, min_score))
        return names

    def judge(self, audit: Audit, classes: Sequence[str] | None = None) -> AuditVerdict:
        against = "" if audit.results.labelled else ", against the detector's own boxes (there are no labels)"
        gates = {f"{each}{against}": partial(_failures, each, audit.results) for each in self.requirements}
        if self.baseline:
            compare = partial(regressions, audit, self.baseline, classes)
            gates["no significant drop from the baseline"] = compare
        return judge({name: lambda gate=gate: Reasons(gate()) for name, gate in gates.items()})
