"""Getting each frame's plan from any kind of attack. Audits and attacked copies share this."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from askance.arrays import Floats
from askance.errors import InputError
from askance.lidar.attacks.base import (
    Attack,
    ChainAttack,
    PerturbationAttack,
    Plan,
    Probe,
    QueryAttack,
    Rules,
    SizeAttack,
    links_in,
)
from askance.lidar.boxes import Objects
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.perturbations import Chain, perturb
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
    links = {link.name: link for attack in attacks for link in links_in(attack)}
    chosen = {
        name: as_scales(link.scales(labels.objects, rules), len(labels.objects))
        for name, link in links.items()
        if isinstance(link, SizeAttack)
    }
    for frame_ids in batches:
        yield [
            FrameTask(frame_id, labels.objects[rows], {name: scales[rows] for name, scales in chosen.items()})
            for frame_id, rows in zip(frame_ids, map(labels.rows, frame_ids), strict=True)
        ]


def _chain_plans(
    attack: ChainAttack,
    tasks: Sequence[FrameTask],
    scenes: Sequence[Scene],
    probe: Probe | None,
    rules: Rules,
) -> list[Plan]:
    chains = [Chain(())] * len(scenes)
    for link in attack.links:
        if isinstance(link, QueryAttack):
            scenes = [
                perturb(scene, chain, rules.seed, attack.name).scene
                for scene, chain in zip(scenes, chains, strict=True)
            ]
        plans = plans_for(link, tasks, scenes, probe, rules)
        chains = [
            Chain((*chain.links, plan.as_perturbation(scene, rules)))
            for chain, plan, scene in zip(chains, plans, scenes, strict=True)
        ]
    return [Plan(margins=last.margins, perturbation=chain) for chain, last in zip(chains, plans, strict=True)]


def plans_for(
    attack: Attack, tasks: Sequence[FrameTask], scenes: Sequence[Scene], probe: Probe | None, rules: Rules
) -> list[Plan]:
    """The attack's plan for each scene. Only a search needs the `probe`."""
    if isinstance(attack, ChainAttack):
        return _chain_plans(attack, tasks, scenes, probe, rules)
    if isinstance(attack, PerturbationAttack):
        return [Plan(perturbation=attack.perturbation)] * len(scenes)
    if isinstance(attack, SizeAttack):
        return [Plan(task.scales[attack.name]) for task in tasks]
    assert probe is not None
    plans = attack.plan(scenes, probe, rules)
    if not isinstance(plans, list | tuple) or [isinstance(p, Plan) for p in plans] != [True] * len(scenes):
        raise InputError(f"{attack.name} must return a list with one Plan for each scene")
    return list(plans)
