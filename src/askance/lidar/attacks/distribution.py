"""The distribution-aware attack: shift each class's distribution of sizes by a Jensen-Shannon distance φ."""

from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats, Mask
from askance.errors import InputError
from askance.execution.seeds import rng_for
from askance.lidar.attacks.base import Rules, SizeAttack
from askance.lidar.attacks.least_movement import least_scales
from askance.lidar.boxes import Objects
from askance.lidar.size_analysis import BINS, js_distance, volume_counts, volume_edges
from askance.lidar.size_density import smoothed_phi

_SLSQP_STARTS = 20


def _binned(volumes: Floats) -> Mask:
    edges = volume_edges(volumes)
    return np.asarray((volumes >= edges[0]) & (volumes < edges[-1]))


def realised_phi(volumes: Floats, scaled_volumes: Floats, protocol: str) -> float | None:
    """The φ between volumes before and after.

    The paper measures it on a histogram, over the objects that start within its bins; None if none does.
    """
    if protocol != "paper":
        return smoothed_phi(np.cbrt(volumes), np.cbrt(scaled_volumes))
    edges, binned = volume_edges(volumes), _binned(volumes)
    before, after = (volume_counts(values[binned], edges) for values in (volumes, scaled_volumes))
    return js_distance(before, after) if binned.any() else None


def _authors_shares(shares: Floats, phi: float, rng: np.random.Generator) -> Floats:
    """Eq. 5 by SLSQP. It often stalls on a sparse histogram, so it is then started again at random."""
    from scipy.optimize import minimize

    def miss(change: Floats) -> float:
        return js_distance(shares + 1e-6, (shares + change).clip(min=0) + 1e-6) - phi

    constraints = [{"type": "eq", "fun": np.sum}, {"type": "eq", "fun": miss}]
    bounds = [(-share, min(shares.max(), 1 - share)) for share in shares]
    start = np.array([1 - BINS] + [1] * (BINS - 1)) * 1e-5
    for _ in range(_SLSQP_STARTS):
        change = minimize(
            lambda x: np.abs(x).sum(), start, method="SLSQP", bounds=bounds, constraints=constraints
        ).x
        if abs(miss(change)) < 0.01:
            return np.asarray((shares + change).clip(min=0))
        start = rng.dirichlet(np.ones(BINS)) - shares
    raise InputError(f"φ = {phi:g} is out of reach of the paper's optimiser on these sizes")


def _authors_volumes(volumes: Floats, phi: float, rng: np.random.Generator) -> Floats:
    """One sorted draw from the shifted histogram for each of `volumes`."""
    counts, edges = np.histogram(volumes, BINS)
    wanted = _authors_shares(counts / counts.sum(), phi, rng).cumsum()
    bins = np.searchsorted(wanted / wanted[-1], (np.arange(len(volumes)) + 0.5) / len(volumes))
    return np.sort(rng.uniform(edges[bins], edges[bins + 1]))


@dataclass(frozen=True)
class DistributionAttack(SizeAttack):
    name: str
    phi: float

    def scales(self, objects: Objects, rules: Rules) -> Floats:
        scales, volumes = np.ones((len(objects), 3)), objects.volumes_m3
        for name in rules.classes:
            rows = np.flatnonzero(objects.labels == name)
            if rules.protocol != "paper":
                scales[rows] = least_scales(objects.sizes_m[rows], self.phi, name)[:, None]
                continue
            rows = rows[_binned(volumes[rows])]
            rows = rows[np.argsort(volumes[rows], kind="stable")]
            if len(rows):
                # The authors apply the ratio of volumes to lengths, which overshoots φ.
                rng = rng_for(rules.seed, self.name, name)
                scales[rows] = (_authors_volumes(volumes[rows], self.phi, rng) / volumes[rows])[:, None]
        return scales
