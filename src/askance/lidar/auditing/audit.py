"""The audit of detectors that Askance can call."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Unpack

from askance.errors import InputError
from askance.execution.options import RunArguments, started
from askance.lidar.attacks import Rules, default_attacks, parse_attacks
from askance.lidar.auditing.command_line import detector_flags, rerun_command
from askance.lidar.auditing.setup_check import check_setup
from askance.lidar.auditing.summary import Audit, summarise
from askance.lidar.auditing.trials import Trials, run_trials
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.detectors.loading import AnyDetector, as_detector, model_record
from askance.lidar.detectors.protocol import Detector
from askance.lidar.detectors.queries import DetectorRunner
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
    repair: bool = False,
    seed: int = 0,
    check: bool = True,
    **run: Unpack[RunArguments],
) -> Audit:
    """Measure how many objects each detector loses under each attack.

    Args:
        detectors: One, a list, or a mapping from the names to show.
        attacks: Such as `blind:-0.2`, `model:0.2` or `python:module:factory`. By default, the protocol's set.
        classes: Those to attack and score. By default, the dataset's usual ones that the detector knows.
        protocol: "paper" follows ScAR's authors wherever the default differs.
        scaling: "grounded", "rescan" or "paper". By default, the protocol's.
        min_score: Predictions that score less do not count towards recall.
        repair: Audit each detector inside `RepairedDetector`.
        check: First stop, naming the likely cause, if a detector finds almost nothing.
        run: `workers`, `ray`, `cache`, `resume` and `progress`; see `RunOptions`.
    """
    settings = Rules.checked(protocol, scaling, min_score, seed)
    # Detectors load first, because a user's module may register attacks when it is imported.
    if not (named := _by_name(detectors)):
        raise InputError("there is no detector to audit")
    chosen = parse_attacks(default_attacks(protocol) if attacks is None else attacks, protocol)
    with started(run) as options, ExitStack() as cleanup:
        # 1. For each detector: its labels (its own boxes if the data has none), classes, and a quick check.
        given = LabelTable.of_labels(dataset, options.progress) if dataset.labelled else None
        runners = {
            name: DetectorRunner.cached(
                RepairedDetector(plain) if repair else plain,
                given.class_names if given else (),
                options,
                name,
            )
            for name, plain in named.items()
        }
        prepared = []
        for name, runner in runners.items():
            labels = given or pseudo_labels(dataset, runner, min_score, options.pool, options.progress)
            scored = labels.classes_for(name, runner.detector.card.classes, classes, dataset.usual_classes)
            rules = replace(settings, classes=scored)
            if check and given:
                check_setup(dataset, given, runner, rules)
            record = model_record(runner.detector, f"{name} + repair" if repair else name)
            prepared.append((Trials(dataset, runner, chosen, rules), record, labels))

        # 2. Scene -> perturbation -> detector -> per-object outcomes, for every frame and attack.
        outcomes = [run_trials(*each, options, cleanup) for each in prepared]

        # 3. Outcomes -> figures. `Gates.judge` then gives the verdict, and `save_audit` writes the report.
        flags = detector_flags(named.values(), chosen, protocol, repair=repair, check=check)
        command = rerun_command(dataset, settings, classes and outcomes[0].rules.classes, flags)
        return summarise(dataset, outcomes, command, options.progress)
