"""The audit's main loop: runs a detector on every frame, clean and under each attack, and scores objects."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from askance.arrays import Floats
from askance.execution.options import RunOptions
from askance.execution.progress import progress_bar
from askance.lidar.attacks import Attack, PerturbationAttack, Plan, Rules
from askance.lidar.attacks.frame_plans import FrameTask, frame_tasks, plans_for
from askance.lidar.auditing.frame_scoring import FrameScorer, standings
from askance.lidar.auditing.outcomes import (
    AttackOutcomes,
    FrameOutcomes,
    ModelOutcomes,
    ScanRecord,
)
from askance.lidar.auditing.results import CLEAN
from askance.lidar.boxes import Detections
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import LabelTable, load_scene
from askance.lidar.detectors.runner import DetectorRunner
from askance.lidar.scene import Scene
from askance.models.record import ModelRecord


@dataclass(eq=False)
class _Batch:
    """What a worker returns for a batch of frames."""

    scans: list[ScanRecord]
    #: Each frame's outcomes, by attack name.
    outcomes: dict[str, list[FrameOutcomes]] = field(default_factory=dict)
    second_clean_pass: list[FrameOutcomes] = field(default_factory=list)
    #: How many scenes each attack showed the detector while it searched.
    queries: Counter[str] = field(default_factory=Counter)
    #: In how many frames each attack's condition found nothing to change.
    unchanged_frames: Counter[str] = field(default_factory=Counter)
    #: The plans other than scales that searches and chains chose, by attack name and frame id.
    search_plans: dict[tuple[str, str], Plan] = field(default_factory=dict)
    detector_seconds: float = 0.0


def _same_detections(one: Detections, other: Detections) -> bool:
    return np.array_equal(one.boxes, other.boxes) and np.array_equal(one.scores, other.scores)


@dataclass(frozen=True)
class BatchMeasurer:
    """Puts one detector through the attacks, a batch of frames at a time. Each worker gets a copy."""

    dataset: Dataset
    runner: DetectorRunner
    attacks: list[Attack]
    rules: Rules

    def _scorer(self, scene: Scene, scan: ScanRecord, clean: Detections) -> FrameScorer:
        standing = standings(scene, scan.object_points, self.runner.detector.card.bounds_m, self.rules)
        return FrameScorer(scene, standing, self.rules, None if self.dataset.labelled else clean)

    def __call__(self, tasks: list[FrameTask]) -> _Batch:
        scenes = [load_scene(self.dataset, task.frame_id, task.objects) for task in tasks]
        batch, rules = _Batch([ScanRecord.of(scene) for scene in scenes]), self.rules

        def probe(name: str, asked: Sequence[Scene]) -> list[Detections]:
            batch.queries[name] += len(asked)
            return session.detect(asked)

        def attack_and_score(name: str, plans: list[Plan], attempt: int) -> list[FrameOutcomes]:
            """Scene -> perturbation -> detector -> outcomes. Each `attempt` has its own cached answers."""
            attacked = [plan.apply(scene, rules, name) for scene, plan in zip(scenes, plans, strict=True)]
            batch.unchanged_frames[name] = sum(each.unchanged for each in attacked)
            detections = session.detect([each.scene for each in attacked], attempt)
            return [
                scorer.score(after.scene, after.scales, found, plan.margins)
                for scorer, plan, after, found in zip(scorers, plans, attacked, detections, strict=True)
            ]

        with self.runner.session(scenes) as session:
            # Run the clean scans twice, to see whether the detector is deterministic.
            first, second = session.detect(scenes), session.detect(scenes, attempt=1)
            scorers = list(map(self._scorer, scenes, batch.scans, first))
            batch.outcomes[CLEAN] = list(map(FrameScorer.score_clean, scorers, first))
            batch.second_clean_pass = list(map(FrameScorer.score_clean, scorers, second))
            # If it is not, run it again on each attack's final scene. Reusing the answer that the search saw
            # would count random misses as successes.
            deterministic = all(map(_same_detections, first, second))
            final_attempt = 0 if deterministic else 1
            for attack in self.attacks:
                plans = plans_for(attack, tasks, scenes, partial(probe, attack.name), rules)
                batch.outcomes[attack.name] = attack_and_score(attack.name, plans, final_attempt)
                for scene, plan in zip(scenes, plans, strict=True):
                    if not isinstance(attack, PerturbationAttack) and plan.scales is None:
                        batch.search_plans[attack.name, scene.frame_id] = plan
        batch.detector_seconds = session.seconds
        return batch


def measure_frames(
    measurer: BatchMeasurer, model: ModelRecord, labels: LabelTable, options: RunOptions, cleanup: ExitStack
) -> ModelOutcomes:
    """Run `measurer` on every frame of `labels`. The outcomes can be read until `cleanup` closes."""
    runner, rules = measurer.runner, measurer.rules
    attacks = {CLEAN: None} | {attack.name: attack for attack in measurer.attacks}
    search_plans: dict[tuple[str, str], Plan] = {}

    def attacked_points(name: str, scene: Scene) -> Floats | None:
        if isinstance(attack := attacks[name], PerturbationAttack):
            return Plan(perturbation=attack.perturbation).apply(scene, rules, name).scene.points
        plan = search_plans.get((name, scene.frame_id))
        return plan.apply(scene, rules, name).scene.points if plan else None

    stores = {name: AttackOutcomes(name, attack, cleanup) for name, attack in attacks.items()}
    second_clean_pass = AttackOutcomes(CLEAN, None, cleanup)
    outcomes = ModelOutcomes(model, labels, rules, stores, attacked_points, second_clean_pass)
    tasks = frame_tasks(labels, runner.batches(labels.frame_ids), measurer.attacks, rules)
    with progress_bar(f"Auditing {model.name}", len(labels.frame_ids), options.progress) as advance:
        for batch in options.pool.map(measurer, tasks, gpu=runner.on_gpu):
            for name, frames in batch.outcomes.items():
                stores[name].queries += batch.queries[name]
                stores[name].unchanged_frames += batch.unchanged_frames[name]
                for frame in frames:
                    stores[name].add(frame)
            for frame in batch.second_clean_pass:
                second_clean_pass.add(frame)
            search_plans |= batch.search_plans
            outcomes.scans += batch.scans
            outcomes.detector_seconds += batch.detector_seconds
            advance(len(batch.scans))
    return outcomes
