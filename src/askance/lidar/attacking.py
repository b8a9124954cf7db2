"""Writing an attacked copy of a dataset, or attacking one of its scenes."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.execution.options import RunArguments, RunOptions, run_context
from askance.execution.progress import progress_bar
from askance.io.output import output_folder
from askance.lidar.attacks import (
    Attack,
    PerturbationAttack,
    Rules,
    condition_of,
    links_in,
    parse_attack,
    searches,
)
from askance.lidar.attacks.distribution import realised_phi
from askance.lidar.attacks.frame_plans import FrameTask, frame_tasks, plans_for
from askance.lidar.attacks.like import like_links
from askance.lidar.boxes import Objects
from askance.lidar.datasets import TRAINER_FILES, Dataset, remove_written_labels
from askance.lidar.datasets.label_check import check_labels
from askance.lidar.datasets.label_table import LabelTable, load_scene
from askance.lidar.detectors.inputs import with_needed_sweeps
from askance.lidar.detectors.loading import AnyDetector, as_detector, model_record, weight_files
from askance.lidar.detectors.protocol import Detector
from askance.lidar.detectors.runner import DetectorRunner
from askance.lidar.export import Manifest, ManifestFrame, WrittenFrame, finish_export, write_frame
from askance.lidar.harm.criteria import Criteria
from askance.lidar.matching import MIN_SCORE
from askance.lidar.perturbations import Perturbed
from askance.lidar.perturbations.applying import unchanged_notes
from askance.lidar.perturbations.scaling.boxes import abs_sigmas, size_ratios
from askance.lidar.pseudo_labels import pseudo_labels
from askance.lidar.scene import Scene


@dataclass(frozen=True)
class _Attacker:
    """Attacks batches of frames. Each worker gets a copy."""

    dataset: Dataset
    attack: Attack
    rules: Rules
    #: None unless the attack queries the detector.
    runner: DetectorRunner | None

    def scenes(self, tasks: list[FrameTask]) -> list[Perturbed]:
        scenes = [load_scene(self.dataset, task.frame_id, task.objects) for task in tasks]
        with self.runner.session(scenes) if self.runner else nullcontext() as session:
            plans = plans_for(self.attack, tasks, scenes, session.detect if session else None, self.rules)
        return [
            plan.apply(scene, self.rules, self.attack.name) for scene, plan in zip(scenes, plans, strict=True)
        ]

    def write(self, folder: Path, tasks: list[FrameTask]) -> list[WrittenFrame]:
        return [write_frame(self.dataset, folder, perturbed) for perturbed in self.scenes(tasks)]


def _chooses_no_objects(attack: Attack) -> bool:
    """Whether the attack applies to whole scenes, whatever their labels and classes."""
    return all(isinstance(link, PerturbationAttack) for link in links_in(attack))


def _needed_detector(dataset: Dataset, attack: Attack, detector: AnyDetector | None) -> Detector | None:
    if dataset.labelled and not searches(attack):
        return None
    if detector is not None:
        return as_detector(detector)
    if _chooses_no_objects(attack):
        return None
    if dataset.labelled:
        raise InputError(f"{attack.name} queries a detector; name one with --model")
    raise InputError(
        "the data has no labels, so a detector's boxes must stand in for them; name one with --model"
    )


def _prepare(
    dataset: Dataset,
    attack: Attack,
    detector: Detector | None,
    classes: Sequence[str] | None,
    rules: Rules,
    options: RunOptions,
    check: bool,
    cached: bool = True,
) -> tuple[_Attacker, LabelTable]:
    """The attacker, and the labels: the dataset's or, if it has none, the detector's confident boxes."""
    if detector is None:
        if dataset.labelled:
            labels = LabelTable.of_labels(dataset, options.progress)
        else:
            labels = LabelTable.of(dict.fromkeys(dataset.frame_ids, Objects.empty()))
        if len(labels.objects) or not _chooses_no_objects(attack):
            rules = replace(rules, classes=labels.classes(classes, dataset.usual_classes))
        return _Attacker(dataset, attack, rules, None), labels
    given = LabelTable.of_labels(dataset, options.progress) if dataset.labelled else None
    names, card = given.class_names if given else (), detector.card
    runner = DetectorRunner.cached(detector, names, options) if cached else DetectorRunner(detector, names)
    labels = given or pseudo_labels(dataset, runner, rules.min_score, options, check=check)
    attacked_classes = labels.classes_for(card.name, card.classes, classes, dataset.usual_classes)
    queried = runner if searches(attack) else None
    return _Attacker(dataset, attack, replace(rules, classes=attacked_classes), queried), labels


def _scales(frame: ManifestFrame, labels: LabelTable) -> Floats:
    """(N, 3): the factors by which the sides of a written frame's objects changed."""
    if frame.scales is not None:
        return np.reshape(frame.scales, (-1, 3))
    return size_ratios(labels.frame(frame.source_frame_id).boxes, np.reshape(frame.boxes or [], (-1, 7)))


