"""The model-aware attack: query the detector for the least change of size that defeats it on each object."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from askance.arrays import Floats
from askance.lidar.attacks.base import Plan, Probe, QueryAttack, Rules
from askance.lidar.attacks.goals import Goal, Loss
from askance.lidar.attacks.margin_search import MarginSearch
from askance.lidar.perturbations.scaling import scale_scene
from askance.lidar.scene import Scene

#: The most queries of one frame, the clean one and the rechecks included.
QUERY_BUDGET = 12


@dataclass(frozen=True)
class ModelAwareAttack(QueryAttack):
    """Queries scenes with scaled objects. All objects of a frame share each query, until its search ends."""

    name: str
    #: The most |σ| for length, width and height. The axes move together, in this proportion.
    limits: tuple[float, ...]
    goal: Callable[[Rules], Goal] = Loss

    def plan(self, scenes: Sequence[Scene], probe: Probe, rules: Rules) -> list[Plan]:
        searches = [
            MarginSearch(scene, found, self.goal(rules), self.limits, rules, QUERY_BUDGET - 1)
            for scene, found in zip(scenes, probe(scenes), strict=True)
        ]
        while True:
            trials = [
                (search, scale_scene(scene, scales, rules.scaling))
                for scene, search in zip(scenes, searches, strict=True)
                if (scales := search.next_scales()) is not None
            ]
            if not trials:
                return [search.plan() for search in searches]
            for (search, scene), found in zip(trials, probe([scene for _, scene in trials]), strict=True):
                search.observe(scene, found)


@dataclass(frozen=True)
class WholeSceneAttack(QueryAttack):
    """The authors' search. It tries five zooms of the whole scene, and never queries the scaled objects."""

    name: str
    limit: float

    def plan(self, scenes: Sequence[Scene], probe: Probe, rules: Rules) -> list[Plan]:
        chosen: list[Floats] = [np.where(rules.targets(scene.objects), np.nan, 1.0) for scene in scenes]
        for share in (0, -0.5, 0.5, -1, 1):
            factor = 1 + share * self.limit
            answers = probe([scene.with_points(scene.points[:, :3] * factor) for scene in scenes])
            for scene, found, factors in zip(scenes, answers, chosen, strict=True):
                restored = replace(found, boxes=found.boxes / ([factor] * 6 + [1]))
                factors[np.isnan(factors) & ~rules.match(scene.objects, restored).found] = factor
        return [Plan(np.outer(np.nan_to_num(factors, nan=1.0), np.ones(3))) for factors in chosen]
