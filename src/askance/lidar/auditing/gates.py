"""Gates for CI: a floor on recall, and no significant drop from a baseline."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy

from askance.arrays import Floats, Ints
from askance.errors import InputError
from askance.lidar.attacks import Rules, default_attacks, parse_attack, parse_attacks
from askance.lidar.auditing.conclusion import Audit
from askance.lidar.auditing.results import CLEAN, AuditResults, Row
from askance.lidar.classes import find_class
from askance.lidar.datasets import Dataset

#: The chance that a model which is no worse fails the baseline gate, over all its rows together.
FALSE_ALARM_RATE = 0.05


@dataclass(frozen=True)
class RecallFloor:
    attack: str
    recall: float
    class_name: str | None = None

    @classmethod
    def parse(cls, text: str) -> "RecallFloor":
        """From `blind:0.2=50`, `clean=60`, or `Car/blind:0.2=50` for one class."""
        subject, _, floor = text.rpartition("=")
        class_name, _, attack = subject.rpartition("/")
        try:
            recall = float(floor.removesuffix("%"))
        except ValueError:
            recall = math.nan
        if not attack or not 0 <= recall <= 100:
            raise InputError(
                f"{text!r} is no gate. Write ATTACK=RECALL with a percentage, as in blind:0.2=50"
            )
        return cls(
            CLEAN if attack.strip() == CLEAN else parse_attack(attack).name, recall, class_name or None
        )

    def __str__(self) -> str:
        return f"{self.class_name or 'every class'}, {self.attack}: recall is at least {self.recall:g}%"

    def failures(self, results: AuditResults) -> list[str]:
        class_name = self.class_name and (find_class(self.class_name, results.sizes) or self.class_name)
        rows = results.select(class_name=class_name, attack=self.attack)
        if not rows:
            raise InputError(
                f"the audit has no row for the gate on {self.class_name or 'any class'} under {self.attack}; "
                f"it scored {', '.join(results.sizes)}"
            )
        return [
            f"{row.model}, {row.class_name}, {row.attack}: recall {row.recall:.1f} is under {self.recall:g}"
            for row in rows
            if row.recall < self.recall
        ]


def _p_of_drop(changes: Floats, units: Ints) -> float:
    """One-sided p of a mean change below 0, by a t test whose variance is taken between units."""
    if changes.mean() >= 0:
        return 1.0
    _, numbers = np.unique(units, return_inverse=True)
    # A single unit says nothing of the spread between units; its objects are then the best evidence.
    numbers = numbers if numbers.any() else np.arange(len(changes))
    residuals = np.bincount(numbers, changes - changes.mean())
    count = len(residuals)
    error = math.sqrt((residuals**2).sum() * count / max(count - 1, 1)) / len(changes)
    # Units that happen to agree do not make the estimate surer than one more object would.
    return float(scipy.special.stdtr(max(count - 1, 1), changes.mean() / max(error, 1 / len(changes))))


def _check_comparable(baseline: AuditResults, attacks: Iterable[str], rules: Rules) -> None:
    theirs = baseline.protocol, baseline.scaling, baseline.thresholds.min_score
    if theirs != (ours := (rules.protocol, rules.scaling, rules.min_score)):
        settings = "--protocol {} --scaling {} --min-score {:g}"
        raise InputError(
            f"the baseline was made with {settings.format(*theirs)}, not {settings.format(*ours)}"
        )
    if baseline.provenance.data.reference != "labels":
        raise InputError("a baseline needs labelled data; without labels, each audit scores its own objects")
    attacked = list(dict.fromkeys(row.attack for row in baseline.rows if row.attack != CLEAN))
    if attacked and not set(attacked) & set(attacks):
        raise InputError(f"none of the baseline's attacks is run, such as {attacked[0]}")


def _counterpart(model: str, baseline: AuditResults) -> str:
    names = [record.name for record in baseline.provenance.models]
    if len(names) > 1 and model not in names:
        raise InputError(f"the baseline has no model called {model}; it has {', '.join(names)}")
    return model if len(names) > 1 else names[0]


def _pairs(results: AuditResults, baseline: AuditResults) -> list[tuple[Row, Row]]:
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
    """The rows whose recall is significantly below the baseline's, paired by object, by Holm's procedure.

    A baseline of one model is compared with every model; otherwise models are paired by name. A class of the
    baseline that the audit lacks is a regression too, unless `classes` leaves it out.
    """
    results, baseline = audit.results, baseline.results if isinstance(baseline, Audit) else baseline
    rules = Rules.checked(results.protocol, results.scaling, results.thresholds.min_score)
    _check_comparable(baseline, (row.attack for row in results.rows), rules)
    tests = []
    for row, before in _pairs(results, baseline):
        changes = row.found.astype(float) - before.found
        tests.append((_p_of_drop(changes, audit.units[row.model, row.class_name]), row, before))
    failures = _lost_classes(results, baseline, classes)
    for rank, (p, row, before) in enumerate(sorted(tests, key=lambda test: test[0])):
        if p > FALSE_ALARM_RATE / (len(tests) - rank):
            break
        failures.append(
            f"{row.model}, {row.class_name}, {row.attack}: "
            f"recall fell from {before.recall:.1f} to {row.recall:.1f} (p = {p:.1g})"
        )
    return failures


@dataclass(frozen=True)
class Gates:
    floors: list[RecallFloor]
    baseline: AuditResults | None

    @classmethod
    def parse(cls, floors: Iterable[str], baseline: Path | None, dataset: Dataset) -> "Gates":
        earlier = AuditResults.load(baseline) if baseline else None
        if earlier and (data := earlier.provenance.data).frames != len(dataset):
            raise InputError(
                f"the baseline scored {data.frames:,} frames (split {data.split or 'all'}), and this audit "
                f"has {len(dataset):,}; use the same --split, --limit and --every"
            )
        return cls([RecallFloor.parse(text) for text in floors], earlier)

    @property
    def demands(self) -> list[str]:
        return [*map(str, self.floors), *(["no significant drop from the baseline"] if self.baseline else [])]

    def attacks_to_run(
        self, asked: list[str] | None, protocol: str, scaling: str | None, min_score: float
    ) -> list[str]:
        """Those `asked` for, else the baseline's, else the default set; and whichever a floor names.

        A baseline that could not be compared is refused here, before the work.
        """
        usual = [row.attack for row in self.baseline.rows] if self.baseline else default_attacks(protocol)
        texts = [*(asked or usual), *(floor.attack for floor in self.floors)]
        names = [attack.name for attack in parse_attacks((text for text in texts if text != CLEAN), protocol)]
        if self.baseline is not None:
            _check_comparable(self.baseline, names, Rules.checked(protocol, scaling, min_score))
        return names

    def failures(self, audit: Audit, classes: Sequence[str] | None) -> list[str]:
        below = [failure for floor in self.floors for failure in floor.failures(audit.results)]
        return below + (regressions(audit, self.baseline, classes) if self.baseline else [])
