"""Putting a live detector through every attack, a batch of frames at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats
from askance.execution.pool import Pool
from askance.execution.progress import progress_bar
from askance.lidar.attacks import Attack, Plan, QueryAttack, Rules, SizeAttack
from askance.lidar.auditing.evidence import REPEAT, Evidence, ScanFacts
from askance.lidar.auditing.outcome_store import Trial
from askance.lidar.auditing.results import CLEAN
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import scene_with
from askance.lidar.detectors.queries import DetectorRunner, FrameQueries
from askance.lidar.perturbations.scaling import scale_scene
from askance.lidar.scene import Scene


@dataclass(frozen=True, eq=False)
class _Task:
    frame_id: str
    objects: Objects
    #: The scales that each attack which needs no detector has chosen.
    scales: dict[str, Floats]


@dataclass(frozen=True, eq=False)
class _Batch:
    scans: list[ScanFacts]
    trials: dict[str, list[Trial]]
    detector_seconds: float


def _same(first: Detections, second: Detections) -> bool:
    return np.array_equal(first.boxes, second.boxes) and np.array_equal(first.scores, second.scores)


@dataclass(frozen=True)
class _Trials:
    dataset: Dataset
    oracle: DetectorRunner
    attacks: list[Attack]
    rules: Rules

    def __call__(self, tasks: list[_Task]) -> _Batch:
        scenes = [scene_with(self.dataset, task.frame_id, task.objects) for task in tasks]
        untouched = [Plan(np.ones((len(scene.objects), 3))) for scene in scenes]
        with self.oracle.session(scenes) as session:
            trials = {
                CLEAN: self._judge(session, scenes, untouched, Counter(), attempt=0),
                REPEAT: self._judge(session, scenes, untouched, Counter(), attempt=1),
            }
            steady = all(_same(a.found, b.found) for a, b in zip(trials[CLEAN], trials[REPEAT], strict=True))
            for attack in self.attacks:
                queries: Counter[str] = Counter()
                plans = self._plan(attack, tasks, scenes, session, queries)
                # A search picks the lucky answers of an unsteady detector, so that one is asked afresh.
                trials[attack.name] = self._judge(session, scenes, plans, queries, attempt=0 if steady else 1)
        return _Batch([ScanFacts.of(scene) for scene in scenes], trials, session.seconds)

    def _plan(
        self,
        attack: Attack,
        tasks: list[_Task],
        scenes: list[Scene],
        session: FrameQueries,
        queries: Counter[str],
    ) -> list[Plan]:
        def probe(asked: Sequence[Scene]) -> list[Detections]:
            queries.update(scene.frame_id for scene in asked)
            return session.ask(asked)

        if isinstance(attack, QueryAttack):
            return attack.plan(scenes, probe, self.rules)
        return [Plan(task.scales[attack.name]) for task in tasks]

    def _judge(
        self,
        session: FrameQueries,
        scenes: list[Scene],
        plans: list[Plan],
        queries: Counter[str],
        attempt: int,
    ) -> list[Trial]:
        pairs = list(zip(scenes, plans, strict=True))
        answers = session.ask(
            [scale_scene(scene, plan.scales, self.rules.scaling) for scene, plan in pairs], attempt
        )
        return [
            Trial.judged(scene.objects, plan, found, self.rules, queries[scene.frame_id])
            for (scene, plan), found in zip(pairs, answers, strict=True)
        ]


def run_trials(
    evidence: Evidence, dataset: Dataset, oracle: DetectorRunner, pool: Pool, progress: bool
) -> None:
    """Fill the open spools of `evidence`."""
    census, rules = evidence.census, evidence.rules
    chosen = {a.name: a.scales(census.objects, rules) for a in evidence.attacks if isinstance(a, SizeAttack)}

    def tasks() -> Iterator[list[_Task]]:
        for frame_ids in oracle.batches(census.frame_ids):
            yield [
                _Task(frame_id, census.objects[rows], {name: scales[rows] for name, scales in chosen.items()})
                for frame_id, rows in zip(frame_ids, map(census.rows, frame_ids), strict=True)
            ]

    with progress_bar(f"Auditing {evidence.model.name}", len(dataset), progress) as advance:
        for batch in pool.map(_Trials(dataset, oracle, evidence.attacks, rules), tasks(), gpu=oracle.on_gpu):
            evidence.scans += batch.scans
            evidence.detector_seconds += batch.detector_seconds
            for name, trials in batch.trials.items():
                for trial in trials:
                    evidence.spools[name].add(trial)
            advance(len(batch.scans))
