"""Hardening against an audit's attacks: each frame gets one of them, at a severity drawn for that frame."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Array, Floats
from askance.errors import InputError
from askance.lidar.attacks import Rules
from askance.lidar.attacks.like import like_links
from askance.lidar.attacks.parsing import SETS, attack_name, links_of
from askance.lidar.boxes import Objects
from askance.lidar.datasets import Dataset
from askance.lidar.hardening.draws import ConditionUpTo, Draw, SizesAsChosen, draws_for
from askance.lidar.hardening.sizes import training_labels
from askance.lidar.hardening.sparing import sparing_objects
from askance.lidar.hardening.transforms import transformed_arrays
from askance.lidar.perturbations import perturb
from askance.lidar.perturbations.scaling import ScalingStyle
from askance.lidar.scene import XYZI, Scene
from askance.text import as_list

CLEAN_SHARE = 0.25


class Attacked(NamedTuple):
    scene: Scene
    #: What was drawn, such as `fog:137+pitch:-0.4`. It is empty for a frame that stays clean.
    name: str


def _usual_spelling(text: str) -> str:
    return "+".join(link.lower() if link.lower() in SETS else attack_name(link) for link in links_of(text))


@dataclass(frozen=True, eq=False)
class RandomAttacks:
    """Attacks a training frame afresh at every call. It can be pickled, and needs no extra."""

    names: tuple[str, ...]
    #: For each name, each link of its chain, and each member of that link's set.
    draws: tuple[tuple[tuple[Draw, ...], ...], ...]
    clean_share: float
    #: A scene without points, which says what bare arrays cannot: the sensor's place and intensity range.
    sensor: Scene
    #: On the members of sets that cannot apply to this data, and on the sizes that `like:` has read.
    notes: tuple[str, ...]
    #: The other datasets that were read.
    inputs: tuple[Path, ...]

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        attacks: Iterable[str],
        *,
        clean_share: float = CLEAN_SHARE,
        classes: Iterable[str] | None = None,
        style: ScalingStyle = "grounded",
        seed: int = 0,
    ) -> Self:
        """From a training set's labels and its first scan.

        Args:
            attacks: Names as in an audit, such as "fog:100", "sensor" or "weather+pitch:1".
            clean_share: The share of frames that get none of them.
            classes: Those that size attacks scale. By default, the ones that the benchmark scores.
        """
        texts = as_list(attacks)
        if not (names := tuple(dict.fromkeys(map(_usual_spelling, texts)))):
            raise InputError("name at least one attack, such as fog:100")
        if not 0 <= clean_share < 1:
            raise InputError(f"the clean share must be at least 0 and below 1, not {clean_share}")
        labels = training_labels(dataset)
        rules = Rules(labels.classes(classes, dataset.usual_classes), scaling=style, seed=seed)
        scenes = (scene for scene in map(dataset.scene, dataset.frame_ids) if len(scene.points))
        if (scene := next(scenes, None)) is None:
            raise InputError(f"every scan of {dataset.root} is empty")
        notes: list[str] = []
        draws = tuple(
            tuple(draws_for(link, scene, labels.objects, rules, notes) for link in links_of(name))
            for name in names
        )
        every = (draw for chain in draws for members in chain for draw in members)
        likes = like_links(draw.attack for draw in every if isinstance(draw, SizesAsChosen))
        notes += [note for like in likes for note in like.notes(rules.classes)]
        sensor = replace(scene, points=scene.points[:0].copy(), sweeps=None, source_rows=None, dont_care=())
        return cls(
            names, draws, clean_share, sensor, tuple(dict.fromkeys(notes)), tuple(like.root for like in likes)
        )

    def apply(
        self, scene: Scene, rng: np.random.Generator, *, placed: bool = True, spare: bool = True
    ) -> Attacked:
        """Attack a scene that is still in the sensor's frame.

        Args:
            placed: Whether objects may have been pasted or scaled, and so lie off the sensor's beams.
            spare: An object that would lose every point keeps them, so that no label stands on nothing.
                Without this, the caller must drop such labels.
        """
        if rng.random() < self.clean_share:
            return Attacked(scene, "")
        names = []
        for members in self.draws[rng.integers(len(self.draws))]:
            draw = members[rng.integers(len(members))]
            try:
                name, perturbation = draw(scene, rng, placed)
                traced = replace(scene, source_rows=None)
                attacked = perturb(traced, perturbation, int(rng.integers(2**63)), name).scene
            except InputError:
                if not isinstance(draw, ConditionUpTo):
                    raise
                # It applied to the first scan. One odd scan must not end a long run, at every resumption.
                warnings.warn(
                    f"{draw.worst.name} cannot apply to some frames, which go without it", stacklevel=1
                )
                continue
            attacked = sparing_objects(scene, attacked) if spare else attacked
            rows = attacked.source_rows
            scene = replace(
                attacked, source_rows=scene.source_rows if rows is None else scene.stored_rows(rows)
            )
            names.append(name)
        return Attacked(scene, "+".join(names))

    def __call__(
        self,
        points: ArrayLike,
        boxes: ArrayLike,
        names: ArrayLike,
        rng: np.random.Generator | None = None,
        *,
        bottom_centred: bool = False,
        fields: Sequence[str] = XYZI,
    ) -> tuple[Floats, Array]:
        """New points and boxes from a trainer's own arrays, as with `Scar`. The number of points may change.

        Args:
            fields: The names of the leading columns of `points`. Further columns pass through.
        """

        def attack(cloud: Floats, objects: Objects, rng: np.random.Generator) -> Scene:
            named = (*fields, *map(str, range(cloud.shape[1])))[: cloud.shape[1]]
            return self.apply(replace(self.sensor, points=cloud, objects=objects, fields=named), rng).scene

        return transformed_arrays(attack, points, boxes, names, rng, bottom_centred)
