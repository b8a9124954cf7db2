"""Writing an attacked copy of a dataset, or attacking one of its scenes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.execution.pool import Pool
from askance.execution.progress import progress_bar
from askance.io.output import whole_folder
from askance.lidar.attacks import Attack, QueryAttack, Rules, parse_attack
from askance.lidar.attacks.distribution import realised_phi
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import LabelTable, scene_with
from askance.lidar.detectors.loading import AnyDetector, as_detector, weight_files
from askance.lidar.detectors.queries import DetectorRunner
from askance.lidar.export import Manifest, export_scaled
from askance.lidar.matching import MIN_SCORE
from askance.lidar.perturbations.scaling import scale_scene
from askance.lidar.perturbations.scaling.boxes import abs_sigmas
from askance.lidar.pseudo_labels import pseudo_labels
from askance.lidar.scene import Scene


@dataclass(frozen=True)
class _Planner:
    """An attack made ready for one dataset."""

    dataset: Dataset
    attack: Attack
    census: LabelTable
    rules: Rules
    oracle: DetectorRunner | None
    pool: Pool
    progress: bool

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        attack: Attack,
        detector: AnyDetector | None,
        classes: Sequence[str] | None,
        rules: Rules,
        pool: Pool,
        *,
        cache: bool = True,
        resume: bool = False,
        progress: bool = False,
    ) -> "_Planner":
        if dataset.labelled and not isinstance(attack, QueryAttack):
            census = LabelTable.of_labels(dataset, progress)
            rules = replace(rules, classes=census.classes(classes, dataset.usual_classes))
            return cls(dataset, attack, census, rules, None, pool, progress)
        if detector is None:
            reason = (
                f"{attack.name} queries a detector"
                if dataset.labelled
                else "a detector's boxes must stand in for labels"
            )
            raise InputError(f"{reason}; name one with --model")
        labels = LabelTable.of_labels(dataset, progress) if dataset.labelled else None
        oracle = DetectorRunner.of(
            as_detector(detector), labels.class_names if labels else (), cache=cache, resume=resume
        )
        census, card = (
            labels or pseudo_labels(dataset, oracle, rules.min_score, pool, progress),
            oracle.detector.card,
        )
        rules = replace(
            rules, classes=census.classes_for(card.name, card.classes, classes, dataset.usual_classes)
        )
        return cls(dataset, attack, census, rules, oracle, pool, progress)

    def scene(self, frame_id: str) -> Scene:
        return scene_with(self.dataset, frame_id, self.census.frame(frame_id))

    def _search(self, frame_ids: Sequence[str]) -> list[Floats]:
        assert isinstance(self.attack, QueryAttack)
        assert self.oracle is not None
        scenes = list(map(self.scene, frame_ids))
        with self.oracle.session(scenes) as session:
            return [plan.scales for plan in self.attack.plan(scenes, session.ask, self.rules)]

    def scales(self, frame_ids: Sequence[str]) -> Iterator[Floats]:
        if not isinstance(self.attack, QueryAttack):
            everyone = self.attack.scales(self.census.objects, self.rules)
            yield from (everyone[self.census.rows(frame_id)] for frame_id in frame_ids)
            return
        assert self.oracle is not None
        with progress_bar("Searching", len(frame_ids), self.progress) as advance:
            for batch in self.pool.map(self._search, self.oracle.batches(frame_ids), gpu=self.oracle.on_gpu):
                yield from batch
                advance(len(batch))

    def summary(self, scales: Floats) -> dict[str, dict[str, float | None]]:
        objects, by_class = self.census.objects, {}
        for name in self.rules.classes:
            volumes, own = (
                objects.volumes_m3[objects.labels == name],
                scales[objects.labels == name],
            )
            by_class[name] = {
                "objects": len(own),
                "mean_abs_sigma": float(abs_sigmas(own).mean()),
                "realised_phi": realised_phi(volumes, volumes * own.prod(axis=1)),
            }
        return by_class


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
    seed: int = 0,
    cache: bool = True,
    resume: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Manifest:
    """Write the scenes that `audit` would test for one attack, in the dataset's own format.

    `detector` serves the model-aware attack and, where the data has no labels, supplies them.
    """
    chosen, pool = parse_attack(attack, protocol), Pool(workers, ray)
    rules = Rules.checked(protocol, scaling, min_score, seed)
    planner = _Planner.of(
        dataset, chosen, detector, classes, rules, pool, cache=cache, resume=resume, progress=progress
    )
    model = planner.oracle and planner.oracle.detector
    with whole_folder(
        Path(out), "lidar attack", [dataset.root, *(weight_files(model) if model else [])]
    ) as folder:
        scales = list(planner.scales(dataset.frame_ids))
        settings = {
            "attack": chosen.name,
            "protocol": protocol,
            "seed": seed,
            "model": model and {"name": model.card.name, "weights_sha256": model.card.weights_sha256},
            "classes": planner.summary(np.concatenate(scales)),
        }
        plans = ((frame_id, [own]) for frame_id, own in zip(dataset.frame_ids, scales, strict=True))
        return export_scaled(
            dataset,
            plans,
            folder,
            style=rules.scaling,
            settings=settings,
            pool=pool,
            stand_ins=None if dataset.labelled else planner.census,
            progress=progress,
        )


def attack_scene(
    dataset: Dataset,
    frame_id: str,
    attack: str,
    detector: AnyDetector | None = None,
    *,
    classes: Sequence[str] | None = None,
    protocol: str = "default",
    scaling: str | None = None,
    seed: int = 0,
) -> Scene:
    """One frame as `attack` would write it."""
    if frame_id not in dataset.frame_ids:
        raise InputError(
            f"no frame {frame_id!r}; the frames run from {dataset.frame_ids[0]} to {dataset.frame_ids[-1]}"
        )
    rules = Rules.checked(protocol, scaling, seed=seed)
    planner = _Planner.of(dataset, parse_attack(attack, protocol), detector, classes, rules, Pool())
    [scales] = planner.scales([frame_id])
    return scale_scene(planner.scene(frame_id), scales, rules.scaling)
