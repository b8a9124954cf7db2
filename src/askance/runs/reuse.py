"""The key under which a detector's answers are cached."""

import secrets

import numpy as np

from askance.runs.cache import Cache
from askance.runs.hashing import fingerprint


def detector_key(known_fingerprint: str | None, name: str, *, resume: bool) -> str:
    """The detector's fingerprint or, where it has none, a key for this run alone.

    With `resume`, that is the key of the last run of the detector called `name`. Older runs are out of reach.
    """
    if known_fingerprint is not None:
        return known_fingerprint
    runs, entry = Cache.named("last-runs"), fingerprint(name)
    if resume and (last := runs.get(entry)) is not None:
        return str(last["key"])
    key = secrets.token_hex(32)
    runs.put(entry, {"key": np.array(key)})
    return key
