"""An audit from start to end: observe every frame, calibrate, and score."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from askance.arrays import Floats, Ints
from askance.camera.attacks.harness import Harness
from askance.camera.attacks.kinds import GRADIENT_ATTACKS, Attack, has_gradients
from askance.camera.auditing import bursts
from askance.camera.auditing.evidence import Evidence, Series, distances
from askance.camera.auditing.observing import METERS, Observation, Observer, Trial
from askance.camera.auditing.results import AuditResults, Provenance, Thresholds
from askance.camera.auditing.rows import frame_row
from askance.camera.auditing.separation import held_out_thresholds
from askance.camera.calibration import DEFAULT_FALSE_ALARMS, Budget, clean_distances
from askance.camera.costs import AttackSummary, summarise
from askance.camera.detectors import DEFAULT_MODEL, as_detector
from askance.camera.distances import WAP_CONSTANTS
from askance.camera.recipes import Panel
from askance.camera.saved import ModelRecord
from askance.camera.sources import Frame, Source, as_source
from askance.camera.sources.runs import UNIT_S, Place, batches, placed
from askance.camera.temporal import COMPARED_RULES, DEFAULT_RULE, Rule
from askance.camera.thresholds import units_needed
from askance.errors import InputError
from askance.metrics.intervals import Resampling
from askance.runs.hashing import fingerprint
from askance.runs.pool import Pool
from askance.runs.progress import progress_bar
from askance.runs.provenance import Environment

TABLE_ONE = tuple(f"bit{bits}+{distance}" for bits in range(3, 8) for distance in ("map", "wap"))
DEFAULT_ATTACKS = {"default": ("cw", "pgd", "noise", "brightness"), "paper": ("cw", "noise", "brightness")}
DEFAULT_MONITORS = {"default": ("default", "paper", *TABLE_ONE), "paper": ("paper", *TABLE_ONE, "default")}
_FEWEST_UNITS = 5
_EXAMPLES_PER_ATTACK = 2


class Example(NamedTuple):
    attack: str
    frame: str
    clean: Observation
    trial: Trial


@dataclass(frozen=True, eq=False)
class Audit:
    """A finished audit. `askance.report.camera.save_audit` writes it with its page."""

    results: AuditResults
    evidence: Evidence = dataclasses.field(repr=False)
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
    chosen_rule, budget, pool = Rule.parse(rule), Budget(false_alarms), Pool(workers, ray)
    frames, calibration = as_source(source, limit), None if calibrate_on is None else as_source(calibrate_on)
    frames.require_end()
    panel = Panel.of(as_detector(detector), monitors or DEFAULT_MONITORS[protocol], classes, seed)
    notes: list[str] = []
    chosen = [
        Attack.parse(text, goal, protocol, steps)
        for text in dict.fromkeys(attacks or _usual_attacks(panel, protocol, goal, notes))
    ]
    for one in chosen:
        one.check(panel.detector)
    if calibration is not None:
        budget.check_early(calibration)
    observer = Observer(Harness.of(panel, cache=cache, resume=resume), chosen)
    evidence, data_sha256, unit = _gather(frames, observer, pool, progress, notes)
    if calibration is None:
        thresholds, false_alarms = _own_thresholds(evidence, panel, false_alarms, notes)
    else:
        measured, tally, _ = clean_distances(calibration, panel, pool, progress)
        thresholds = {
            name: np.full(len(evidence.clean), budget.settle(own, tally, chosen_rule)[0])
            for name, own in measured.items()
        }
    summaries = [_summary(evidence, one, notes) for one in chosen]
    results = AuditResults(
        protocol=protocol,
        attacks=summaries,
        **_single_frames(evidence, summaries, chosen, list(panel.recipes), thresholds),
        **_consecutive_frames(evidence, chosen, list(panel.recipes), chosen_rule, thresholds),
        thresholds=Thresholds(
            min_score=panel.detector.min_score,
            false_alarms=false_alarms,
            calibrated_on=calibration.name if calibration else None,
            rule=str(chosen_rule),
            wap_constants=dataclasses.asdict(WAP_CONSTANTS),
        ),
        provenance=Provenance(
            source=frames.name,
            data_sha256=data_sha256,
            frames=len(evidence.clean),
            unit=unit,
            units=evidence.resampling.unit_count,
            seconds_of_video=evidence.gaps_s.sum(),
            model=ModelRecord.of(panel.detector),
            seed=seed,
            attack_limits={one.text: (one.bound, one.steps) for one in chosen if one.steps},
            recipes={name: str(recipe) for name, recipe in panel.recipes.items()},
            classes=panel.classes,
            environment=Environment.current(),
        ),
        notes=notes,
    )
    return Audit(results, evidence, (*frames.paths, *panel.detector.files))


def _usual_attacks(panel: Panel, protocol: str, goal: str, notes: list[str]) -> list[str]:
    usual = DEFAULT_ATTACKS[protocol]
    if not goal.startswith("hide"):
        return [kind for kind in usual if kind in GRADIENT_ATTACKS]
    if has_gradients(panel.detector):
        return list(usual)
    notes.append("This model has no gradients, so only noise and brightness were tried.")
    return [kind for kind in usual if kind not in GRADIENT_ATTACKS]


def _gather(
    frames: Source, observer: Observer, pool: Pool, progress: bool, notes: list[str]
) -> tuple[Evidence, str, str]:
    """The evidence, a hash of the frames, and what the unit of resampling is."""
    names, places, digest = [], [], hashlib.sha256()

    def noted() -> Iterator[tuple[Frame, Place]]:
        for frame, place in placed(frames):
            names.append(frame.name)
            places.append(place)
            digest.update(bytes.fromhex(fingerprint(frame.image)))
            yield frame, place

    detector, clean = observer.harness.panel.detector, []
    trials: list[list[Trial | None]] = [[] for _ in observer.attacks]
    pictured = [0] * len(trials)
    with progress_bar("Auditing", frames.count, progress) as advance:
        for results in pool.map(observer, batches(noted(), detector.batch_size), gpu=detector.on_gpu):
            for observation, own in results:
                clean.append(observation)
                for index, trial in enumerate(own):
                    if trial and trial.pictures:
                        pictured[index] += 1
                        if pictured[index] > _EXAMPLES_PER_ATTACK:
                            trial = trial.model_copy(update={"pictures": None})
                    trials[index].append(trial)
            advance(len(results))
    if not clean:
        raise InputError(f"{frames.name} has no frames")
    runs, _, own_units, gaps_s = map(np.array, zip(*places, strict=True))
    units, unit = _units(own_units, notes)
    series = {attack.text: Series(own) for attack, own in zip(observer.attacks, trials, strict=True)}
    resampling = Resampling(int(units[-1]) + 1, observer.harness.panel.seed)
    return Evidence(names, runs, gaps_s, units, resampling, clean, series), digest.hexdigest(), unit


def _units(units: Ints, notes: list[str]) -> tuple[Ints, str]:
    if units[-1] + 1 == len(units):
        return units, "still"
    if units[-1] + 1 >= _FEWEST_UNITS:
        return units, f"stretch of {UNIT_S:g} seconds"
    count = min(_FEWEST_UNITS, len(units))
    notes.append(
        f"The video is so short that it was cut into {count} parts which are not independent. "
        "The intervals are too narrow, and the figures hold for this scene only."
    )
    return np.arange(len(units)) * count // len(units), "part of the video"


def _own_thresholds(
    evidence: Evidence, panel: Panel, budget: float, notes: list[str]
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
        for name in panel.recipes
    }
    return {name: own for name, own in held_out.items() if own is not None}, supported


def _summary(evidence: Evidence, attack: Attack, notes: list[str]) -> AttackSummary:
    series = evidence.series[attack.text]
    summary = summarise(
        attack.text,
        str(attack.goal),
        [trial.outcome if trial else None for trial in series.trials],
        [seen.matches for seen in evidence.clean],
        [seen.matches if seen else None for seen in series.attacked],
        evidence.units,
        evidence.resampling,
    )
    if not summary.attempted:
        notes.append(
            f"{attack.text} had nothing to attack: no frame suits {attack.goal}. Check the model and --goal."
        )
    elif not summary.successes:
        notes.append(f"{attack.text} never succeeded, so there is nothing for a monitor to catch.")
    return summary


def _single_frames(
    evidence: Evidence,
    summaries: Sequence[AttackSummary],
    attacks: Sequence[Attack],
    monitors: list[str],
    thresholds: dict[str, Floats],
) -> dict[str, Any]:
    pairs = [
        frame_row(evidence, summary, monitor, thresholds.get(monitor))
        for attack, summary in zip(attacks, summaries, strict=True)
        for monitor in monitors + ([METERS[attack.kind]] if attack.variant == "halve" else [])
    ]
    return {"rows": [row for row, _ in pairs], "curves": [curve for _, curve in pairs if curve]}


def _consecutive_frames(
    evidence: Evidence,
    attacks: Sequence[Attack],
    monitors: list[str],
    rule: Rule,
    thresholds: dict[str, Floats],
) -> dict[str, Any]:
    if len(bursts.burst_starts(evidence.runs)) == 0:
        return {"bursts": [], "tracks": []}
    guarded = [thresholds[monitors[0]]] if thresholds else []
    return {
        "bursts": [
            bursts.burst_row(evidence, attack.text, monitor, own_rule, thresholds.get(monitor))
            for attack in attacks
            for monitor in monitors
            for own_rule in dict.fromkeys([rule, *COMPARED_RULES])
        ],
        "tracks": [
            bursts.track_row(evidence, attack, monitors[0], rule, limits)
            for attack in attacks
            for limits in (None, *guarded)
            if attack.goal.kind == "hide"
        ],
    }
