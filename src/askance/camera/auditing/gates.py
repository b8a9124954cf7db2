"""The gates of a camera audit: requirements on the figures of its rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from askance.camera.auditing.results import AuditResults
from askance.gates.requirements import Measurement, Requirement
from askance.gates.verdict import AuditVerdict, judge

#: The figures that can be gated, each with the observations that it rests on.
_SAMPLES_OF = {
    "attack_success": "attacked frames",
    "unattacked_success": "attacked frames",
    "accuracy": "successful attacks",
    "best_threshold_accuracy": "successful attacks",
    "auc": "successful attacks",
    "tpr": "successful attacks",
    "fpr": "clean frames",
    "fpr_harmless": "harmlessly changed frames",
}


def _failures(requirement: Requirement, results: AuditResults) -> list[str]:
    measurements = []
    for summary in results.attacks:
        target_class = summary.goal.split(":")[1].lower()
        prefix = (requirement.prefix or target_class).lower()
        for row in results.rows:
            named = prefix in (target_class, row.monitor.lower())
            if named and row.attack == summary.attack == requirement.attack:
                counts = {
                    "attacked frames": summary.attempted,
                    "successful attacks": row.positives,
                    "clean frames": results.provenance.frames,
                    "harmlessly changed frames": row.negatives - results.provenance.frames,
                }
                noun, value = _SAMPLES_OF[requirement.key], getattr(row, requirement.key)
                measurements.append(Measurement(f"{row.attack}, {row.monitor}", value, counts[noun], noun))
    return requirement.failures(measurements)


@dataclass(frozen=True)
class Gates:
    requirements: list[Requirement]

    @classmethod
    def parse(cls, requirements: Iterable[str]) -> "Gates":
        """From texts such as `pgd attack_success<=20`, or `default/pgd tpr>=90` for one monitor."""
        return cls([Requirement.parse(text, _SAMPLES_OF) for text in requirements])

    @property
    def attacks(self) -> list[str]:
        """The attacks that the audit must run for these gates."""
        return [requirement.attack for requirement in self.requirements]

    def judge(self, results: AuditResults) -> AuditVerdict:
        return judge({str(each): partial(_failures, each, results) for each in self.requirements})
