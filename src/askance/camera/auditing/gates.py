"""The gates of a camera audit: requirements on the figures of its rows, bursts and tracks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from askance.camera.attacks.base import Attack
from askance.camera.auditing.results import AuditResults, BurstRow, Row, TrackRow
from askance.camera.detections import plain_class
from askance.errors import InputError
from askance.gates.requirements import Measurement, Requirement, Samples, figures_of
from askance.gates.verdict import AuditVerdict, Reasons, judge

# A key that two kinds of row have, such as `accuracy`, means that of single frames.
_TABLE_OF = {
    key: table
    for table, row in (("tracks", TrackRow), ("bursts", BurstRow), ("rows", Row))
    for key in figures_of(row)
}
_SAME_FOR_ALL_MONITORS = ("attack_success", "unattacked_success")
# A looser threshold catches more, so these would pass a monitor that fails at the real one.
_NEED_THE_BUDGET = ("tpr", "caught", "caught_by_third_frame", "mean_delay_frames", "lost_in_burst")


def _samples(figure: str, row: Row | BurstRow | TrackRow, results: AuditResults) -> Samples:
    frames = results.provenance.frames
    if figure == "fpr" or figure.startswith("false_alarms"):
        return Samples(frames, "clean frames")
    if isinstance(row, BurstRow):
        return Samples(row.bursts, "bursts")
    if isinstance(row, TrackRow):
        return Samples(row.tracks, "tracks")
    if figure in _SAME_FOR_ALL_MONITORS:
        [summary] = (summary for summary in results.attacks if summary.attack == row.attack)
        return Samples(summary.attempted, "attacked frames")
    if figure == "fpr_harmless":
        return Samples(row.negatives - frames, "harmlessly changed frames")
    return Samples(row.positives, "successful attacks")


def _shortage(requirement: Requirement, results: AuditResults, budget: float) -> str | None:
    """Why a figure that keeps its bound shows nothing, if there is too little clean data."""
    key, seconds = requirement.key, results.provenance.seconds_of_video
    if requirement.figure in _NEED_THE_BUDGET and (met := results.thresholds.false_alarms) > budget:
        return (
            f"too few clean frames to judge {key} at {budget:g}% false alarms (they support {met:.1f}%); "
            "add frames, or use --calibrate-on or a larger --false-alarms"
        )
    if key == "false_alarms_per_hour" and requirement.bound * seconds < 3600:
        return (
            f"too little video to judge {key}: even at {requirement.bound:g} an hour, {seconds:,.1f} s "
            "would not hold one alarm. Add video, or gate false_alarms"
        )
    return None


def _check(requirement: Requirement, results: AuditResults, budget: float) -> Reasons:
    attack, key, figure = requirement.attack, requirement.key, requirement.figure
    rows = [row for row in getattr(results, _TABLE_OF[key]) if row.attack == attack]
    if any(row.monitor == requirement.prefix for row in results.rows):
        rows = [row for row in rows if row.monitor == requirement.prefix]
    else:
        # A pixel-only baseline, or the tracker alone, is there for comparison.
        rows = [row for row in rows if row.monitor in results.provenance.recipes]
    named = {attack if figure in _SAME_FOR_ALL_MONITORS else f"{attack}, {row.monitor}": row for row in rows}
    reasons = requirement.check(
        [Measurement.of(name, row, key, _samples(figure, row, results)) for name, row in named.items()]
    )
    if not reasons.failures and (shortage := _shortage(requirement, results, budget)):
        return Reasons([f"{attack}: {shortage}"])
    return reasons


@dataclass(frozen=True)
class Gates:
    requirements: list[Requirement]
    model: str

    @classmethod
    def parse(cls, requirements: Iterable[str], model: str) -> "Gates":
        """From texts such as `pgd attack_success<=20`, or `default/pgd tpr>=90` for one monitor."""
        # A model that comes from a file is named by its whole path.
        names = [model, Path(model).name, Path(model).stem]
        return cls([Requirement.parse(text, _TABLE_OF, names) for text in requirements], model)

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
                    f"({target}), the model ({self.model}), nor a monitor ({', '.join(names)})"
                )

    def judge(self, results: AuditResults, budget: float) -> AuditVerdict:
        """`budget` is the percentage of false alarms that the user asked for."""
        return judge({str(each): partial(_check, each, results, budget) for each in self.requirements})
