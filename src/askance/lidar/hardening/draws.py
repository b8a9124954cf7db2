"""What each attack of an audit means in training, where its severity is drawn afresh for every frame."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from askance.arrays import Floats
from askance.errors import InputError
from askance.geometry.containment import box_members
from askance.lidar.attacks import PerturbationAttack, Rules, SizeAttack, parse_attack
from askance.lidar.attacks.blind import BlindAttack
from askance.lidar.attacks.model_aware import ModelAwareAttack
from askance.lidar.attacks.parsing import SETS
from askance.lidar.attacks.sets import conditions_of
from askance.lidar.boxes import Objects
from askance.lidar.hardening.transforms import rows_by_class
from askance.lidar.perturbations import Condition, Perturbation, perturb
from askance.lidar.perturbations.beam_numbers import beam_numbers
from askance.lidar.perturbations.scaling import Scaling, as_scales
from askance.lidar.perturbations.sensor.beams import Beams
from askance.lidar.scene import Scene

#: Takes a scene, a generator, and whether objects were placed in the scene. Gives a name and a perturbation.
Draw = Callable[[Scene, np.random.Generator, bool], tuple[str, Perturbation]]

# The set `sizes` tests scales up to this far either way.
_SIZES_SIGMA = 0.4
_KEPT_SIZES = 1024


@dataclass(frozen=True)
class ConditionUpTo:
    """A condition whose amount is drawn evenly from the clean one to that of `worst`."""

    worst: Condition

    def __call__(self, scene: Scene, rng: np.random.Generator, placed: bool) -> tuple[str, Perturbation]:
        worst, share = self.worst, 1 - rng.random()
        kind, clean = type(worst), worst.clean
        if kind is Beams:
            kind = _BeamsOfPlacedObjects if placed else Beams
            clean = beam_numbers(_background(scene) if placed else scene)[1]
        # An infinite visibility has no midpoint, so it is the fog's density that is drawn evenly.
        amount = worst.amount / share if math.isinf(clean) else clean + share * (worst.amount - clean)
        if worst.signed and rng.random() < 0.5:
            amount = -amount
        amount = round(amount) if worst.whole else float(f"{amount:.3g}")
        amount = min(max(amount, worst.limits[0]), worst.limits[1])
        return f"{worst.name}:{amount:g}", kind(amount)


def _background(scene: Scene) -> Scene:
    outside = np.ones(len(scene.points), bool)
    outside[box_members(scene.points, scene.objects.boxes)[0]] = False
    return replace(scene, source_rows=None).keeping(outside)


class _BeamsOfPlacedObjects(Beams):
    """Pasted and scaled objects lie on no beam, so their points go with the beam of the nearest elevation."""

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        background = _background(scene)
        beams, rows = beam_numbers(background)[0], background.source_rows
        x, y, z = scene.sensor_coordinates(scene.points).T
        elevations, counts = np.arctan2(z, np.hypot(x, y)), np.bincount(beams)
        present = np.flatnonzero(counts)
        means = np.bincount(beams, elevations[rows])[present] / counts[present]
        order = np.argsort(means)
        every = present[order][np.searchsorted((means[order][1:] + means[order][:-1]) / 2, elevations)]
        every[rows] = beams
        remaining = super().__call__(replace(background, source_rows=None), rng).source_rows
        return scene.keeping(np.isin(every, beams[remaining]))


@dataclass(frozen=True)
class _SizesUpTo:
    """Each object gets its own share of the changes `sigmas`, drawn evenly from `least_share` to 1."""

    name: str
    sigmas: tuple[float, ...]
    least_share: float
    rules: Rules

    def __call__(self, scene: Scene, rng: np.random.Generator, placed: bool) -> tuple[str, Perturbation]:
        shares = np.zeros(len(scene.objects))
        for _, rows in rows_by_class(scene.objects, self.rules.classes):
            shares[rows] = rng.uniform(self.least_share, 1, rows.sum())
        return self.name, Scaling(1 + np.outer(shares, self.sigmas), self.rules.scaling)


@dataclass(frozen=True)
class SizesAsChosen:
    """Each object, pasted ones too, is scaled as the attack scaled the training label closest in size."""

    attack: SizeAttack
    #: For each class, (N, 3) lengths, widths and heights, and the factors that they got.
    chosen: dict[str, tuple[Floats, Floats]]
    rules: Rules

    @classmethod
    def of(cls, attack: SizeAttack, labels: Objects, rules: Rules) -> "SizesAsChosen":
        scales, chosen = as_scales(attack.scales(labels, rules), len(labels)), {}
        for name in rules.classes:
            rows = np.flatnonzero(labels.labels == name)
            rows = rows[np.argsort(labels.volumes_m3[rows])][:: len(rows) // _KEPT_SIZES + 1]
            chosen[name] = labels.boxes[rows, 3:6], scales[rows]
        return cls(attack, chosen, rules)

    def __call__(self, scene: Scene, rng: np.random.Generator, placed: bool) -> tuple[str, Perturbation]:
        scales = np.ones((len(scene.objects), 3))
        for name, rows in rows_by_class(scene.objects, self.chosen):
            sizes_m, factors = self.chosen[name]
            distances = scipy.spatial.distance.cdist(scene.objects.boxes[rows, 3:6], sizes_m)
            scales[rows] = factors[distances.argmin(axis=1)]
        return self.attack.name, Scaling(scales, self.rules.scaling)


@dataclass(frozen=True)
class _AsGiven:
    """A user's perturbation, which draws its own severity if it has one."""

    attack: PerturbationAttack

    def __call__(self, scene: Scene, rng: np.random.Generator, placed: bool) -> tuple[str, Perturbation]:
        return self.attack.name, self.attack.perturbation


def _draw_for(name: str, scene: Scene, labels: Objects, rules: Rules) -> Draw:
    match attack := parse_attack(name):
        case BlindAttack():
            return _SizesUpTo(attack.name, attack.sigmas, 0, rules)
        case ModelAwareAttack():
            # There is no finished detector to search with, so training covers all that the search may try.
            return _SizesUpTo(attack.name, attack.limits, -1, rules)
        case SizeAttack():
            return SizesAsChosen.of(attack, labels, rules)
        case PerturbationAttack(perturbation=perturbation):
            # What cannot apply to this data is refused now, before any work.
            perturb(scene, perturbation, rules.seed, attack.name)
            return ConditionUpTo(perturbation) if isinstance(perturbation, Condition) else _AsGiven(attack)
    raise InputError(f"{name} searches with a detector's answers, so it cannot make training data")


def draws_for(link: str, scene: Scene, labels: Objects, rules: Rules, notes: list[str]) -> tuple[Draw, ...]:
    """One draw, or one for each member of a set, up to its worst severity. `scene` stands for the data."""
    if (kinds := SETS.get(link)) is None:
        return (_draw_for(link, scene, labels, rules),)
    sizes = [_SizesUpTo("sizes", (_SIZES_SIGMA,) * 3, -1, rules)] if "sizes" in kinds else []
    # The third is the worst severity. Any after it are the same with the other sign.
    worst = [names[2] for names in conditions_of(link, [scene], notes)]
    return (*sizes, *(_draw_for(name, scene, labels, rules) for name in worst))
