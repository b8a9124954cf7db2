"""ScAR's three black-box attacks. Each only chooses a scale for every object; the audit judges it."""

from askance.lidar.attacks.base import Attack, Plan, Probe, QueryAttack, Rules, SizeAttack
from askance.lidar.attacks.parsing import default_attacks, parse_attack, parse_attacks

__all__ = [
    "Attack",
    "Plan",
    "Probe",
    "QueryAttack",
    "Rules",
    "SizeAttack",
    "default_attacks",
    "parse_attack",
    "parse_attacks",
]
