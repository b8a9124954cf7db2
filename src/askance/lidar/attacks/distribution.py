"""The distribution-aware attack: shift each class's histogram of volumes by a Jensen-Shannon distance φ."""

from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats, Ints
from askance.errors import InputError
from askance.execution.seeds import rng_for
from askance.lidar.attacks.base import Rules, SizeAttack
from askance.lidar.boxes import Objects
from askance.lidar.size_analysis import BINS, divergence_terms, js_distance, volume_counts, volume_edges

# A moved object lands this share of a bin inside it, so that rounding its label cannot move it back.
_INSET = 0.1
_LEVELS = 160
_SLSQP_STARTS = 20


def realised_phi(volumes: Floats, scaled_volumes: Floats) -> float | None:
    """The φ between volumes before and after, over the objects that start within the bins; else None."""
    edges = volume_edges(volumes)
    binned = (volumes >= edges[0]) & (volumes < edges[-1])
    before, after = (volume_counts(values[binned], edges) for values in (volumes, scaled_volumes))
    return js_distance(before, after) if binned.any() else None


class _LeastMovement:
    """The least total movement that gives sorted volumes a histogram at distance φ from their own.

    Objects keep their order, so a histogram is a list of cuts: how many objects lie below each edge. The
    movement is a sum over single cuts, and the divergence a sum over neighbouring ones. For a given Lagrange
    multiplier (`price`), dynamic programming therefore finds the best cuts; the multiplier is then bisected.
    """

    def __init__(self, volumes: Floats, edges: Floats) -> None:
        self._volumes, self._edges = volumes, edges
        self._own: Ints = np.searchsorted(volumes, edges)
        self._levels = np.union1d(np.linspace(0, len(volumes), _LEVELS).round().astype(int), self._own)
        self._costs = np.stack([self._cut_costs(edge) for edge in range(BINS + 1)])
        counts = self._levels[None, :] - self._levels[:, None]
        shares = np.diff(self._own) / len(volumes)
        self._terms = [divergence_terms(share, counts.clip(min=0) / len(volumes)) for share in shares]
        self._backwards = np.where(counts < 0, np.inf, 0)

    def _cut_costs(self, edge: int) -> Floats:
        """For each position of one cut, the log-volume that objects travel to cross its edge."""
        logs = np.log(self._volumes)
        bounds = np.log(self._edges[[max(edge - 1, 0), edge, min(edge + 1, BINS)]])
        travel = np.abs(logs.clip(bounds[0], bounds[2]) - bounds[1]) + _INSET / BINS
        total = np.concatenate([[0], travel.cumsum()]) / len(logs)
        return np.asarray(np.abs(total - total[self._own[edge]]))

    def _cuts_at(self, price: float) -> Ints:
        best, choices = np.where(self._levels == 0, 0, np.inf), []
        for edge, terms in enumerate(self._terms, 1):
            totals = best[:, None] + self._backwards - price * terms
            choices.append(totals.argmin(axis=0))
            best = totals.min(axis=0) + self._costs[edge, self._levels]
        path = [len(self._levels) - 1]
        for choice in reversed(choices):
            path.append(choice[path[-1]])
        return self._levels[path[::-1]]

    def _phi(self, cuts: Ints) -> float:
        return js_distance(np.diff(self._own), np.diff(cuts))

    def _cost(self, cuts: Ints) -> float:
        return float(self._costs[np.arange(BINS + 1), cuts].sum())

    def _first_reaching(self, phi: float, start: Ints, end: Ints) -> Ints:
        """Interpolate between cuts that fall short of φ and cuts that exceed it, to get nearest to φ."""
        # Staggered rounding moves one object at a time.
        stagger, low, high = np.linspace(0.1, 0.9, BINS + 1), 0.0, 1.0

        def cuts_at(share: float) -> Ints:
            return np.floor(start + share * (end - start) + stagger).astype(int)

        for _ in range(40):
            middle = (low + high) / 2
            low, high = (middle, high) if self._phi(cuts_at(middle)) < phi else (low, middle)
        nearest = min(cuts_at(high), cuts_at(low), key=lambda cuts: abs(self._phi(cuts) - phi))
        return nearest if self._phi(nearest) > 0 else cuts_at(high)

    def volumes_at(self, phi: float, name: str) -> Floats:
        low, high = 1e-4, 1e4
        short, enough = self._own, self._cuts_at(high)
        if self._phi(enough) < phi:
            raise InputError(
                f"φ = {phi:g} is out of reach for {name}: its volumes allow at most {self._phi(enough):.3f}"
            )
        for _ in range(18):
            price = float(np.sqrt(low * high))
            cuts = self._cuts_at(price)
            if self._phi(cuts) < phi:
                low, short = price, cuts
            else:
                high, enough = price, cuts
        cuts = min((self._first_reaching(phi, start, enough) for start in (short, self._own)), key=self._cost)
        old, new = (np.repeat(np.arange(BINS), np.diff(some)) for some in (self._own, cuts))
        inset = _INSET * (self._edges[1] - self._edges[0])
        landed = self._volumes.clip(self._edges[new] + inset, self._edges[new + 1] - inset)
        return np.where(old == new, self._volumes, landed)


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
            edges = volume_edges(volumes[rows])
            rows = rows[(volumes[rows] >= edges[0]) & (volumes[rows] < edges[-1])]
            rows = rows[np.argsort(volumes[rows], kind="stable")]
            if len(rows) == 0:
                continue
            if rules.protocol == "paper":
                # The authors apply the ratio of volumes to lengths, which overshoots φ.
                rng = rng_for(rules.seed, self.name, name)
                factors = _authors_volumes(volumes[rows], self.phi, rng) / volumes[rows]
            else:
                shifted = _LeastMovement(volumes[rows], edges).volumes_at(self.phi, name)
                factors = np.cbrt(shifted / volumes[rows])
            scales[rows] = factors[:, None]
        return scales
