"""The named sets of attacks, such as `weather`, and the names that they stand for."""

import itertools
import math
from collections.abc import Iterable, Sequence

from askance.errors import InputError
from askance.lidar.attacks.parsing import CLEAN, SETS, attack_name, default_attacks, links_of
from askance.lidar.datasets import Dataset
from askance.lidar.perturbations import CONDITIONS
from askance.lidar.scene import Scene
from askance.text import as_list

_SAMPLED_SCANS = 5


def _sampled_scans(dataset: Dataset) -> list[Scene]:
    """A few scans with points. A drive's first would not do: it often stands still, and shows its beams."""
    scenes = map(dataset.scene, dataset.frame_ids[:: math.ceil(len(dataset) / _SAMPLED_SCANS)])
    if not (scans := [scene for scene in scenes if len(scene.points)]):
        raise InputError(f"the scans of {dataset.root} are empty")
    return scans


def conditions_of(set_name: str, scans: Sequence[Scene], notes: list[str]) -> list[list[str]]:
    """For each condition of a set, its attacks' names, mildest first. One that cannot apply gets a note."""
    members = []
    for name, condition in CONDITIONS.items():
        if condition.kind in SETS[set_name]:
            try:
                # An open road shows fewer beams than a street, and the least count suits both.
                members.append([f"{name}:{amount:g}" for amount in min(map(condition.amounts_for, scans))])
            except InputError as error:
                notes.append(f"{name} is left out of {set_name}: {error}.")
    if not members and "sizes" not in SETS[set_name]:
        raise InputError(f"nothing in {set_name} applies to this data. {' '.join(notes)}")
    return members


def _members(text: str, dataset: Dataset, protocol: str, notes: list[str]) -> list[str]:
    if (kinds := SETS.get(text.lower())) is None:
        return [text]
    sizes = default_attacks(protocol) if "sizes" in kinds else []
    return [*sizes, *itertools.chain(*conditions_of(text.lower(), _sampled_scans(dataset), notes))]


def with_sets_expanded(
    texts: Iterable[str], dataset: Dataset, protocol: str = "default"
) -> tuple[list[str], list[str]]:
    """The name of each attack, once, and a note on each member of a set that cannot apply to `dataset`.

    A set may be a link of a chain, as in `weather+blind:0.1`.
    """
    names: list[str] = []
    notes: list[str] = []
    for text in as_list(texts):
        if text != CLEAN:
            choices = [_members(link, dataset, protocol, notes) for link in links_of(text)]
            names += [attack_name("+".join(links)) for links in itertools.product(*choices)]
    return list(dict.fromkeys(names)), list(dict.fromkeys(notes))
