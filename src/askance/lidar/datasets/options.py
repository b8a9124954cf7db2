"""How a dataset is read: what the caller asks for, and what `askance.json` in its root states."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

from askance.errors import InputError
from askance.io.documents import read_json, validated
from askance.lidar.boxes import check_names
from askance.limits import MAX_CONFIG_BYTES

_SETTINGS_FILE = "askance.json"
# Editors change its case or add a suffix. Ignoring such a file would drop its transform without a word.
_MISNAMED = "[Aa][Ss][Kk]*"
TRANSFORM, ORIGIN = "X,Y,Z,ROLL,PITCH,YAW", "X,Y,Z"
# Points are float32, which resolves a millimetre up to about here.
_MAX_NUMBER = 10_000

Numbers = str | Sequence[float]
ClassMap = str | Sequence[str] | Mapping[str, str]


def parse_numbers(given: Numbers | None, form: str, name: str) -> tuple[float, ...] | None:
    """The numbers that `form` names, from a sequence or from text with commas."""
    if given is None:
        return None
    try:
        numbers = tuple(map(float, given.split(",") if isinstance(given, str) else given))
    except (TypeError, ValueError):
        numbers = (math.nan,)
    if len(numbers) != len(form.split(",")) or not all(abs(number) <= _MAX_NUMBER for number in numbers):
        units = "metres and degrees" if form == TRANSFORM else "metres"
        raise InputError(f"{name} takes {form}, in {units} up to {_MAX_NUMBER:,}, not {given!r}")
    return numbers


def parse_class_map(given: ClassMap | None) -> dict[str, str] | None:
    """From a mapping, or from texts such as `FROM=TO` and `A=X,B=Y`."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        pairs = [[str(old), str(new)] for old, new in given.items()]
    else:
        text = given if isinstance(given, str) else ",".join(given)
        pairs = [pair.split("=") for pair in text.split(",") if pair]
    mapped: dict[str, tuple[str, str]] = {}
    for pair in pairs:
        names = [name.strip() for name in pair]
        check_names(names, "--class-map")
        if len(names) != 2 or not all(names):
            raise InputError(
                f"--class-map takes FROM=TO, the data's class and the model's, not {'='.join(pair)!r}"
            )
        if (first := mapped.setdefault(names[0].lower(), (names[0], names[1])))[1] != names[1]:
            raise InputError(f"--class-map maps {names[0]} both to {first[1]} and to {names[1]}")
    return dict(mapped.values())


@dataclass(frozen=True)
class Settings:
    """What a user states about a dataset, in `askance.json`. An option of the same name replaces it."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    #: The columns of `.bin` and `.npy` clouds in the custom layout.
    fields: tuple[str, ...] | None = None
    intensity_max: float | None = None
    #: Numbers, or text with commas. `parse_numbers` checks them, since its message names their form.
    origin: Any = None
    transform: Any = None
    class_map: dict[str, str] | list[str] | str | None = None

    def __post_init__(self) -> None:
        if self.fields is not None and not 3 <= len(self.fields) == len(set(self.fields) - {""}):
            raise ValueError("'fields' must be three or more different names")
        if self.intensity_max is not None and self.intensity_max <= 0:
            raise ValueError("'intensity_max' must be above 0")
        parse_numbers(self.origin, ORIGIN, "'origin'")
        parse_numbers(self.transform, TRANSFORM, "'transform'")
        parse_class_map(self.class_map)

    @classmethod
    def read(cls, root: Path) -> "Settings":
        """From the root. A log's file, or a split's folder given as the root, has it beside it."""
        beside = root.is_file() or root.name in ("training", "validation", "testing")
        for path in (root / _SETTINGS_FILE, root.parent / _SETTINGS_FILE)[: 1 + beside]:
            if path.is_file():
                return validated(cls, read_json(path, MAX_CONFIG_BYTES), path)
            for other in path.parent.glob(_MISNAMED):
                if other.name.lower().removesuffix(".txt") in (_SETTINGS_FILE, f"{_SETTINGS_FILE}.json"):
                    raise InputError(f"{other} is read only as a file called {_SETTINGS_FILE}; rename it")
        return cls()

    def write(self, root: Path) -> None:
        if stated := {key: value for key, value in asdict(self).items() if value is not None}:
            (root / _SETTINGS_FILE).write_text(json.dumps(stated), "utf-8")


@dataclass(frozen=True)
class Adaptation:
    """What lies between the stored data and the scenes that a model is given. Results record it."""

    #: X, Y, Z, roll, pitch and yaw, including any part that came from a log's TF tree.
    transform: tuple[float, ...] | None = None
    class_map: dict[str, str] = field(default_factory=dict)
    #: The sensor's place in the data's frame, if the user stated it. It moves no point and no label.
    origin: tuple[float, ...] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class DatasetOptions:
    """How a dataset was opened. See `open_dataset`."""

    split: str | None = None
    usual_split: str = "val"
    limit: int | None = None
    every: int = 1
    intensity_max: float | None = None
    topic: str | None = None
    sweeps: int | None = None
    labels_only: bool = False
    sample: int | None = None
    transform: tuple[float, ...] | None = None
    class_map: dict[str, str] | None = None
    origin: tuple[float, ...] | None = None
    tf_frame: str | None = None
    labels: Path | None = None

    def __repr__(self) -> str:
        # An unfinished training run is recognised by this text, so options from `sample` on show only if set.
        shown = [item for place, item in enumerate(vars(self).items()) if place < 8 or item[1]]
        return f"DatasetOptions({', '.join(f'{name}={value!r}' for name, value in shown)})"

    def completed(self, settings: Settings) -> "DatasetOptions":
        """These options, with what `settings` state where they say nothing."""
        return replace(
            self,
            intensity_max=self.intensity_max or settings.intensity_max,
            origin=self.origin or parse_numbers(settings.origin, ORIGIN, "origin"),
            transform=self.transform or parse_numbers(settings.transform, TRANSFORM, "transform"),
            class_map=parse_class_map(settings.class_map) if self.class_map is None else self.class_map,
        )

    @property
    def flags(self) -> list[tuple[str, object]]:
        """The command line's options, with their values, that read a split in the same way."""
        return option_flags(self, skip=("split", "usual_split", "labels_only"))


def option_flags(settings: Any, skip: tuple[str, ...] = ()) -> list[tuple[str, object]]:
    """Each field of a dataclass that is not at its default, as an option: its name, less any unit."""
    flags: list[tuple[str, object]] = []
    for option in fields(settings):
        value = getattr(settings, option.name)
        if option.name in skip or value == option.default:
            continue
        if isinstance(value, Mapping):
            value = tuple(f"{key}={each}" for key, each in value.items())
        text = ",".join(map(str, value)) if isinstance(value, tuple) else value
        flags.append((f"--{option.name.removesuffix('_m').replace('_', '-')}", text))
    return flags
