"""The camera audit: frames → attacks → detector and checks → per-frame outcomes → figures → verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import pyarrow.parquet as pq

from askance.camera.attacks.base import Attack, has_gradients
from askance.camera.attacks.goals import Goal
from askance.camera.attacks.parsing import ATTACKS, parse_attack
from askance.camera.auditing.bursts import burst_rows
from askance.camera.auditing.frame_metrics import attack_summary, row_and_curve
from askance.camera.auditing.gates import Gates
from askance.camera.auditing.measuring import BatchMeasurer, measure_frames
from askance.camera.auditing.outcomes import PART_OF_VIDEO, Outcomes
from askance.camera.auditing.results import AuditProvenance, AuditResults, Thresholds
from askance.camera.auditing.thresholds import set_thresholds
from askance.camera.auditing.tracks import track_rows
from askance.camera.detections import plain_class
from askance.camera.detectors import DEFAULT_MODEL, Detector, as_detector
from askance.camera.distances import WAP_CONSTANTS
from askance.camera.label_check import LabelCheck
from askance.camera.monitor.calibration import require_enough_frames
from askance.camera.monitor.checks import CheckSet, full_name, make_check
from askance.camera.sources import as_source
from askance.errors import InputError
from askance.execution.options import RunArguments, run_context
from askance.monitoring.budgets import DEFAULT_FALSE_ALARMS, Budget
from askance.monitoring.temporal import DEFAULT_RULE, Rule

#: The monitors of the paper's Table I.
TABLE_ONE = tuple(f"bit{bits}+{distance}" for bits in range(3, 8) for distance in ("map", "wap"))
DEFAULT_ATTACKS = {"default": ("cw", "pgd", "noise", "brightness"), "paper": ("cw", "noise", "brightness")}
DEFAULT_MONITORS = {"default": ("default", "paper", *TABLE_ONE), "paper": ("paper", *TABLE_ONE, "default")}
# Every audit records these pixel-only checks in `frames.parquet`, whatever its attacks.
_RECORDED_BASELINES = ("brightness", "noise")


@dataclass(frozen=True, eq=False)
class Audit:
    """A finished audit. `askance.report.camera.save_audit` writes it with its page."""

    results: AuditResults
    outcomes: Outcomes = field(repr=False)
    #: The files and folders that it read, which no output may overwrite.
    inputs: tuple[Path, ...] = ()

    def write_tables(self, folder: Path) -> None:
        (folder / "results.json").write_text(self.results.model_dump_json(indent=1), "utf-8")
        pq.write_table(self.outcomes.table(), folder / "frames.parquet", compression="zstd")


def audit(
    source: Any,
    detector: Any = DEFAULT_MODEL,
    attacks: Sequence[str] | None = None,
    *,
    monitors: Sequence[str] | None = None,
    goal: str | None = None,
    steps: int | None = None,
    protocol: str = "default",
    false_alarms: float = DEFAULT_FALSE_ALARMS,
    calibrate_on: Any = None,
    rule: str = DEFAULT_RULE,
    classes: Sequence[str] | None = None,
    require: Sequence[str] = (),
    check: bool = True,
    seed: int = 0,
    limit: int | None = None,
    **run: Unpack[RunArguments],
) -> Audit:
    """Attack the frames of `source`, and measure how well each of `monitors` (recipes or checks) notices.

    Thresholds meet the `false_alarms` budget on the source `calibrate_on` or, without one, on the audit's own
    other clean frames. Each check is scored alone, as a monitor of its own. The adaptive attack targets the
    first monitor, and the tracking results use it too.
    `require` lists gates, such as "pgd attack_success<=20"; `results.verdict` says whether they hold.
    With `check`, labels that do not fit the images are refused.
    """
    # Refuse bad input before the long work starts.
    if protocol not in DEFAULT_MONITORS:
        raise InputError(f"the protocol is default or paper, not {protocol!r}")
    alarm_rule, budget = Rule.parse(rule), Budget(false_alarms)
    frames = as_source(source, limit)
    calibration = None if calibrate_on is None else as_source(calibrate_on, bit_depth=frames.bit_depth)
    frames.require_end()
    model, monitor_names = as_detector(detector), list(dict.fromkeys(monitors or DEFAULT_MONITORS[protocol]))
    gates = Gates.parse(require, model.name)
    texts, notes = (attacks, []) if attacks else _default_attacks(model, protocol, goal)
    chosen = [parse_attack(text, goal, protocol, steps) for text in dict.fromkeys([*texts, *gates.attacks])]
    checks = _with_baselines(CheckSet.of(model, monitor_names, classes, seed), chosen)
    for attack in chosen:
        attack.prepare(checks)
    scored = {attack.text: [*monitor_names, *_baseline_names(attack.baseline)] for attack in chosen}
    gates.check(chosen, scored)
    if calibration is not None:
        require_enough_frames(budget, calibration)

    # Attack every frame, and run the detector and the checks on each version of it.
    with run_context(run) as options:
        cache, clean = model.open_cache(options), None
        label_check = LabelCheck(model.classes, refusing=check)
        outcomes = measure_frames(frames, BatchMeasurer(checks, chosen, cache), options, label_check)
        notes += label_check.finish()
        if calibration is not None:
            unchecked = LabelCheck(None, refusing=False)
            clean = measure_frames(
                calibration, BatchMeasurer(checks, [], cache), options, unchecked, outcomes
            )

    # Set each monitor's thresholds. Each frame's threshold is calibrated without that frame.
    thresholds, budget_met, threshold_notes = set_thresholds(
        outcomes, clean, monitor_names, budget, alarm_rule
    )
    notes += [*_caveats(outcomes, chosen, checks.classes), *threshold_notes]

    # Turn the outcomes into figures.
    pairs = [
        row_and_curve(outcomes, attack, name, thresholds.get(name))
        for attack, check_names in scored.items()
        for name in check_names
    ]
    results = AuditResults(
        protocol=protocol,
        attacks=[attack_summary(outcomes, attack) for attack in chosen],
        rows=[row for row, _ in pairs],
        curves=[curve for _, curve in pairs if curve],
        bursts=burst_rows(outcomes, chosen, monitor_names, alarm_rule, thresholds),
        tracks=track_rows(outcomes, chosen, monitor_names[0], alarm_rule, thresholds.get(monitor_names[0])),
        thresholds=Thresholds(
            min_score=model.min_score,
            false_alarms=budget_met,
            calibrated_on=clean.source if clean else None,
            calibration_sha256=clean.counter.digest.hexdigest() if clean else None,
            rule=str(alarm_rule),
            wap_constants=asdict(WAP_CONSTANTS),
        ),
        provenance=_provenance(outcomes, checks, monitor_names, chosen),
        notes=notes,
    )

    # Judge the figures by the gates.
    results = results.model_copy(update={"verdict": gates.judge(results, false_alarms)})
    inputs = *frames.paths, *model.files, *(calibration.paths if calibration else ())
    return Audit(results, outcomes, inputs)


def _default_attacks(detector: Detector, protocol: str, goal: str | None) -> tuple[list[str], list[str]]:
    """The protocol's attacks that suit this goal and this detector, and any note on those left out."""
    kind = Goal.parse(goal).kind if goal else "hide"
    usual = {name: ATTACKS[name]() for name in DEFAULT_ATTACKS[protocol]}
    suited = [name for name, attack in usual.items() if kind in attack.criterion.goals]
    black_box = [name for name in suited if not usual[name].needs_gradients]
    if has_gradients(detector) or not black_box:
        return suited, []
    return black_box, [f"This model has no gradients, so only {' and '.join(black_box)} were tried."]


