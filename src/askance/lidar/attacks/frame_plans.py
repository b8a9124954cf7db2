"""Getting each frame's plan from any kind of attack. Audits and attacked copies share this."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from askance.arrays import Floats
from askance.errors import InputError
from askance.lidar.attacks.base import Attack, PerturbationAttack, Plan, Probe, Rules, SizeAttack
from askance.lidar.boxes import Objects
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.perturbations.scaling import as_scales
from askance.lidar.scene import Scene


@dataclass(frozen=True, eq=False)
class FrameTask:
    """What a worker needs to attack one frame, besides its scan."""

    frame_id: str
    objects: Objects
    #: By name, the scales that each `SizeAttack` chose for these objects.
    scales: dict[str, Floats]


def frame_tasks(
    labels: LabelTable, batches: Iterable[Sequence[str]], attacks: Sequence[Attack], rules: Rules
) -> Iterator[list[FrameTask]]:
    """The tasks for each batch of frame ids. Size attacks run here, once, because they need every label."""
    chosen = {
        attack.name: as_scales(attack.scales(labels.objects, rules), len(labels.objects))
        for attack in attacks
        if isinstance(attack, SizeAttack)
    }
    for frame_ids in batches:
        yield [
            FrameTask(frame_id, labels.objects[rows], {name: scales[rows] for name, scales in chosen.items()})
            for frame_id, rows in zip(frame_ids, map(labels.rows, frame_ids), strict=True)
        ]


def plans_for(
    attack: Attack, tasks: Sequence[FrameTask], scenes: Sequence[Scene], probe: Probe | None, rules: Rules
) -> list[Plan]:
    """The attack's plan for each scene. Only a `QueryAttack` needs the `probe`."""
    if isinstance(attack, PerturbationAttack):
        return [Plan(perturbation=attack.perturbation)] * len(scenes)
    if isinstance(attack, SizeAttack):
        return [Plan(task.scales[attack.name]) for task in tasks]
    assert probe is not None
    plans = attack.plan(scenes, probe, rules)
    if not isinstance(plans, list | tuple) or [isinstance(p, Plan) for p in plans] != [True] * len(scenes):
        raise InputError(f"{attack.name} must return a list with one Plan for each scene")
    return list(plans)
