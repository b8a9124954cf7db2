"""Runs a detector on every frame, clean and under each attack, and scores each object."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from askance.arrays import Floats
from askance.execution.options import RunOptions
from askance.execution.progress import progress_bar
from askance.lidar.attacks import Attack, PerturbationAttack, Plan, QueryAttack, Rules
from askance.lidar.attacks.planning import FrameTask, frame_tasks, plans_for
from askance.lidar.auditing.outcomes import (
    AttackOutcomes,
    FrameOutcomes,
    ModelOutcomes,
    ScanRecord,
    score_frame,
)
from askance.lidar.auditing.results import CLEAN
from askance.lidar.boxes import Detections
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import LabelTable, scene_with
from askance.lidar.detectors.queries import DetectorRunner, FrameQueries
from askance.lidar.scene import Scene
from askance.models.record import ModelRecord


@dataclass(eq=False)
class _Batch:
    """What a worker returns for a batch of frames."""

    scans: list[ScanRecord]
    #: Each frame's outcomes, by attack name.
    outcomes: dict[str, list[FrameOutcomes]]
    repeat: list[FrameOutcomes]
    #: The plans other than scales that searches chose, by attack name and frame id.
    searched: dict[tuple[str, str], Plan] = field(default_factory=dict)
    detector_seconds: float = 0.0


def _same(first: Detections, second: Detections) -> bool:
    return np.array_equal(first.boxes, second.boxes) and np.array_equal(first.scores, second.scores)


@dataclass(frozen=True)
class Trials:
    """One detector, and the attacks to put it through. Each worker gets a copy."""

    dataset: Dataset
    runner: DetectorRunner
    attacks: list[Attack]
    rules: Rules

    def __call__(self, tasks: list[FrameTask]) -> _Batch:
        scenes = [scene_with(self.dataset, task.frame_id, task.objects) for task in tasks]
        unchanged = [Plan(np.ones((len(scene.objects), 3))) for scene in scenes]
        with self.runner.session(scenes) as session:
            clean, repeat = (self._trial(CLEAN, scenes, unchanged, session, attempt) for attempt in (0, 1))
            batch = _Batch([ScanRecord.of(scene) for scene in scenes], {CLEAN: clean}, repeat)
            # A search would exploit the luck of a detector whose answers vary, so that one is asked afresh.
            attempt = 0 if all(_same(a.found, b.found) for a, b in zip(clean, repeat, strict=True)) else 1
            for attack in self.attacks:
                plans, queries = self._plans(attack, tasks, scenes, session)
                batch.outcomes[attack.name] = self._trial(
                    attack.name, scenes, plans, session, attempt, queries
                )
                for scene, plan in zip(scenes, plans, strict=True):
                    if isinstance(attack, QueryAttack) and plan.scales is None:
                        batch.searched[attack.name, scene.frame_id] = plan
        batch.detector_seconds = session.seconds
        return batch

    def _plans(
        self, attack: Attack, tasks: list[FrameTask], scenes: list[Scene], session: FrameQueries
    ) -> tuple[list[Plan], Counter[str]]:
        """The attack's plan for each scene, and by frame id the queries that it made."""
        queries: Counter[str] = Counter()

        def probe(asked: Sequence[Scene]) -> list[Detections]:
            queries.update(scene.frame_id for scene in asked)
            return session.ask(asked)

        return plans_for(attack, tasks, scenes, probe, self.rules), queries

    def _trial(
        self,
        name: str,
        scenes: list[Scene],
        plans: list[Plan],
        session: FrameQueries,
        attempt: int,
        queries: Counter[str] | None = None,
    ) -> list[FrameOutcomes]:
        """Scene -> perturbation -> detector -> per-object outcomes, for one attack on a batch of scenes."""
        rules, queries = self.rules, queries or Counter()
        attacked = [plan.apply(scene, rules, name) for scene, plan in zip(scenes, plans, strict=True)]
        detections = session.ask([each.scene for each in attacked], attempt)
        return [
            score_frame(
                clean.objects,
                after.scene.objects,
                after.scales,
                found,
                rules,
                plan.margins,
                queries[clean.frame_id],
            )
            for clean, plan, after, found in zip(scenes, plans, attacked, detections, strict=True)
        ]


def run_trials(
    trials: Trials, model: ModelRecord, labels: LabelTable, options: RunOptions, cleanup: ExitStack
) -> ModelOutcomes:
    """Run `trials` on every frame of `labels`. The outcomes can be read until `cleanup` closes."""
    runner, rules = trials.runner, trials.rules
    attacks = {CLEAN: None} | {attack.name: attack for attack in trials.attacks}
    searched: dict[tuple[str, str], Plan] = {}

    def attacked_points(name: str, scene: Scene) -> Floats | None:
        if isinstance(attack := attacks[name], PerturbationAttack):
            return Plan(perturbation=attack.perturbation).apply(scene, rules, name).scene.points
        plan = searched.get((name, scene.frame_id))
        return plan.apply(scene, rules, name).scene.points if plan else None

    stores = {name: AttackOutcomes(name, attack, cleanup) for name, attack in attacks.items()}
    repeat = AttackOutcomes(CLEAN, None, cleanup)
    outcomes = ModelOutcomes(model, labels, rules, stores, attacked_points, repeat)
    tasks = frame_tasks(labels, runner.batches(labels.frame_ids), trials.attacks, rules)
    with progress_bar(f"Auditing {model.name}", len(labels.frame_ids), options.progress) as advance:
        for batch in options.pool.map(trials, tasks, gpu=runner.on_gpu):
            for name, frames in batch.outcomes.items():
                for frame in frames:
                    stores[name].add(frame)
            for frame in batch.repeat:
                repeat.add(frame)
            searched |= batch.searched
            outcomes.scans += batch.scans
            outcomes.detector_seconds += batch.detector_seconds
            advance(len(batch.scans))
    return outcomes
