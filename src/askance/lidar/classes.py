"""Chooses the classes to work on, and the IoU at which each counts as found."""

from collections.abc import Collection, Iterable, Sequence

from askance.errors import InputError
from askance.models.class_names import canonical_class

_VEHICLES = {"car", "van", "truck", "bus", "tram", "trailer", "construction vehicle"}


def find_class(name: str, known: Collection[str]) -> str | None:
    """The member of `known` that `name` means. The closest spelling wins."""
    for spelling in (str, str.lower, canonical_class):
        for candidate in sorted(known):
            if spelling(candidate) == spelling(name):
                return candidate
    return None


def chosen_classes(
    asked: Iterable[str] | None, present: Collection[str], usual: Iterable[str]
) -> tuple[str, ...]:
    """The classes to work on, in the data's spelling: those `asked` for, else its `usual` ones, else all."""
    if not present:
        raise InputError("these frames have no labelled objects")
    if asked is None:
        found = (find_class(name, present) for name in usual)
        return tuple(dict.fromkeys(filter(None, found))) or tuple(sorted(present))
    chosen = []
    for name in [asked] if isinstance(asked, str) else asked:
        if (match := find_class(name, present)) is None:
            raise InputError(
                f"no object of class {name!r} in these frames; they have {', '.join(sorted(present))}"
            )
        chosen.append(match)
    if not chosen:
        raise InputError(f"no class was named; these frames have {', '.join(sorted(present))}")
    return tuple(dict.fromkeys(chosen))


def iou_threshold(name: str) -> float:
    """The 3D IoU at which an object counts as found: 0.7 for vehicles and 0.5 for the rest, as in KITTI."""
    return 0.7 if canonical_class(name) in _VEHICLES else 0.5


def detectable_classes(
    wanted: Sequence[str], known: Sequence[str] | None, detector: str, *, insist: bool
) -> tuple[str, ...]:
    """The `wanted` classes that a detector knows. It must know one or, with `insist`, all of them."""
    if known is None:
        return tuple(wanted)
    shared = tuple(name for name in wanted if find_class(name, known))
    if not shared or (insist and len(shared) < len(wanted)):
        missing = ", ".join(name for name in wanted if name not in shared)
        raise InputError(
            f"{detector} has the classes {', '.join(known)}, none of which plainly means the dataset's "
            f"{missing}. Choose others with --classes, or rename the detector's classes"
        )
    return shared