def _class_summaries(
    labels: LabelTable, rules: Rules, frames: Sequence[ManifestFrame]
) -> dict[str, dict[str, float | None]]:
    """Each class's count of objects and, if the attack has to do with size, how much they changed."""
    scales = np.concatenate([_scales(frame, labels) for frame in frames])
    resizes, summaries = (scales != 1).any() or all(frame.scales is not None for frame in frames), {}
    for name in rules.classes:
        members = labels.objects.labels == name
        volumes, own = labels.objects.volumes_m3[members], scales[members]
        summaries[name] = {
            "objects": len(own),
            "mean_abs_sigma": float(abs_sigmas(own).mean()) if resizes else None,
            "realised_phi": realised_phi(volumes, volumes * own.prod(axis=1), rules.protocol)
            if resizes
            else None,
        }
    return summaries


def _notes(attacker: _Attacker, labels: LabelTable) -> list[str]:
    attack, classes = attacker.attack, attacker.rules.classes
    if not _chooses_no_objects(attack):
        likes = like_links([attack])
        return [*labels.left_out_notes(classes), *(note for like in likes for note in like.notes(classes))]
    conditions = [condition_of(link.name) for link in links_in(attack)]
    if attacker.dataset.labelled or classes or all(each and each.kind != "lasers" for each in conditions):
        return []
    return [
        f"The data has no labels, so {attack.name} knew of no objects. With --model, the detector's boxes "
        "stand in for them, as they do in an audit."
    ]


def attack(
    dataset: Dataset,
    attack: str,
    out: Path | str,
    detector: AnyDetector | None = None,
    *,
    classes: Sequence[str] | None = None,
    protocol: str = "default",
    scaling: str | None = None,
    min_score: float = MIN_SCORE,
    criteria: Criteria | None = None,
    seed: int = 0,
    check: bool = True,
    **run: Unpack[RunArguments],
) -> Manifest:
    """Write the scenes that `audit` would test for one attack, in the dataset's own format.

    `detector` is needed by an attack that queries it, and by a size attack on data without labels.
    `check` first refuses labels that do not fit their scans.
    """
    chosen = parse_attack(attack, protocol)
    rules = Rules.checked(protocol, scaling, min_score, seed, criteria)
    if check:
        check_labels(dataset)
    model = _needed_detector(dataset, chosen, detector)
    dataset = with_needed_sweeps(dataset, model.card) if model else dataset
    others = [like.root for like in like_links([chosen])]
    inputs = [dataset.root, *others, *(weight_files(model) if model else [])]
    with (
        run_context(run) as options,
        output_folder(Path(out), "lidar attack", inputs, derived=TRAINER_FILES) as folder,
    ):
        attacker, labels = _prepare(dataset, chosen, model, classes, rules, options, check)
        rules.criteria.check_classes([*labels.class_names, *dataset.usual_classes])
        runner, written = attacker.runner, []
        batches = runner.batches(labels.frame_ids) if runner else ([each] for each in labels.frame_ids)
        tasks = frame_tasks(labels, batches, [chosen], attacker.rules)
        work, gpu = partial(attacker.write, folder), bool(runner and runner.on_gpu)
        with progress_bar("Attacking", len(dataset), options.progress) as advance:
            for batch in options.pool.map(work, tasks, gpu=gpu):
                written += batch
                advance(len(batch))
        unchanged = [frame.entry.source_frame_id for frame in written if frame.unchanged]
        settings = {
            "attack": chosen.name,
            "protocol": protocol,
            "classes": _class_summaries(labels, attacker.rules, [frame.entry for frame in written]),
            "notes": _notes(attacker, labels) + unchanged_notes({chosen.name: len(unchanged)}, len(written)),
            **({"unchanged_frames": unchanged} if unchanged else {}),
        }
        models = [model_record(model)] if model else []
        manifest = finish_export(dataset, folder, written, rules.scaling, settings, seed=seed, models=models)
        if not (dataset.labelled or model):
            remove_written_labels(folder)
        return manifest


def attack_scene(
    dataset: Dataset,
    frame_id: str,
    attack: str,
    detector: AnyDetector | None = None,
    *,
    classes: Sequence[str] | None = None,
    protocol: str = "default",
    scaling: str | None = None,
    min_score: float = MIN_SCORE,
    criteria: Criteria | None = None,
    seed: int = 0,
    check: bool = True,
) -> Scene:
    """One frame as `attack` would write it."""
    if frame_id not in dataset.frame_ids:
        raise InputError(
            f"no frame {frame_id!r}; the frames run from {dataset.frame_ids[0]} to {dataset.frame_ids[-1]}"
        )
    chosen = parse_attack(attack, protocol)
    rules = Rules.checked(protocol, scaling, min_score, seed, criteria)
    if check:
        check_labels(dataset)
    if detector is None and _chooses_no_objects(chosen):
        # The other frames' labels need not be read.
        task = FrameTask(frame_id, dataset.objects(frame_id), {})
        return _Attacker(dataset, chosen, rules, None).scenes([task])[0].scene
    model = _needed_detector(dataset, chosen, detector)
    dataset = with_needed_sweeps(dataset, model.card) if model else dataset
    # Without a fingerprint nothing would be reused, and storing would replace what --resume needs.
    cached = bool(model and model.card.fingerprint)
    attacker, labels = _prepare(dataset, chosen, model, classes, rules, RunOptions(), check, cached)
    [tasks] = frame_tasks(labels, [[frame_id]], [chosen], attacker.rules)
    return attacker.scenes(tasks)[0].scene
