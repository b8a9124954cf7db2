"""Attacks: a perturbation, or a search that chooses one. An attack never scores itself; the audit does."""

from askance.lidar.attacks.base import Attack, PerturbationAttack, Plan, Probe, QueryAttack, Rules, SizeAttack
from askance.lidar.attacks.parsing import ATTACKS, attack_name, default_attacks, parse_attack, parse_attacks

__all__ = [
    "ATTACKS",
    "Attack",
    "PerturbationAttack",
    "Plan",
    "Probe",
    "QueryAttack",
    "Rules",
    "SizeAttack",
    "attack_name",
    "default_attacks",
    "parse_attack",
    "parse_attacks",
]
