"""The audit of detectors that Askance can call."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from askance.errors import InputError
from askance.execution.options import RunArguments, run_context
from askance.lidar.attacks import Rules, default_attacks, parse_attacks
from askance.lidar.attacks.like import like_links
from askance.lidar.attacks.sets import with_sets_expanded
from askance.lidar.auditing.gates import Gates
from askance.lidar.auditing.measuring import BatchMeasurer, measure_frames
from askance.lidar.auditing.rerun_command import detector_flags, rerun_command
from askance.lidar.auditing.results import REPAIRED
from askance.lidar.auditing.setup_check import check_setup
from askance.lidar.auditing.summary import Audit, summarise
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_check import check_labels
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.detectors.inputs import with_needed_sweeps
from askance.lidar.detectors.loading import AnyDetector, as_detector, model_record
from askance.lidar.detectors.protocol import Detector
from askance.lidar.detectors.runner import DetectorRunner
from askance.lidar.harm.criteria import Criteria
from askance.lidar.matching import MIN_SCORE
from askance.lidar.pseudo_labels import pseudo_labels
from askance.lidar.repair import RepairedDetector

Detectors = AnyDetector | Sequence[AnyDetector] | Mapping[str, AnyDetector]


def _by_name(detectors: Detectors) -> dict[str, Detector]:
    if isinstance(detectors, Mapping):
        return {name: as_detector(detector) for name, detector in detectors.items()}
    named: dict[str, Detector] = {}
    listed = [detectors] if isinstance(detectors, str) or not isinstance(detectors, Sequence) else detectors
    for detector in map(as_detector, listed):
        name = detector.card.name
        named[f"{name} ({len(named) + 1})" if name in named else name] = detector
    return named


def audit(
    dataset: Dataset,
    detectors: Detectors,
    attacks: Iterable[str] | None = None,
    *,
    classes: Sequence[str] | None = None,
    protocol: str = "default",
    scaling: str | None = None,
    min_score: float = MIN_SCORE,
    criteria: Criteria | None = None,
    repair: bool = False,
    require: Iterable[str] = (),
    baseline: Path | str | None = None,
    seed: int = 0,
    check: bool = True,
    **run: Unpack[RunArguments],
) -> Audit:
    """Measure the hazards, phantoms and lost objects of each detector under each attack.

    Args:
        detectors: One, a list, or a mapping from the names to show.
        attacks: Such as `fog:100`, `fog:100+blind:0.1`, `python:module:factory`, or a set like `sizes`.
        classes: Those to attack and score. By default, the dataset's usual ones that the detector knows.
        protocol: "paper" follows ScAR's authors wherever the default differs.
        scaling: "grounded", "rescan" or "paper". By default, the protocol's.
        min_score: Predictions that score less do not count towards recall.
        criteria: The IoU that finds an object, and what counts as a hazard or a phantom.
        repair: Audit each detector inside `RepairedDetector`, and then plain for comparison.
        require: Gates, such as "Car/clean hazard<=10". `results.verdict` says whether they hold.
        baseline: An earlier audit's `results.json`. It is a gate that nothing is significantly worse.
        check: First refuse labels that do not fit their scans, and a detector that finds almost nothing.
        run: `workers`, `ray`, `cache`, `resume` and `progress`; see `RunOptions`.
    """
    rules = Rules.checked(protocol, scaling, min_score, seed, criteria)
    # Detectors load first, because a user's module may register attacks when it is imported.
    if not (named := _by_name(detectors)):
        raise InputError("there is no detector to audit")
    dataset = with_needed_sweeps(dataset, *(detector.card for detector in named.values()))
    repaired = {name + REPAIRED: RepairedDetector(detector) for name, detector in named.items() if repair}
    gates = Gates.parse(require, baseline, dataset, [*repaired, *named], protocol)
    asked, notes = (None, []) if attacks is None else with_sets_expanded(attacks, dataset, protocol)
    parsed_attacks = parse_attacks(gates.attacks_to_run(asked, rules, classes), protocol)
    usual_attacks = None if baseline else default_attacks(protocol)
    flags = detector_flags(named.values(), parsed_attacks, usual_attacks, repair=repair, check=check)
    named = {**repaired, **named}
    if check:
        check_labels(dataset)
    with run_context(run) as options, ExitStack() as cleanup:
        # 1. For each detector: its labels (its own boxes if the data has none), classes, and a quick check.
        ground_truth = LabelTable.of_labels(dataset, options.progress) if dataset.labelled else None
        class_names = ground_truth.class_names if ground_truth else ()
        runners = {name: DetectorRunner.cached(named[name], class_names, options, name) for name in named}
        jobs = []
        for name, runner in runners.items():
            if check and ground_truth:
                check_setup(dataset, ground_truth, runner, classes, min_score)
            labels = ground_truth or pseudo_labels(dataset, runner, min_score, options, check=check)
            scored = labels.classes_for(name, runner.detector.card.classes, classes, dataset.usual_classes)
            rules.criteria.check_classes([*labels.class_names, *dataset.usual_classes])
            measurer = BatchMeasurer(dataset, runner, parsed_attacks, replace(rules, classes=scored))
            record = model_record(runner.detector, name)
            jobs.append((measurer, record, labels))

        # 2. Scene -> perturbation -> detector -> per-object outcomes, for every frame and attack.
        outcomes = [
            measure_frames(measurer, record, labels, options, cleanup) for measurer, record, labels in jobs
        ]

        for like in like_links(parsed_attacks):
            notes += like.notes(outcomes[0].rules.classes)
        outcomes[0].notes += dict.fromkeys([*notes, *gates.notes])

        # 3. Outcomes -> figures -> verdict. `save_audit` then writes the report.
        command = rerun_command(dataset, rules, classes and outcomes[0].rules.classes, gates.flags, flags)
        return gates.judged(summarise(dataset, outcomes, command, options.progress), classes)
