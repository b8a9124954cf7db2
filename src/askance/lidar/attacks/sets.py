"""The named sets of attacks, such as `weather`, and the names that they stand for."""

import itertools
from collections.abc import Iterable

from askance.errors import InputError
from askance.lidar.attacks.parsing import CLEAN, SETS, attack_name, default_attacks, links_of
from askance.lidar.datasets import Dataset
from askance.lidar.perturbations import CONDITIONS
from askance.lidar.scene import Scene


def first_scan(dataset: Dataset) -> Scene:
    """The first scene with points. It stands for the data when a set's members are chosen."""
    for scene in map(dataset.scene, dataset.frame_ids):
        if len(scene.points):
            return scene
    raise InputError(f"every scan of {dataset.root} is empty")


def _members(text: str, dataset: Dataset, protocol: str, notes: list[str]) -> list[str]:
    if (kinds := SETS.get(text.lower())) is None:
        return [text]
    names = default_attacks(protocol) if "sizes" in kinds else []
    scene = first_scan(dataset)
    for name, condition in CONDITIONS.items():
        if condition.kind in kinds:
            try:
                names += [f"{name}:{amount:g}" for amount in condition.amounts_for(scene)]
            except InputError as error:
                notes.append(f"{name} was not tested: {error}.")
    return names


def with_sets_expanded(
    texts: Iterable[str], dataset: Dataset, protocol: str = "default"
) -> tuple[list[str], list[str]]:
    """The name of each attack, once, and a note on each member of a set that cannot apply to `dataset`.

    A set may be a link of a chain, as in `weather+blind:0.1`.
    """
    names: list[str] = []
    notes: list[str] = []
    for text in [texts] if isinstance(texts, str) else texts:
        if text != CLEAN:
            choices = [_members(link, dataset, protocol, notes) for link in links_of(text)]
            if not all(choices):
                raise InputError(f"nothing in {text} applies to this data. {' '.join(notes)}")
            names += [attack_name("+".join(links)) for links in itertools.product(*choices)]
    return list(dict.fromkeys(names)), list(dict.fromkeys(notes))
