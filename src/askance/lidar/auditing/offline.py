"""The audit of a detector that ran elsewhere, from its prediction files on clean and attacked sets."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from askance.arrays import Floats
from askance.errors import InputError
from askance.execution.progress import progress_bar
from askance.io.documents import validated
from askance.io.receipts import refuse_unfinished
from askance.lidar.attacks import Attack, Rules, parse_attack
from askance.lidar.attacks.parsing import links_of
from askance.lidar.auditing.frame_scoring import FrameScorer, standings
from askance.lidar.auditing.gates import Gates
from askance.lidar.auditing.outcomes import AttackOutcomes, ModelOutcomes, ScanRecord
from askance.lidar.auditing.rerun_command import Flags, rerun_command
from askance.lidar.auditing.results import CLEAN
from askance.lidar.auditing.summary import Audit, summarise
from askance.lidar.boxes import Objects
from askance.lidar.classes import detectable_classes
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.base import Predictions
from askance.lidar.datasets.label_check import check_labels
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.detectors.runner import renamed
from askance.lidar.export import MANIFEST, Manifest, ManifestFrame
from askance.lidar.harm.criteria import Criteria
from askance.lidar.matching import MIN_SCORE
from askance.lidar.perturbations.scaling import scaled_objects
from askance.lidar.scene import Scene
from askance.models.record import ModelRecord


class _AttackSettings(BaseModel):
    attack: str
    protocol: str
    classes: dict[str, object]
    notes: list[str] = []
    unchanged_frames: list[str] = []


@dataclass(frozen=True)
class _AttackedSet:
    """A folder that `attack` wrote. Its manifest is enough to score predictions on it."""

    folder: Path
    source: Dataset
    settings: _AttackSettings
    scaling: str
    #: By the source's frame id.
    frames: dict[str, ManifestFrame]

    @classmethod
    def open(cls, folder: Path, source: Dataset) -> "_AttackedSet":
        refuse_unfinished(folder)
        if not (folder / MANIFEST).is_file() or "attack" not in (manifest := Manifest.load(folder)).settings:
            raise InputError(f"{folder} is neither '{CLEAN}' nor a folder that 'askance lidar attack' wrote")
        settings = validated(_AttackSettings, manifest.settings, f"{folder / MANIFEST}: settings")
        if manifest.adaptation != source.adaptation:
            raise InputError(
                f"{folder} was made with another --transform or --class-map; its {MANIFEST} records them"
            )
        frames = {frame.source_frame_id: frame for frame in manifest.frames}
        return cls(folder, source, settings, manifest.scaling, frames)

    @property
    def blind_attack(self) -> Attack | None:
        """The attack if it is blind, for its σ. Building any other could run code that a file names."""
        name = self.settings.attack
        return parse_attack(name) if name.startswith("blind:") and len(links_of(name)) == 1 else None

    def read_predictions(self, path: Path) -> Predictions:
        """Only KITTI's files depend on the displacement, and its frames all move alike."""
        displacement = next((frame.displacement for frame in self.frames.values()), None)
        return self.source.displaced_by(np.array(displacement) if displacement else None).read_predictions(
            path
        )

    def attacked(self, scene: Scene, rules: Rules) -> tuple[Scene, Floats | None]:
        """`scene` with its labels and view after the attack, and the scales if that only scaled."""
        frame_id, clean = scene.frame_id, scene.objects
        frame = self.frames.get(frame_id)
        if frame is None or frame.labels != clean.labels.tolist():
            raise InputError(
                f"{self.folder} was not made from these frames: {frame_id} is missing or has other labels"
            )
        if frame.displacement is not None:
            scene = scene.displaced_by(np.array(frame.displacement))
        if frame.scales is None:
            objects = Objects.checked(frame.boxes or [], clean.labels, source=self.folder / MANIFEST)
            return replace(scene, objects=objects), None
        scales = np.reshape(frame.scales, (-1, 3))
        return replace(scene, objects=scaled_objects(clean, scales, rules.scaling)), scales

    @cached_property
    def dataset(self) -> Dataset | None:
        """The attacked scans, for pictures. None if only the manifest was brought back."""
        try:
            return self.source.open_copy(self.folder)
        except InputError:
            return None

    def points(self, frame_id: str) -> Floats | None:
        written = self.frames[frame_id].frame_id
        if self.dataset is None or written not in self.dataset.frame_ids:
            return None
        return self.dataset.scene(written).points


