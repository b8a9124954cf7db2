"""The registry of attacks, and the parsing of names such as `blind:-0.2` or `fog:100+blind:0.1`."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from askance.errors import InputError
from askance.lidar.attacks.base import Attack, ChainAttack, Link, PerturbationAttack
from askance.lidar.attacks.blind import BlindAttack
from askance.lidar.attacks.distribution import DistributionAttack
from askance.lidar.attacks.goals import Hazard
from askance.lidar.attacks.like import like
from askance.lidar.attacks.model_aware import ModelAwareAttack, WholeSceneAttack
from askance.lidar.attacks.python import load_python_attack
from askance.lidar.perturbations import CONDITIONS, PERTURBATIONS, Condition
from askance.lidar.size_analysis import MAX_DISTANCE
from askance.models.contract import is_user_code
from askance.registry import PYTHON_PREFIX, Registry
from askance.text import as_list

#: What results call the scenes that no attack has touched.
CLEAN = "clean"
#: The names that stand for several attacks, with the kinds of attack in each.
SETS = {
    "sizes": ("sizes",),
    "weather": ("weather",),
    "sensor": ("sensor", "mounting"),
    "lasers": ("lasers",),
    "all": ("sizes", "weather", "sensor", "mounting", "lasers"),
}
_MAX_SIGMA = 0.9
_MAX_GROWTH = 4.0


def default_attacks(protocol: str) -> list[str]:
    if protocol == "paper":
        # The paper's table II.
        limits, phis, sigmas = [0.1, 0.2, 0.4], [0.2, 0.4, 0.6], [0.1, 0.2, 0.4]
    else:
        limits, phis, sigmas = [0.2], [0.4], [0.05, 0.1, 0.15, 0.2, 0.3, 0.4]
    amounts = {"model": limits, "distribution": phis, "blind": sorted(sigmas + [-sigma for sigma in sigmas])}
    return [f"{kind}:{value}" for kind, values in amounts.items() for value in values]


def _per_axis(values: tuple[float, ...]) -> tuple[float, ...]:
    return values * 3 if len(values) == 1 else values


def _blind(name: str, values: tuple[float, ...], protocol: str) -> Link:
    if not all(-_MAX_SIGMA <= value <= _MAX_GROWTH for value in values):
        raise InputError(
            f"{name}: σ must be from {-_MAX_SIGMA} to {_MAX_GROWTH:g}; 0.2 makes objects 20% larger"
        )
    return BlindAttack(name, _per_axis(values))


def _distribution(name: str, values: tuple[float, ...], protocol: str) -> Link:
    if len(values) != 1 or not 0 < values[0] <= MAX_DISTANCE:
        raise InputError(f"{name} is out of reach: φ is one number above 0 and at most {MAX_DISTANCE:.4f}")
    return DistributionAttack(name, values[0])


def _limits(name: str, values: tuple[float, ...]) -> tuple[float, ...]:
    if not (all(0 <= value <= _MAX_SIGMA for value in values) and any(values)):
        raise InputError(f"{name}: the limit on |σ| must be above 0 and at most {_MAX_SIGMA}")
    return _per_axis(values)


def _hazard(name: str, values: tuple[float, ...], protocol: str) -> Link:
    return ModelAwareAttack(name, _limits(name, values), Hazard)


def _model_aware(name: str, values: tuple[float, ...], protocol: str) -> Link:
    limits = _limits(name, values)
    if protocol != "paper":
        return ModelAwareAttack(name, limits)
    if len(values) != 1:
        raise InputError(f"{name}: the paper's search scales all axes alike; use the default protocol")
    return WholeSceneAttack(name, values[0])


#: Each entry makes an attack from its full name, the one or three numbers after the colon, and the protocol.
#: An entry with the attribute `takes_text = True` gets a tuple of one string in place of the numbers.
ATTACKS: Registry[Callable[[str, Any, str], Link]] = Registry(
    "attack",
    {"blind": _blind, "distribution": _distribution, "model": _model_aware, "hazard": _hazard, "like": like},
)
#: The name under which the docs of earlier releases add attacks.
KINDS = ATTACKS


def _not_an_attack(text: str) -> InputError:
    others = "".join(f"{kind}, " for kind in [*ATTACKS, *PERTURBATIONS][4:])
    return InputError(
        f"{text!r} is no attack. Attacks are blind:SIGMA, distribution:PHI, model:SIGMA, hazard:SIGMA, "
        f"{others}and python:module:factory. For example, blind:-0.2 makes objects 20% smaller, and "
        f"blind:0.2,0,0 makes them 20% longer. Join attacks with +. An audit also takes {', '.join(SETS)}"
    )


def _bad_amount(text: str, kind: str) -> InputError:
    if (condition := CONDITIONS.get(kind)) is None or "+" in text:
        return _not_an_attack(text)
    example = condition(condition.severities[1])
    return InputError(
        f"{text!r} is no attack: {kind} takes one number, as in {kind}:{example.amount:g} for {example.words}"
    )


def _split(text: str) -> tuple[str, str, tuple[Any, ...]]:
    """The attack's name in its usual spelling, its kind as registered, and the values after the colon."""
    given, _, amount = text.strip().partition(":")
    registered = [*ATTACKS.items(), *PERTURBATIONS.items()]
    entries = [(kind, entry) for kind, entry in registered if kind.lower() == given.lower()]
    if text.strip().lower() in SETS:
        raise InputError(
            f"{text.strip()} is a set of attacks; name one of them here, such as blind:0.2 or fog:100"
        )
    if len(entries) > 1:
        raise InputError(f"two attacks or perturbations are registered as {given!r}; rename one")
    if not entries or given.lower() == CLEAN:
        raise _not_an_attack(text)
    [(kind, entry)] = entries
    if getattr(entry, "takes_text", False):
        return f"{kind}:{amount}", kind, (amount,)
    try:
        # Adding 0 turns -0 into 0.
        values = tuple(float(number) + 0.0 for number in amount.split(",")) if amount else ()
    except ValueError:
        raise _bad_amount(text, kind) from None
    counts = (1, 3) if kind in ATTACKS else (1,) if kind in CONDITIONS else (len(values),)
    if not all(map(math.isfinite, values)) or len(values) not in counts:
        raise _bad_amount(text, kind)
    if kind in ATTACKS and len(set(values)) == 1:
        values = values[:1]
    return f"{kind}:{','.join(f'{value:g}' for value in values)}".removesuffix(":"), kind, values


