"""A bound on one figure of an audit's rows, written as `[CLASS/]ATTACK KEY<=NUMBER` or `>=`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from askance.errors import InputError
from askance.gates.verdict import MIN_SAMPLES

# An attack may hold a path, but only after its colon, so a slash before any colon ends the prefix.
_SUBJECT = r"(?:([^/:]+)/)?(.+)"
_BOUND = r"(.+?)\s+(\w+)\s*(<=|>=)\s*([-+]?(?:\d+\.?\d*|\.\d+))%?"


class Measurement(NamedTuple):
    """The figure that a requirement bounds, in one row."""

    #: The row, as messages name it.
    row: str
    value: float | None
    #: How many observations the figure rests on, and their plural noun.
    samples: int
    sample_noun: str


def split_subject(text: str) -> tuple[str | None, str]:
    """The prefix, if any, and the attack in `[PREFIX/]ATTACK`."""
    if not (match := re.fullmatch(_SUBJECT, text.strip())):
        raise InputError(f"{text!r} names no attack")
    return match[1], match[2]


@dataclass(frozen=True)
class Requirement:
    attack: str
    key: str
    at_least: bool
    bound: float
    #: Narrows the rows of the attack to one class or, in a camera audit, to one monitor.
    prefix: str | None = None

    @classmethod
    def parse(cls, text: str, keys: Collection[str]) -> "Requirement":
        """`keys` are the figures that this kind of audit has."""
        if not (match := re.fullmatch(_BOUND, text.strip())):
            raise InputError(
                f"{text!r} is no requirement. Write '[CLASS/]ATTACK KEY<=NUMBER' or '>=' in quotes, "
                "as in 'blind:0.2 asr<=30'"
            )
        subject, key, comparison, bound = match.groups()
        if key not in keys:
            raise InputError(f"{text!r}: a row has no figure {key!r}; it has {', '.join(keys)}")
        prefix, attack = split_subject(subject)
        return cls(attack, key, comparison == ">=", float(bound), prefix)

    def __str__(self) -> str:
        subject = f"{self.prefix}/{self.attack}" if self.prefix else self.attack
        return f"{subject}: {self.key} is at {'least' if self.at_least else 'most'} {self.bound:g}"

    def failures(self, measurements: Sequence[Measurement]) -> list[str]:
        """One sentence for each row that breaks the bound, or that cannot show that it keeps it."""
        if not measurements:
            raise InputError(f"the audit has no row for the gate '{self}'")
        return [
            f"{measured.row}: {reason}" for measured in measurements if (reason := self._failure(measured))
        ]

    def _failure(self, measured: Measurement) -> str | None:
        if measured.value is not None and not self._holds(measured.value):
            # One decimal could read as "50.0 is under 50".
            shown = (
                f"{measured.value:.1f}"
                if not self._holds(round(measured.value, 1))
                else f"{measured.value:g}"
            )
            return f"{self.key} {shown} is {'under' if self.at_least else 'over'} {self.bound:g}"
        if measured.samples < MIN_SAMPLES:
            return (
                f"too few {measured.sample_noun} to judge {self.key} "
                f"({measured.samples}, and a gate needs {MIN_SAMPLES}); "
                "add frames, or leave this row out of the gate"
            )
        return f"{self.key} could not be measured" if measured.value is None else None

    def _holds(self, value: float) -> bool:
        return value >= self.bound if self.at_least else value <= self.bound
