"""The detector contract of both sensors: what a user's detector states about itself, and what it answers."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any, Literal, Protocol

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, Field, FiniteFloat

from askance.arrays import Array
from askance.errors import InputError
from askance.io.documents import validated
from askance.models.worker import Answer, owner_of, read_attributes

Sensor = Literal["lidar", "camera"]

# A wrong value under one of these names is an error. Under any other it is ignored, because models use
# such names for their own ends: YOLOv5's `classes` is a filter, and `batch_size` may be "auto".
_CHECKED = {
    "lidar": {"name", "classes", "weights_sha256", "batch_size", "on_gpu"}
    | {"fields", "intensity_max", "intensity_open_ended", "crops_to_view", "drops_no_label_zones"}
    | {"bounds_m", "sweeps"},
    "camera": {"class_names", "sha256", "channel_order"},
}


def _names_in_order(names: Any) -> Any:
    """Class names in the order of their numbers. A gap in a mapping is named by its number."""
    if isinstance(names, Mapping):
        if not all(str(number).isdecimal() for number in names):
            return list(names.values())
        by_number = {int(number): name for number, name in names.items()}
        return [by_number.get(number, str(number)) for number in range(max(by_number, default=-1) + 1)]
    return names.tolist() if hasattr(names, "tolist") else names


def _checked_bounds(bounds: tuple[float, ...]) -> tuple[float, ...]:
    if len(bounds) != 6 or any(low >= high for low, high in zip(bounds[:3], bounds[3:], strict=True)):
        raise ValueError("give x0, y0, z0, x1, y1, z1, each lower bound below its upper bound")
    return bounds


class Metadata(BaseModel, frozen=True, coerce_numbers_to_str=True):
    """All of it is optional. `docs/bring-your-own-detector.md` describes each field."""

    name: str | None = None
    classes: Annotated[tuple[str, ...] | None, BeforeValidator(_names_in_order)] = Field(
        default=None, validation_alias=AliasChoices("classes", "class_names")
    )
    weights_sha256: Annotated[str | None, BeforeValidator(str)] = Field(
        default=None, validation_alias=AliasChoices("weights_sha256", "sha256")
    )
    fingerprint: str | None = None
    runtime: str | None = None
    on_gpu: bool = False
    batch_size: Annotated[int, Field(ge=1, le=1024)] | None = None
    #: LiDAR only.
    fields: Annotated[tuple[str, ...], Field(min_length=3)] | None = None
    intensity_max: Annotated[FiniteFloat, Field(gt=0)] | None = None
    intensity_open_ended: bool = False
    crops_to_view: bool = False
    drops_no_label_zones: bool = False
    bounds_m: Annotated[tuple[FiniteFloat, ...], AfterValidator(_checked_bounds)] | None = None
    sweeps: Annotated[int, Field(ge=1)] | None = None
    #: Camera only.
    channel_order: Literal["rgb", "bgr"] = "rgb"

    @property
    def version(self) -> str | None:
        """The stated value that changes when the detector does."""
        return self.fingerprint or self.weights_sha256

    @classmethod
    def of(cls, stated: Mapping[str, Any], sensor: Sensor, source: str) -> "Metadata":
        """From a detector's attributes, or from the first message of its worker."""
        kept = {key: value for key, value in stated.items() if key in _CHECKED[sensor] and value is not None}
        checked = validated(cls, kept, f"the attributes of {source}")
        others: dict[str, Any] = {}
        for key in stated.keys() - _CHECKED[sensor]:
            with suppress(InputError):
                one = validated(cls, {key: stated[key]}, source)
                is_filter = bool(one.classes) and all(map(str.isdecimal, one.classes or ()))
                if stated[key] is not None and not is_filter:
                    others |= one.model_dump(exclude_unset=True)
        return cls.model_construct(**others | checked.model_dump(exclude_unset=True))


class UserModel(Protocol):
    """A user's detector behind the `python:` or the `cmd:` adapter."""

    #: What messages call it.
    name: str
    metadata: Metadata
    #: Where its code is. A stated fingerprint such as "v1" need not be unique among a user's detectors.
    origin: object

    def __call__(self, inputs: Sequence[Array], /) -> list[Answer]:
        """One answer for each cloud or image. Each sensor then checks the boxes."""


@contextmanager
def naming_frames(frames: Iterable[object]) -> Iterator[None]:
    """Wrap a detector's call on a batch, so that an error says which frames were in it."""
    try:
        yield
    except InputError as error:
        names = list(dict.fromkeys(map(str, frames)))
        raise InputError(
            f"{'frame' if len(names) == 1 else 'one of frames'} {', '.join(names)}: {error}"
        ) from error


def is_user_code(code: object) -> bool:
    """Whether a function, class or object was defined outside Askance, as a user's subclass is."""
    owner = owner_of(code)
    defined = owner if inspect.isroutine(owner) or inspect.isclass(owner) else type(owner)
    # functools.wraps copies `__module__` to a wrapper, but not the wrapper's globals.
    module = getattr(defined, "__globals__", {}).get("__name__", defined.__module__)
    return not str(module).startswith("askance.")


def stated_fingerprint(code: object) -> str | None:
    """The `fingerprint` that user code states. One inherited from a built-in detector does not count."""
    return read_attributes(code, ["fingerprint"]).get("fingerprint")