def links_of(text: str) -> list[str]:
    """Split a chain at each plus sign that an attack's name follows. The others are in a number or a path."""
    entries = {name.lower(): entry for name, entry in [*ATTACKS.items(), *PERTURBATIONS.items()]}
    first, *others = text.split("+")
    links = [first]
    for part in others:
        name, colon, _ = part.strip().lower().partition(":")
        # In like:sun+rain, "rain" ends a folder's name.
        in_path = not colon and getattr(
            entries.get(links[-1].split(":")[0].strip().lower()), "takes_text", False
        )
        if name in (*entries, *SETS, "python") and not in_path:
            links.append(part)
        else:
            links[-1] += f"+{part}"
    return [link.strip() for link in links]


def attack_name(text: str) -> str:
    """The one spelling that results use, such as `blind:0.2` for `Blind:+0.20`. No user's code is run."""
    return "+".join(link if link.startswith(PYTHON_PREFIX) else _split(link)[0] for link in links_of(text))


def condition_of(name: str) -> Condition | None:
    """The built-in condition of a row's attack, such as `fog:100`. None for any other, or a chain."""
    kind, _, amount = name.partition(":")
    try:
        return CONDITIONS[kind](float(amount))
    except (KeyError, ValueError, InputError):
        return None


def runs_python(name: str) -> bool:
    """Whether making the attack would import a module that its name gives."""
    return any(link.startswith(PYTHON_PREFIX) for link in links_of(name))


def registered_by_user(name: str) -> bool:
    """Whether an attack's name means something only in a process where a user's code has registered it."""
    kinds = [link.partition(":")[0] for link in links_of(name) if not link.startswith(PYTHON_PREFIX)]
    return any(is_user_code(ATTACKS.get(kind) or PERTURBATIONS.get(kind)) for kind in kinds)


def _parse_link(text: str, protocol: str) -> Link:
    if text.strip().startswith(PYTHON_PREFIX):
        return load_python_attack(text.strip())
    name, kind, values = _split(text)
    if kind in ATTACKS:
        return ATTACKS[kind](name, values, protocol)
    try:
        return PerturbationAttack(name, PERTURBATIONS[kind](*values))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: {error}") from error


def parse_attack(text: str, protocol: str = "default") -> Attack:
    """The attack that `text` names: a registered one, `python:module:factory`, or several joined by +."""
    links = tuple(_parse_link(link, protocol) for link in links_of(text))
    return links[0] if len(links) == 1 else ChainAttack("+".join(link.name for link in links), links)


def parse_attacks(texts: Iterable[str], protocol: str) -> list[Attack]:
    """Each attack once, in the order given."""
    attacks = (parse_attack(text, protocol) for text in as_list(texts))
    return list({attack.name: attack for attack in attacks}.values())
