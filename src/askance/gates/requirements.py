"""A bound on one figure of an audit's rows, written as `[MODEL/][CLASS/]ATTACK KEY<=NUMBER` or `>=`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from askance.errors import InputError
from askance.gates.verdict import MIN_SAMPLES, Reasons
from askance.metrics.intervals import Interval

# An attack may hold a path, but only after its colon, so a slash before any colon ends the prefix.
_SUBJECT = r"(?:([^/:]+)/)?(.+)"
_BOUND = r"(.+?)\s+(\w+)\s*(<=|>=)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)%?"
_NUMBERS = (int, float, int | None, float | None, Interval, Interval | None)


def figures_of(row: type[BaseModel]) -> list[str]:
    """The keys of a kind of row that a requirement can bound: its numbers and their intervals."""
    return [name for name, field in row.model_fields.items() if field.annotation in _NUMBERS]


class Samples(NamedTuple):
    """How many observations a figure rests on, their plural noun, and how many a gate needs."""

    number: int
    noun: str
    least: int = MIN_SAMPLES

    @property
    def enough(self) -> bool:
        return self.number >= self.least


class Measurement(NamedTuple):
    """The figure that a requirement bounds, in one row."""

    #: The row, as messages name it.
    row: str
    value: float | Interval | None
    samples: Samples
    interval: Interval | None = None

    @classmethod
    def of(cls, name: str, row: BaseModel, key: str, samples: Samples) -> "Measurement":
        return cls(name, getattr(row, key), samples, getattr(row, f"{key}_ci", None))


def split_subject(text: str) -> tuple[str | None, str]:
    """The prefix, if any, and the attack in `[PREFIX/]ATTACK`."""
    if not (match := re.fullmatch(_SUBJECT, text.strip())):
        raise InputError(f"{text!r} names no attack")
    return match[1], match[2]


@dataclass(frozen=True)
class Requirement:
    attack: str
    #: A figure, or its interval (`_ci`), all of which must then keep the bound.
    key: str
    at_least: bool
    bound: float
    #: Narrows the rows of the attack to one class or, in a camera audit, to one monitor.
    prefix: str | None = None
    model: str | None = None

    @classmethod
    def parse(cls, text: str, keys: Collection[str], models: Collection[str] = ()) -> "Requirement":
        """`keys` are the figures that this kind of audit has, and `models` the names of those audited."""
        if not (match := re.fullmatch(_BOUND, text.strip())):
            raise InputError(
                f"{text!r} is no requirement. Write '[MODEL/][CLASS/]ATTACK KEY<=NUMBER' or '>=' in quotes, "
                "as in 'blind:0.2 asr<=30'"
            )
        subject, key, comparison, bound = match.groups()
        if key not in keys:
            figures = ", ".join(name for name in keys if not name.endswith("_ci"))
            raise InputError(f"{text!r}: a row has no figure {key!r}; it has {figures}")
        # A model's name may hold colons and slashes of its own.
        model = max((name for name in models if subject.startswith(f"{name}/")), key=len, default=None)
        prefix, attack = split_subject(subject.removeprefix(f"{model}/") if model else subject)
        if split_subject(attack)[0]:
            raise InputError(f"{text!r} must begin with one of the audit's models: {', '.join(models)}")
        return cls(attack, key, comparison == ">=", float(bound), prefix, model)

    @property
    def figure(self) -> str:
        return self.key.removesuffix("_ci")

    @property
    def _subject(self) -> str:
        return "/".join(filter(None, (self.model, self.prefix, self.attack)))

    @property
    def text(self) -> str:
        """As `--require` takes it."""
        return f"{self._subject} {self.key}{'>=' if self.at_least else '<='}{self.bound:.15g}"

    def __str__(self) -> str:
        return f"{self._subject}: {self.key} is at {'least' if self.at_least else 'most'} {self.bound:.15g}"

    def check(self, measurements: Sequence[Measurement]) -> Reasons:
        """A failure for each row that breaks the bound, or that cannot show that it keeps it."""
        if not measurements:
            raise InputError(f"the audit has no row for the gate '{self}'")
        if failures := [f"{each.row}: {reason}" for each in measurements if (reason := self._failure(each))]:
            return Reasons(failures)
        nearest = min(measurements, key=lambda each: abs(self._value(each) - self.bound))
        note = f"{nearest.row}: {self.key} is {self._shown(self._value(nearest))}"
        if nearest.interval:
            note += f" (95% interval {' to '.join(map(self._shown, nearest.interval))})"
        return Reasons(notes=[note])

    def _value(self, measured: Measurement) -> float:
        """The figure, or the end of an interval that must keep the bound."""
        assert measured.value is not None
        return measured.value[not self.at_least] if isinstance(measured.value, tuple) else measured.value

    def _shown(self, value: float) -> str:
        # One decimal could read as "50.0 is under 50", and would hide a small figure.
        if 0 < abs(value) < 1 and self._holds(float(f"{value:.3g}")) == self._holds(value):
            return f"{value:.3g}"
        return f"{value:.1f}" if self._holds(round(value, 1)) == self._holds(value) else f"{value:g}"

    def _failure(self, measured: Measurement) -> str | None:
        if measured.value is not None and not self._holds(value := self._value(measured)):
            return f"{self.key} {self._shown(value)} is {'under' if self.at_least else 'over'} {self.bound:g}"
        if not (samples := measured.samples).enough:
            return (
                f"too few {samples.noun} to judge {self.key} "
                f"({samples.number}, and a gate needs {samples.least}); "
                "add frames, or leave this row out of the gate"
            )
        return f"{self.key} could not be measured" if measured.value is None else None

    def _holds(self, value: float) -> bool:
        return value >= self.bound if self.at_least else value <= self.bound
