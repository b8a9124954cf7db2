"""An audit from start to end: observe every frame, calibrate, and score."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from askance.arrays import Floats
from askance.camera.attacks.harness import Harness
from askance.camera.attacks.kinds import GRADIENT_ATTACKS, Attack, has_gradients
from askance.camera.auditing.bursts import burst_rows
from askance.camera.auditing.caveats import caveats
from askance.camera.auditing.evidence import Evidence, distances
from askance.camera.auditing.gathering import Gatherer
from askance.camera.auditing.observing import Observation, Observer, Trial
from askance.camera.auditing.results import AuditResults, Provenance, Thresholds
from askance.camera.auditing.rows import attack_summary, frame_rows
from askance.camera.auditing.separation import held_out_thresholds
from askance.camera.auditing.tracks import track_rows
from askance.camera.detectors import DEFAULT_MODEL, as_detector
from askance.camera.distances import WAP_CONSTANTS
from askance.camera.monitor.budgets import DEFAULT_FALSE_ALARMS, Budget
from askance.camera.monitor.settings import ModelRecord
from askance.camera.monitor.tally import Tally
from askance.camera.recipes import RecipeSet
from askance.camera.sources import Source, as_source
from askance.errors import InputError
from askance.execution.pool import Pool
from askance.execution.provenance import Environment
from askance.monitoring.temporal import DEFAULT_RULE, Rule
from askance.monitoring.thresholds import units_needed

TABLE_ONE = tuple(f"bit{bits}+{distance}" for bits in range(3, 8) for distance in ("map", "wap"))
DEFAULT_ATTACKS = {"default": ("cw", "pgd", "noise", "brightness"), "paper": ("cw", "noise", "brightness")}
DEFAULT_MONITORS = {"default": ("default", "paper", *TABLE_ONE), "paper": ("paper", *TABLE_ONE, "default")}


class Example(NamedTuple):
    attack: str
    frame: str
    clean: Observation
    trial: Trial


@dataclass(frozen=True, eq=False)
class Audit:
    """A finished audit. `askance.report.camera.save_audit` writes it with its page."""

    results: AuditResults
    evidence: Evidence = field(repr=False)
    #: What no output may overwrite.
    inputs: tuple[Path, ...] = ()

    @property
    def examples(self) -> list[Example]:
        evidence = self.evidence
        return [
            Example(attack, name, clean, trial)
            for attack, series in evidence.series.items()
            for name, clean, trial in zip(evidence.names, evidence.clean, series.trials, strict=True)
            if trial and trial.pictures
        ]

    def write_tables(self, folder: Path) -> None:
        (folder / "results.json").write_text(self.results.model_dump_json(indent=1), "utf-8")
        pq.write_table(self.evidence.table(), folder / "frames.parquet", compression="zstd")


def audit(
    source: Any,
    detector: Any = DEFAULT_MODEL,
    attacks: Sequence[str] | None = None,
    *,
    monitors: Sequence[str] | None = None,
    goal: str = "hide:car",
    steps: int | None = None,
    protocol: str = "default",
    false_alarms: float = DEFAULT_FALSE_ALARMS,
    calibrate_on: Any = None,
    rule: str = DEFAULT_RULE,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    limit: int | None = None,
    cache: bool = True,
    resume: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Audit:
    """Attack the frames of `source`, and measure how well each of `monitors` notices.

    Thresholds meet the `false_alarms` budget on the source `calibrate_on` or, without one, on the audit's own
    other clean frames. The first monitor is the one that `adaptive` knows and that guards the tracker.
    """
    if protocol not in DEFAULT_MONITORS:
        raise InputError(f"the protocol is default or paper, not {protocol!r}")
    chosen_rule, budget, gatherer = (
        Rule.parse(rule),
        Budget(false_alarms),
        Gatherer(Pool(workers, ray), progress),
    )
    frames, calibration = as_source(source, limit), None if calibrate_on is None else as_source(calibrate_on)
    frames.require_end()
    panel = RecipeSet.of(as_detector(detector), monitors or DEFAULT_MONITORS[protocol], classes, seed)
    notes: list[str] = []
    chosen = [
        Attack.parse(text, goal, protocol, steps)
        for text in dict.fromkeys(attacks or _usual_attacks(panel, protocol, goal, notes))
    ]
    for one in chosen:
        one.check(panel.detector)
    if calibration is not None:
        budget.check_early(calibration)
    observer = Observer(Harness.of(panel, cache=cache, resume=resume), chosen, chosen[0].goal.target)
    tally, names = Tally(), list(panel.recipes)
    evidence = gatherer.evidence(frames, tally, observer)
    notes += [*tally.notes, *caveats(evidence, chosen, panel.classes)]
    if calibration is None:
        thresholds, false_alarms = _own_thresholds(evidence, names, false_alarms, notes)
    else:
        # A frame that is scored has no say in its own threshold.
        others = Tally(apart_from=tally)
        clean = [
            seen for seen, _ in gatherer.observations(calibration, others, replace(observer, attacks=()))
        ]
        thresholds = {
            name: np.full(len(evidence.clean), budget.settle(distances(clean, name), others, chosen_rule)[0])
            for name in names
        }
        notes += [f"In calibration, {note}" for note in others.notes]
    summaries = [attack_summary(evidence, one) for one in chosen]
    pairs = [
        pair
        for one, summary in zip(chosen, summaries, strict=True)
        for pair in frame_rows(evidence, one, summary, names, thresholds)
    ]
    results = AuditResults(
        protocol=protocol,
        attacks=summaries,
        rows=[row for row, _ in pairs],
        curves=[curve for _, curve in pairs if curve],
        bursts=burst_rows(evidence, chosen, names, chosen_rule, thresholds),
        tracks=track_rows(evidence, chosen, names[0], chosen_rule, thresholds.get(names[0])),
        thresholds=Thresholds(
            min_score=panel.detector.min_score,
            false_alarms=false_alarms,
            calibrated_on=calibration.name if calibration else None,
            calibration_sha256=others.digest.hexdigest() if calibration else None,
            rule=str(chosen_rule),
            wap_constants=asdict(WAP_CONSTANTS),
        ),
        provenance=_provenance(frames, tally, evidence, panel, chosen),
        notes=notes,
    )
    inputs = *frames.paths, *panel.detector.files, *(calibration.paths if calibration else ())
    return Audit(results, evidence, inputs)


def _provenance(
    frames: Source, tally: Tally, evidence: Evidence, panel: RecipeSet, attacks: Sequence[Attack]
) -> Provenance:
    return Provenance(
        source=frames.name,
        data_sha256=tally.digest.hexdigest(),
        frames=len(evidence.clean),
        unit=evidence.unit,
        units=evidence.resampling.unit_count,
        seconds_of_video=evidence.gaps_s.sum(),
        model=ModelRecord.of(panel.detector),
        seed=panel.seed,
        attack_limits={attack.text: (attack.bound, attack.steps) for attack in attacks if attack.steps},
        recipes={name: str(recipe) for name, recipe in panel.recipes.items()},
        classes=panel.classes,
        environment=Environment.current(),
    )


def _usual_attacks(panel: RecipeSet, protocol: str, goal: str, notes: list[str]) -> list[str]:
    usual = DEFAULT_ATTACKS[protocol]
    if not goal.startswith("hide"):
        return [kind for kind in usual if kind in GRADIENT_ATTACKS]
    if has_gradients(panel.detector):
        return list(usual)
    notes.append("This model has no gradients, so only noise and brightness were tried.")
    return [kind for kind in usual if kind not in GRADIENT_ATTACKS]


def _own_thresholds(
    evidence: Evidence, monitors: list[str], budget: float, notes: list[str]
) -> tuple[dict[str, Floats], float]:
    """Thresholds from the other clean frames, and the budget that those can support."""
    others = evidence.resampling.unit_count - 1
    supported = budget if others >= units_needed(budget) else 100 / (others + 1)
    if supported != budget:
        notes.append(
            f"A threshold for {budget:g}% false alarms needs {units_needed(budget):,} independent "
            f"observations, and each frame here has {others:,} others. The share caught is for a "
            f"budget of {supported:.1f}%. Use more data, or --calibrate-on."
        )
    held_out = {
        name: held_out_thresholds(distances(evidence.clean, name), evidence.units, budget)
        for name in monitors
    }
    return {name: own for name, own in held_out.items() if own is not None}, supported
