"""Attacks: a perturbation, or a search that chooses one. An attack never scores itself; the audit does."""

from askance.lidar.attacks.base import (
    Attack,
    ChainAttack,
    PerturbationAttack,
    Plan,
    Probe,
    QueryAttack,
    Rules,
    SizeAttack,
    links_in,
    searches,
)
from askance.lidar.attacks.parsing import (
    ATTACKS,
    attack_name,
    condition_of,
    default_attacks,
    parse_attack,
    parse_attacks,
)

__all__ = [
    "ATTACKS",
    "Attack",
    "ChainAttack",
    "PerturbationAttack",
    "Plan",
    "Probe",
    "QueryAttack",
    "Rules",
    "SizeAttack",
    "attack_name",
    "condition_of",
    "default_attacks",
    "links_in",
    "parse_attack",
    "parse_attacks",
    "searches",
]
