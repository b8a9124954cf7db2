"""Auditing detectors that Askance can call."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from askance.errors import InputError
from askance.execution.pool import Pool
from askance.lidar.attacks import Rules, default_attacks, parse_attacks
from askance.lidar.auditing.check import check_against_labels
from askance.lidar.auditing.command_line import Flags, rerun_command
from askance.lidar.auditing.conclusion import Audit, conclude
from askance.lidar.auditing.evidence import REPEAT, Evidence
from askance.lidar.auditing.results import CLEAN, ModelRecord
from askance.lidar.auditing.trials import run_trials
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.detectors.loading import AnyDetector, LoadedDetector, as_detector
from askance.lidar.detectors.protocol import Detector
from askance.lidar.detectors.queries import DetectorRunner
from askance.lidar.matching import MIN_SCORE
from askance.lidar.pseudo_labels import pseudo_labels
from askance.lidar.repair import RepairedDetector
from askance.text import print_note


def _named(detectors: AnyDetector | Sequence[AnyDetector] | Mapping[str, AnyDetector]) -> dict[str, Detector]:
    if isinstance(detectors, Mapping):
        return {name: as_detector(detector) for name, detector in detectors.items()}
    named: dict[str, Detector] = {}
    listed = [detectors] if isinstance(detectors, str) or not isinstance(detectors, Sequence) else detectors
    for detector in map(as_detector, listed):
        name = detector.card.name
        named[f"{name} ({len(named) + 1})" if name in named else name] = detector
    return named


def _model_flags(detectors: Iterable[Detector]) -> Flags | None:
    flags: Flags = []
    for detector in detectors:
        if not isinstance(detector, LoadedDetector):
            return None
        flags += [("--model", detector.model), ("--device", detector.device)]
        flags += [("--precision", detector.precision != "float32" and detector.precision)]
    return list(dict.fromkeys(flags))


def audit(
    dataset: Dataset,
    detectors: AnyDetector | Sequence[AnyDetector] | Mapping[str, AnyDetector],
    attacks: Iterable[str] | None = None,
    *,
    classes: Sequence[str] | None = None,
    protocol: str = "default",
    scaling: str | None = None,
    min_score: float = MIN_SCORE,
    repair: bool = False,
    seed: int = 0,
    check: bool = True,
    cache: bool = True,
    resume: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Audit:
    """Find the object sizes at which detectors fail.

    Args:
        detectors: One, a list, or a mapping from the names to show.
        attacks: Such as `blind:-0.2`, `distribution:0.4` and `model:0.2`. By default, the protocol's set.
        classes: Those to scale and score. By default, the dataset's usual ones that the detector knows.
        protocol: "paper" follows ScAR's authors wherever the default differs.
        scaling: "grounded", "rescan" or "paper". By default, the protocol's.
        min_score: Predictions that score less do not count towards recall.
        repair: Audit each detector inside `RepairedDetector`.
        check: First stop, naming the likely cause, if a detector finds almost nothing.
        resume: Reuse the last run's answers even from a detector that may have changed unseen.
    """
    rules, pool = Rules.checked(protocol, scaling, min_score, seed), Pool(workers, ray)
    chosen = parse_attacks(default_attacks(protocol) if attacks is None else attacks, protocol)
    named = _named(detectors)
    if not named:
        raise InputError("there is no detector to audit")
    labels = LabelTable.of_labels(dataset, progress) if dataset.labelled else None
    runs = []
    for name, plain in named.items():
        detector = RepairedDetector(plain) if repair else plain
        card = detector.card
        oracle = DetectorRunner.of(
            detector, labels.class_names if labels else (), cache=cache, resume=resume, label=name
        )
        census = labels or pseudo_labels(dataset, oracle, min_score, pool, progress)
        own_rules = replace(
            rules, classes=census.classes_for(name, card.classes, classes, dataset.usual_classes)
        )
        if check and labels:
            check_against_labels(dataset, labels, oracle, own_rules)
        if cache and not resume and card.fingerprint is None and progress:
            print_note(f"{name} has no fingerprint, so its answers are reused only with --resume.")
        record = ModelRecord(
            name=f"{name} + repair" if repair else name,
            model=plain.model if isinstance(plain, LoadedDetector) else None,
            weights_sha256=card.weights_sha256,
            fingerprint=card.fingerprint,
            runtime=card.runtime,
            repaired=repair,
        )
        runs.append((Evidence(record, census, own_rules, chosen), oracle))

    command, attack_names = None, [attack.name for attack in chosen]
    if flags := _model_flags(named.values()):
        if attack_names != default_attacks(protocol):
            flags += [("--attack", name) for name in attack_names]
        flags += [("--repair", repair), ("--no-check", not check)]
        command = rerun_command(dataset, rules, classes and runs[0][0].rules.classes, flags)
    with ExitStack() as cleanup:
        for evidence, oracle in runs:
            evidence.open_spools([CLEAN, REPEAT, *attack_names], cleanup)
            run_trials(evidence, dataset, oracle, pool, progress)
            evidence.close_spools()
        return conclude(dataset, [evidence for evidence, _ in runs], command, progress)
