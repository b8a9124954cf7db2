"""What rain and snow share: finding the particle with the strongest echo in each beam.

Particles fall independently. If a beam meets n particles above some strength on average, it meets none with
the probability exp(-n). That gives the distribution of its strongest particle, so no other is ever drawn.
"""

import functools
from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats, Ints

#: The full angle of a beam.
DIVERGENCE_RAD = 3e-3
_NODES = 2**14


@functools.cache
def spread_evenly() -> Floats:
    """(4, N) nodes that fill the unit cube evenly, for integrals over particles: a Kronecker sequence."""
    return (np.outer([1 / _NODES, 2**0.5, 3**0.5, 7**0.5], np.arange(_NODES) + 0.5) % 1).astype(np.float32)


def log_spaced(nodes: Floats, least: float, most: float) -> tuple[Floats, Floats]:
    """The nodes mapped to least..most on a logarithmic scale, and the derivative of that map."""
    span = np.float32(np.log(most / least))
    values = least * np.exp(span * nodes)
    return values, values * span


@dataclass(frozen=True, eq=False)
class StrongestParticles:
    """Equally likely outcomes for the strongest particle of a beam. Where there is none, the echo is 0."""

    range_m: Floats
    reflectivity: Floats
    #: The particle beats a target whose reflectivity / range² is less.
    echo: Floats

    @classmethod
    def among(
        cls, range_m: Floats, reflectivity: Floats, echo: Floats, count: Floats
    ) -> "StrongestParticles":
        """From particles at the nodes of `spread_evenly`. The mean of `count` is their number a beam."""
        order = np.argsort(-echo)
        none_stronger = np.exp(-np.cumsum(count[order], dtype=np.float64) / _NODES)
        outcomes = np.diff(np.rint((1 - none_stronger) * _NODES).astype(int), prepend=0)
        chosen = np.repeat(order, outcomes)
        return cls(
            *(np.pad(each[chosen], (0, _NODES - len(chosen))) for each in (range_m, reflectivity, echo))
        )

    def replacing(self, target_echo: Floats, range_m: Floats, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """The beams in which a particle before the target has the stronger echo, and their outcomes."""
        met = rng.integers(_NODES, size=len(range_m))
        beams = np.flatnonzero(self.echo[met] > target_echo)
        beams = beams[self.range_m[met[beams]] < range_m[beams]]
        return beams, met[beams]
