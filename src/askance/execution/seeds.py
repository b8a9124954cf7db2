"""Randomness that does not depend on order, batching or the number of workers."""

import numpy as np

from askance.execution.hashing import fingerprint


def rng_for(seed: int, *names: str | int) -> np.random.Generator:
    """The generator for one named piece of work, such as `rng_for(seed, "noise", frame_id)`."""
    return np.random.default_rng(int(fingerprint(*map(str, (seed, *names))), 16))
