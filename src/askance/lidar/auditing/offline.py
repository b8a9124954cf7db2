"""Auditing a detector that ran elsewhere, from its prediction files on clean and attacked sets."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from askance.arrays import Floats
from askance.errors import InputError
from askance.execution.progress import progress_bar
from askance.io.documents import validated
from askance.lidar.attacks import Plan, Rules, parse_attack
from askance.lidar.auditing.command_line import Flags, rerun_command
from askance.lidar.auditing.conclusion import Audit, conclude
from askance.lidar.auditing.evidence import Evidence, ScanFacts
from askance.lidar.auditing.outcome_store import Trial
from askance.lidar.auditing.results import CLEAN, ModelRecord
from askance.lidar.classes import detectable_classes
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.detectors.queries import renamed
from askance.lidar.export import MANIFEST, Manifest
from askance.lidar.matching import MIN_SCORE


class _AttackSettings(BaseModel):
    attack: str
    protocol: str
    classes: dict[str, object]


def _manifest(folder: Path | str) -> Manifest:
    path = Path(folder) / MANIFEST
    if not path.is_file() or "attack" not in (manifest := Manifest.load(folder)).settings:
        raise InputError(f"{folder} is neither '{CLEAN}' nor a folder that 'askance lidar attack' wrote")
    validated(_AttackSettings, manifest.settings, f"{path}: settings")
    return manifest


def _scales(manifest: Manifest, census: LabelTable, folder: object) -> Floats:
    frames, scales = {frame.source_frame_id: frame for frame in manifest.frames}, [np.empty((0, 3))]
    for frame_id in census.frame_ids:
        frame = frames.get(frame_id)
        if frame is None or frame.labels != census.objects.labels[census.rows(frame_id)].tolist():
            raise InputError(
                f"{folder} was not made from these frames: frame {frame_id} is missing or has other labels"
            )
        if len(frame.scales) != len(frame.labels) or not all(
            0 < s < 1e3 for own in frame.scales for s in own
        ):
            raise InputError(
                f"the manifest of {folder} lacks a valid scale for each object of frame {frame_id}"
            )
        scales.append(np.reshape(frame.scales, (-1, 3)))
    return np.concatenate(scales)


def audit_predictions(
    dataset: Dataset,
    predictions: Mapping[str | Path, str | Path],
    *,
    name: str = "detector",
    classes: Sequence[str] | None = None,
    min_score: float = MIN_SCORE,
    seed: int = 0,
    progress: bool = False,
) -> Audit:
    """The audit of a detector's prediction files.

    Args:
        dataset: The clean data.
        predictions: From "clean", and from each folder that `attack` wrote, to the predictions on it.
        name: What to call the detector.
    """
    if CLEAN not in predictions:
        raise InputError(f"the predictions on the clean data are missing: add {CLEAN}=PATH")
    census = LabelTable.of_labels(dataset, progress)
    manifests = {folder: _manifest(folder) for folder in predictions if folder != CLEAN}
    made_with = {
        (m.settings["protocol"], m.scaling, tuple(m.settings["classes"])) for m in manifests.values()
    }
    if len(made_with) > 1:
        raise InputError("the attacked sets differ in protocol, scaling or classes; make them all alike")
    protocol, scaling, scaled_classes = made_with.pop() if made_with else ("default", None, None)
    rules = Rules.checked(protocol, scaling, min_score, seed)
    wanted = census.classes(classes, scaled_classes or dataset.usual_classes)
    if scaled_classes and not set(wanted) <= set(scaled_classes):
        raise InputError(f"the attacked sets scale only {', '.join(scaled_classes)}")
    attacks = [parse_attack(manifest.settings["attack"], protocol) for manifest in manifests.values()]
    if len({attack.name for attack in attacks}) < len(attacks):
        raise InputError("two of the attacked sets hold the same attack")

    clean = dataset.read_predictions(Path(predictions[CLEAN]))
    answered = sorted({label for found in clean.values() for label in found.labels.tolist()})
    # Refuses names that mean nothing here. A class that was never predicted stays, at a recall of 0.
    detectable_classes(wanted, answered or None, name, insist=False)
    rules = replace(rules, classes=wanted)
    evidence = Evidence(ModelRecord(name=name, model=None), census, rules, attacks)
    sets: dict[str, tuple[Floats, str | Path]] = {
        CLEAN: (np.ones((len(census.objects), 3)), predictions[CLEAN])
    }
    for attack, (folder, manifest) in zip(attacks, manifests.items(), strict=True):
        sets[attack.name] = _scales(manifest, census, folder), predictions[folder]

    views = {}
    with progress_bar("Reading scans", len(dataset), progress) as advance:
        for frame_id in dataset.frame_ids:
            scene = dataset.scene(frame_id)
            evidence.scans.append(ScanFacts.of(scene))
            views[frame_id] = scene.view
            advance(1)
    with ExitStack() as cleanup:
        evidence.open_spools(list(sets), cleanup)
        for label, (scales, path) in sets.items():
            answers = clean if label == CLEAN else dataset.read_predictions(Path(path))
            evidence.notes += answers.notes
            for frame_id, view in views.items():
                rows, found = census.rows(frame_id), renamed(answers[frame_id], census.class_names)
                found = found if view is None else found[view.touches_boxes(found.boxes)]
                evidence.spools[label].add(
                    Trial.judged(census.objects[rows], Plan(scales[rows]), found, rules)
                )
        evidence.close_spools()
        flags: Flags = [
            (
                "--predictions",
                f"{folder if folder == CLEAN else Path(folder).absolute()}={Path(path).absolute()}",
            )
            for folder, path in predictions.items()
        ]
        command = rerun_command(dataset, rules, classes, [*flags, ("--name", name)])
        return conclude(dataset, [evidence], command, progress)
