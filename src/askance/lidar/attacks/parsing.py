"""Attacks by name: `blind:-0.2`, `distribution:0.4`, `model:0.2`, and `blind:0.2,0,0` for single axes."""

from collections.abc import Callable, Iterable

from askance.errors import InputError
from askance.lidar.attacks.base import Attack
from askance.lidar.attacks.blind import BlindAttack
from askance.lidar.attacks.distribution import DistributionAttack
from askance.lidar.attacks.model_aware import ModelAwareAttack, WholeSceneAttack
from askance.lidar.size_analysis import MAX_DISTANCE

_MOST_SIGMA = 0.9
_MOST_GROWTH = 4.0


def default_attacks(protocol: str) -> list[str]:
    if protocol == "paper":
        table_ii = {
            "model": (0.1, 0.2, 0.4),
            "distribution": (0.2, 0.4, 0.6),
            "blind": (-0.4, -0.2, -0.1, 0.1, 0.2, 0.4),
        }
        return [f"{kind}:{value}" for kind, values in table_ii.items() for value in values]
    sweep = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4)
    return [
        "model:0.2",
        "distribution:0.4",
        *(f"blind:{sigma}" for sigma in sorted([*sweep, *(-s for s in sweep)])),
    ]


def _per_axis(values: tuple[float, ...]) -> tuple[float, ...]:
    return values * 3 if len(values) == 1 else values


def _blind(name: str, values: tuple[float, ...], protocol: str) -> Attack:
    if not all(-_MOST_SIGMA <= value <= _MOST_GROWTH for value in values):
        raise InputError(
            f"{name}: σ must be from {-_MOST_SIGMA} to {_MOST_GROWTH:g}; 0.2 makes objects 20% larger"
        )
    return BlindAttack(name, _per_axis(values))


def _distribution(name: str, values: tuple[float, ...], protocol: str) -> Attack:
    if len(values) != 1 or not 0 < values[0] <= MAX_DISTANCE:
        raise InputError(f"{name} is out of reach: φ is one number above 0 and at most {MAX_DISTANCE:.4f}")
    return DistributionAttack(name, values[0])


def _model_aware(name: str, values: tuple[float, ...], protocol: str) -> Attack:
    if not (all(0 <= value <= _MOST_SIGMA for value in values) and any(values)):
        raise InputError(f"{name}: the limit on |σ| must be above 0 and at most {_MOST_SIGMA}")
    if protocol != "paper":
        return ModelAwareAttack(name, _per_axis(values))
    if len(values) != 1:
        raise InputError(f"{name}: the paper's search scales all axes alike; use the default protocol")
    return WholeSceneAttack(name, values[0])


KINDS: dict[str, Callable[[str, tuple[float, ...], str], Attack]] = {
    "blind": _blind,
    "distribution": _distribution,
    "model": _model_aware,
}


def parse_attack(text: str, protocol: str = "default") -> Attack:
    """The attack that `text` names. Its `name` is the same for all spellings, such as `blind:+0.20`."""
    kind, _, numbers = text.strip().lower().partition(":")
    try:
        values = tuple(float(number) + 0.0 for number in numbers.split(","))
    except ValueError:
        values = ()
    if kind not in KINDS or len(values) not in (1, 3):
        raise InputError(
            f"{text!r} is no attack. Attacks are blind:SIGMA, distribution:PHI and model:SIGMA, as in "
            "blind:-0.2; three sigmas, as in blind:0.2,0,0, scale length, width and height apart"
        )
    values = values[:1] if len(set(values)) == 1 else values
    return KINDS[kind](f"{kind}:{','.join(f'{value:g}' for value in values)}", values, protocol)


def parse_attacks(texts: Iterable[str], protocol: str) -> list[Attack]:
    """Each attack once, in the order given."""
    attacks = (parse_attack(text, protocol) for text in ([texts] if isinstance(texts, str) else texts))
    return list({attack.name: attack for attack in attacks}.values())
