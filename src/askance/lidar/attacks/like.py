"""Gives objects the lengths, widths and heights that their class has in another dataset."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.execution.hashing import fingerprint
from askance.lidar.attacks.base import Attack, Rules, SizeAttack, links_in
from askance.lidar.boxes import Objects
from askance.lidar.datasets import open_dataset
from askance.lidar.datasets.label_check import label_fault
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.size_analysis import ONLY_PART, counterparts

# Workers get a copy of the attack, so a large dataset is kept as this many steps of rank.
_MOST_STEPS = 2000


@dataclass(frozen=True, eq=False)
class _Sides:
    """The distribution of each side of one class's boxes."""

    count: int
    #: (steps + 1, 3): the integral of the quantile function, at even steps of rank from 0 to 1.
    integrals_m: Floats

    @classmethod
    def of(cls, sides_m: Floats) -> "_Sides":
        count = len(sides_m)
        totals = np.vstack([np.zeros(3), np.sort(sides_m, axis=0).cumsum(axis=0)]) / count
        rows = np.linspace(0, count, min(count, _MOST_STEPS) + 1)
        return cls(count, np.column_stack([np.interp(rows, np.arange(count + 1), each) for each in totals.T]))

    def at_ranks_of(self, sides_m: Floats, axis: int) -> Floats:
        """For each side, the mean of these over the ranks that it shares with its equals.

        So equal sides stay equal, and even a single object comes out with the right mean.
        """
        _, members, counts = np.unique(sides_m, return_inverse=True, return_counts=True)
        ranks, integrals = np.r_[0, counts.cumsum()] / len(sides_m), self.integrals_m[:, axis]
        means = np.diff(np.interp(ranks, np.linspace(0, 1, len(integrals)), integrals)) / np.diff(ranks)
        return np.asarray(means[members])


@dataclass(frozen=True, eq=False)
class LikeAttack(SizeAttack):
    name: str
    root: Path
    split: str | None
    sides: dict[str, _Sides]

    def scales(self, objects: Objects, rules: Rules) -> Floats:
        scales = np.ones((len(objects), 3))
        for name, theirs in counterparts(rules.classes, self.sides, self.name).items():
            rows = objects.labels == name
            for axis, sides_m in enumerate(objects.boxes[rows, 3:6].T):
                scales[rows, axis] = self.sides[theirs].at_ranks_of(sides_m, axis) / sides_m
        # A side that has its size already must get exactly 1, or its object would count as attacked.
        return scales.round(9)

    def notes(self, classes: Iterable[str]) -> list[str]:
        """What was read, so that a later run can be seen to have used the same sizes."""
        pairs, taken = counterparts(classes, self.sides, self.name), []
        for name, theirs in pairs.items():
            sides = self.sides[theirs]
            means = " × ".join(f"{mean:.2f}" for mean in sides.integrals_m[-1])
            taken.append(f"{name} from {sides.count:,} of {theirs} (mean {means} m)")
        digest = fingerprint(*(self.sides[theirs].integrals_m.round(6) for theirs in pairs.values()))
        notes = [
            f"{self.name} takes its sizes from {self.root}, split {self.split or 'all'}, checksum "
            f"{digest[:12]}: {', '.join(taken)}. {ONLY_PART}"
        ]
        if unmatched := [name for name in classes if name not in pairs]:
            notes.append(f"{self.name} leaves {', '.join(unmatched)} unchanged: that data has no such class.")
        return notes


def like(name: str, values: tuple[str], protocol: str) -> LikeAttack:
    """Read the labels that `like:DATA` or `like:DATA@SPLIT` names."""
    [text] = values
    if not text:
        raise InputError("like needs another dataset's root, as in like:data/nuscenes")
    path, at, split = text.rpartition("@")
    if not at or Path(text).expanduser().exists():
        path, split = text, ""
    try:
        dataset = open_dataset(path, split or None, labels_only=True)
        objects = LabelTable.of_labels(dataset).objects
        if fault := label_fault(dataset):
            raise InputError(fault)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    sides = {
        label: _Sides.of(objects.boxes[objects.labels == label, 3:6])
        for label in np.unique(objects.labels).tolist()
    }
    return LikeAttack(name, dataset.root, dataset.split, sides)


like.takes_text = True  # type: ignore[attr-defined]


def like_links(attacks: Iterable[Attack]) -> list[LikeAttack]:
    """Each `like` among `attacks` and their chains, once."""
    links = (link for attack in attacks for link in links_in(attack))
    return list({link.name: link for link in links if isinstance(link, LikeAttack)}.values())
