"""Translates between the data's class names, the model's, and those of the format's benchmark."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from askance.arrays import Names
from askance.lidar.classes import find_class


def each_renamed(names: Names, rename: Callable[[str], str]) -> Names:
    listed = names.tolist()
    new = {name: rename(name) for name in set(listed)}
    return np.array([new[name] for name in listed], str)


@dataclass(frozen=True)
class ClassMapping:
    #: From the data's names, in upper or lower case, to the model's. Several may become one.
    pairs: Mapping[str, str]
    #: The classes that the format's benchmark scores.
    benchmark: tuple[str, ...]

    @cached_property
    def _by_lower_case(self) -> dict[str, str]:
        return {old.lower(): new for old, new in self.pairs.items()}

    def for_model(self, name: str) -> str:
        return self._by_lower_case.get(name.lower(), name)

    def _becoming(self, name: str, among: Iterable[str]) -> list[str]:
        """Those `among` that become the model's class `name`. One that needs no renaming comes first."""
        if (target := find_class(name, set(self.pairs.values()))) is None:
            return []
        order = {old: place for place, old in enumerate(self._by_lower_case)}
        found = (other for other in among if find_class(self.for_model(other), [target]))
        return sorted(found, key=lambda other: (order.get(other.lower(), -1), other))

    def for_data(self, name: str, stored: Collection[str]) -> str:
        """A model's class under its name in data whose labels have the `stored` names."""
        return (self._becoming(name, stored) or self._becoming(name, self.pairs) or [name])[0]

    def for_benchmark(self, name: str) -> str:
        """The benchmark's class that stands for a model's class, or else the model's name."""
        return (self._becoming(name, self.benchmark) or [name])[0]

    def as_scored(self, name: str) -> str:
        """The name under which a class of the data is scored."""
        return self.for_benchmark(self.for_model(name))
