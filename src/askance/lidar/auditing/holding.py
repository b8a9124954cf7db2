"""What it means that a detector holds under an attack, and up to which severity it does."""

import numpy as np

from askance.arrays import Array, Floats, Mask
from askance.lidar.auditing.results import Row

#: It holds while recall is at least this percentage of clean recall,
HOLDING_PERCENT = 90.0
#: hazards are at most this many points above the clean figure,
HOLDING_POINTS = 5.0
#: and a frame has at most this many phantoms more than a clean one.
HOLDING_PHANTOMS = 0.1
#: No limit is reported unless this many objects are found when clean, since one loss would exceed 10%.
ENOUGH_FOUND = 10
# A figure that is exactly at its bound holds, however the division rounds.
_AT_THE_BOUND = 1 + 1e-9


def recall_strain(kept_percent: Floats) -> Floats:
    """See `strains`. Takes recall as a percentage of clean recall."""
    return (100 - kept_percent) / (100 - HOLDING_PERCENT)


def strains(row: Row, clean: Row) -> dict[str, Floats]:
    """By figure, how much of the worsening that is allowed `row` has used: over 1, it does not hold.

    Each is the estimate, and then the worse and the better end of its paired interval. Unknown ends are
    infinite.
    """
    unknown = (-np.inf, np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        recall = np.array([row.recall_change, *(row.recall_change_ci or unknown)]) / clean.found.mean()
    used = {"recall": recall_strain(100 + np.nan_to_num(recall, posinf=np.inf, neginf=-np.inf))}
    for figure, change, interval, allowed in (
        ("hazard", row.hazard_change, row.hazard_change_ci, HOLDING_POINTS),
        ("phantoms_per_frame", row.phantoms_change, row.phantoms_change_ci, HOLDING_PHANTOMS),
    ):
        used[figure] = np.array([change or 0, *reversed(interval or unknown)]) / allowed
    return used


def fails(strain: Floats) -> Mask:
    return strain > _AT_THE_BOUND


def crossings(severities: Floats, strain: Floats, interpolated: Mask) -> tuple[Floats, Array]:
    """For each row of `strain`, the severity up to which it holds, and the first index at which it fails.

    `severities` run outwards from 0, which is clean. `interpolated` says of each whether a limit may lie
    between it and the one before. The index is 0 if it never fails, and the limit is then the last severity.
    """
    first = fails(strain).argmax(axis=1)
    held, failed = (strain[np.arange(len(strain)), index] for index in (first - 1, first))
    with np.errstate(invalid="ignore", divide="ignore"):
        along = np.where((first > 0) & interpolated[first], (1 - held) / (failed - held), 0).clip(min=0)
    return severities[first - 1] + along * (severities[first] - severities[first - 1]), first