def _baseline_names(*baselines: str | None) -> Mapping[str, str]:
    """The check behind each baseline, by the name that the results give it."""
    return {f"{check}-meter": check for check in baselines if check}


def _with_baselines(checks: CheckSet, attacks: Sequence[Attack]) -> CheckSet:
    names = _baseline_names(*_RECORDED_BASELINES, *(attack.baseline for attack in attacks))
    return replace(checks, checks={**checks.checks, **{name: make_check(own) for name, own in names.items()}})


def _caveats(outcomes: Outcomes, attacks: Sequence[Attack], watched: Sequence[str] | None) -> Iterator[str]:
    """Warnings that a reader needs before trusting the figures."""
    yield from outcomes.counter.notes
    if outcomes.unit == PART_OF_VIDEO:
        yield (
            f"The video is so short that it was cut into {outcomes.resampling.unit_count} parts which are "
            "not independent. The intervals are too narrow, and the figures hold for this scene only."
        )
    for target in dict.fromkeys(attack.goal.target for attack in attacks):
        if watched and plain_class(target) not in map(plain_class, watched):
            yield f"The monitors do not watch the class {target!r}, which is attacked. Name it in --classes."
    for attack in attacks:
        attempted = outcomes.attempted(attack.text).sum()
        if not attempted:
            yield (
                f"{attack.text} had nothing to attack: no frame suits {attack.goal}. "
                "Check the model and --goal."
            )
        elif not outcomes.succeeded(attack.text).any():
            yield f"{attack.text} never succeeded, so there is nothing for a monitor to catch."
        if by_chance := outcomes.succeeded_unchanged(attack.text).sum():
            yield (
                f"The detector's answers vary: asked again about the clean frames, it gave {attack.text} "
                f"what it wanted in {by_chance:,} of {attempted:,}. That much success needs no attack."
            )


def _provenance(
    outcomes: Outcomes, checks: CheckSet, monitors: Sequence[str], attacks: Sequence[Attack]
) -> AuditProvenance:
    return AuditProvenance(
        source=outcomes.source,
        data_sha256=outcomes.counter.digest.hexdigest(),
        frames=len(outcomes.frames),
        unit=outcomes.unit,
        units=outcomes.resampling.unit_count,
        seconds_of_video=outcomes.gaps_s.sum(),
        models=[checks.detector.record()],
        seed=checks.seed,
        attack_limits={attack.text: (attack.bound, attack.steps) for attack in attacks if attack.steps},
        adaptive_attacks=[attack.text for attack in attacks if attack.needs_monitor],
        recipes={name: full_name(name) for name in monitors},
        classes=checks.classes,
    )
