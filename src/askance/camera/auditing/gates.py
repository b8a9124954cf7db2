"""The gates of a camera audit: requirements on the figures of its rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from askance.camera.attacks.base import Attack
from askance.camera.auditing.results import AuditResults
from askance.camera.detections import plain_class
from askance.errors import InputError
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


def _failures(requirement: Requirement, results: AuditResults, budget: float) -> list[str]:
    attack, key, noun = requirement.attack, requirement.key, _SAMPLES_OF[requirement.key]
    [summary] = (summary for summary in results.attacks if summary.attack == attack)
    if key in ("attack_success", "unattacked_success"):
        # These figures are the same under every monitor.
        value = getattr(results.row(attack, results.rows[0].monitor), key)
        return requirement.failures([Measurement(attack, value, summary.attempted, noun)])
    rows, frames = [row for row in results.rows if row.attack == attack], results.provenance.frames
    named = [row for row in rows if row.monitor == requirement.prefix]
    measurements = []
    # A pixel-only baseline is there for comparison, so it is gated only by name.
    for row in named or [row for row in rows if row.monitor in results.provenance.recipes]:
        counts = {
            "successful attacks": row.positives,
            "clean frames": frames,
            "harmlessly changed frames": row.negatives - frames,
        }
        measurements.append(Measurement(f"{attack}, {row.monitor}", getattr(row, key), counts[noun], noun))
    failures = requirement.failures(measurements)
    if key == "tpr" and not failures and (met := results.thresholds.false_alarms) > budget:
        # A looser threshold catches more, so this figure would pass a monitor that fails at the real one.
        return [
            f"{attack}: too few clean frames to judge tpr at {budget:g}% false alarms (they support "
            f"{met:.1f}%); add frames, or use --calibrate-on or a larger --false-alarms"
        ]
    return failures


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

    def check(self, attacks: Sequence[Attack], monitors: Mapping[str, Sequence[str]]) -> None:
        """Refuse a prefix that is neither the attack's class nor one of its `monitors`."""
        classes = {attack.text: attack.goal.target for attack in attacks}
        for each in self.requirements:
            target, names = classes[each.attack], monitors[each.attack]
            if each.prefix and each.prefix not in names and plain_class(each.prefix) != plain_class(target):
                raise InputError(
                    f"the gate '{each}' begins with {each.prefix!r}, which is neither the attacked class "
                    f"({target}) nor one of the audit's monitors ({', '.join(names)})"
                )

    def judge(self, results: AuditResults, budget: float) -> AuditVerdict:
        """`budget` is the percentage of false alarms that the user asked for."""
        return judge({str(each): partial(_failures, each, results, budget) for each in self.requirements})