def _shared_rules(
    sets: Sequence[_AttackedSet], labels: LabelTable, classes: Sequence[str] | None, usual: Sequence[str]
) -> tuple[str, str | None, tuple[str, ...]]:
    """The protocol and scaling that all the attacked sets were made with, and the classes to score."""
    made_with = {(each.settings.protocol, each.scaling, tuple(each.settings.classes)) for each in sets}
    if len(made_with) > 1:
        raise InputError("the attacked sets differ in protocol, scaling or classes; make them all alike")
    protocol, scaling, attacked = made_with.pop() if made_with else ("default", None, None)
    scored = labels.classes(classes, attacked or usual)
    if attacked and not set(scored) <= set(attacked):
        raise InputError(f"the attacked sets were made for {', '.join(attacked)} only")
    return protocol, scaling, scored


def audit_predictions(
    dataset: Dataset,
    predictions: Mapping[str | Path, str | Path],
    *,
    name: str = "detector",
    classes: Sequence[str] | None = None,
    min_score: float = MIN_SCORE,
    criteria: Criteria | None = None,
    require: Iterable[str] = (),
    baseline: Path | str | None = None,
    seed: int = 0,
    check: bool = True,
    progress: bool = False,
) -> Audit:
    """Audit a detector from its prediction files.

    Args:
        dataset: The clean data.
        predictions: From "clean", and from each folder that `attack` wrote, to the predictions on it.
        name: What to call the detector.
        check: First refuse labels that do not fit their scans.
    """
    if CLEAN not in predictions:
        raise InputError(f"the predictions on the clean data are missing: add {CLEAN}=PATH")
    if check:
        check_labels(dataset)
    labels = LabelTable.of_labels(dataset, progress)
    sets: dict[str, _AttackedSet] = {}
    paths = {CLEAN: Path(predictions[CLEAN])}
    for folder in (folder for folder in predictions if folder != CLEAN):
        attacked = _AttackedSet.open(Path(folder), dataset)
        if (attack := attacked.settings.attack) in paths:
            raise InputError(f"two of the sets hold the same attack, {attack}")
        sets[attack], paths[attack] = attacked, Path(predictions[folder])
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise InputError("two sets are given the same predictions; each needs those made on its own scans")
    protocol, scaling, scored = _shared_rules(list(sets.values()), labels, classes, dataset.usual_classes)
    gates = Gates.parse(require, baseline, dataset, [name], protocol)
    rules = replace(Rules.checked(protocol, scaling, min_score, seed, criteria), classes=scored)
    rules.criteria.check_classes([*labels.class_names, *dataset.usual_classes])

    clean = dataset.read_predictions(paths[CLEAN])
    answered = sorted({label for found in clean.values() for label in found.labels.tolist()})
    # This refuses class names that match none of the data's. A class that is never predicted scores 0.
    detectable_classes(scored, answered or None, name, insist=False)

    def attacked_points(attack: str, scene: Scene) -> Floats | None:
        return sets[attack].points(scene.frame_id)

    record = ModelRecord(name=name, spec=None, weights_sha256=None)
    outcomes, scorers = ModelOutcomes(record, labels, rules, {}, attacked_points), {}
    outcomes.notes += gates.notes
    with progress_bar("Reading scans", len(dataset), progress) as advance:
        for frame_id in dataset.frame_ids:
            scene = dataset.scene(frame_id)
            outcomes.scans.append(ScanRecord.of(scene))
            standing = standings(scene, outcomes.scans[-1].object_points, None, rules)
            without_points = replace(scene, points=scene.points[:0].copy(), sweeps=None, source_rows=None)
            scorers[frame_id] = FrameScorer(without_points, standing, rules)
            advance(1)
    with ExitStack() as cleanup:
        for attack, path in paths.items():
            attacked_set = sets.get(attack)
            answers = attacked_set.read_predictions(path) if attacked_set else clean
            store = AttackOutcomes(attack, attacked_set.blind_attack if attacked_set else None, cleanup)
            outcomes.attacks[attack] = store
            outcomes.notes += answers.notes
            if attacked_set:
                # They say which sizes it took.
                outcomes.notes += [note for note in attacked_set.settings.notes if note.startswith("like:")]
                store.unchanged_frames = len(scorers.keys() & attacked_set.settings.unchanged_frames)
            for frame_id, scorer in scorers.items():
                scene, scales = (
                    attacked_set.attacked(scorer.clean, rules) if attacked_set else (scorer.clean, None)
                )
                found = renamed(answers[frame_id], labels.class_names)
                found = found if scene.view is None else found[scene.view.touches_boxes(found.boxes)]
                store.add(scorer.score(scene, scales, found) if attacked_set else scorer.score_clean(found))
        flags: Flags = [
            ("--predictions", f"{sets[each].folder.absolute() if each in sets else CLEAN}={path.absolute()}")
            for each, path in paths.items()
        ]
        command = rerun_command(
            dataset, rules, classes, gates.flags, [*flags, ("--name", name), ("--no-check", not check)]
        )
        return gates.judged(summarise(dataset, [outcomes], command, progress), classes)
