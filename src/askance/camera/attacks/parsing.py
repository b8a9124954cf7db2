"""The registry of attacks, and the text that names one: `cw`, `pgd:8`, `noise:least`, `python:my.py:Blur`."""

import copy
from collections.abc import Callable
from functools import partial

from askance.camera.attacks.base import Attack
from askance.camera.attacks.corruptions import Brightness, Noise
from askance.camera.attacks.goals import Goal
from askance.camera.attacks.white_box import PGD, Adaptive, CarliniWagner, Hijack, Patch
from askance.errors import InputError
from askance.models.contract import is_user_code
from askance.registry import PYTHON_PREFIX, Registry, from_python

ATTACKS: Registry[Callable[[], Attack]] = Registry(
    "camera attack",
    {
        "cw": CarliniWagner,
        "pgd": PGD,
        "patch": Patch,
        "adaptive": Adaptive,
        "hijack": Hijack,
        "noise": Noise,
        "brightness": Brightness,
    },
)


def register(name: str, attack: Callable[[], Attack]) -> None:
    """Make `attack` available as `name`. It is a subclass of `Attack`, or a function that returns one."""
    if not callable(attack):
        raise InputError(f"register the attack's class, {type(attack).__name__}, and not an instance of it")
    ATTACKS.register(name, attack)


def parse_attack(
    text: str, goal: str | None = None, protocol: str = "default", steps: int | None = None
) -> Attack:
    """The attack that `text` names. `goal` and `steps` replace the attack's own defaults."""
    if steps is not None and steps < 1:
        raise InputError("an attack needs at least one step")
    if text.startswith(PYTHON_PREFIX):
        made = from_python(text, Attack, "an askance.camera.attacks.Attack")
        # The name seeds the attack, so it must not depend on where the file lies.
        name, options = type(made).__name__, ""
        built_in, reload = False, partial(parse_attack, text, goal, protocol, steps)
    else:
        name, _, options = text.partition(":")
        factory = ATTACKS.find(name)
        made, built_in, reload = factory(), not is_user_code(factory), None
        if not isinstance(made, Attack):
            raise InputError(f"the attack {name} is a {type(made).__name__}, and must subclass Attack")
    # A copy, since a factory may return the same object each time.
    attack: Attack = copy.copy(made)
    # Plain assignment would fail on a subclass that is a frozen dataclass.
    vars(attack).update(text=text, name=name, built_in=built_in, _reload=reload)
    vars(attack).update(goal=Goal.parse(goal or attack.default_goal))
    if steps and attack.steps:
        vars(attack).update(steps=steps)
    attack.set_options(options, protocol)
    if attack.goal.kind not in attack.criterion.goals:
        raise InputError(
            f"{name} cannot have the goal {attack.goal}; it can {' or '.join(attack.criterion.goals)} objects"
        )
    return attack
