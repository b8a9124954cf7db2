"""A cache of one detector's answers that gives back only those which it would give again."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from askance.arrays import Array
from askance.execution.cache import Cache
from askance.execution.hashing import fingerprint
from askance.execution.surroundings import Surroundings

_RUN, _SURROUNDINGS = "_run", "_surroundings"


def _run_id(detector_name: str, *, resume: bool) -> str:
    """A new id or, with `resume`, that of the detector's last run. Older runs are out of reach."""
    runs, entry = Cache.named("last-runs"), fingerprint(detector_name)
    if resume and (last := runs.get(entry)) is not None:
        return str(last["id"])
    run_id = secrets.token_hex(32)
    runs.put(entry, {"id": np.array(run_id)})
    return run_id


class DetectorCache:
    """Entries are filed under the detector's fingerprint or, where it has none, under this run.

    A user's Python detector comes with `surroundings`. It is called inside `watching`, and each entry notes
    what they were.
    """

    def __init__(
        self,
        cache: Cache,
        name: str,
        known_fingerprint: str | None,
        surroundings: Surroundings | None,
        *,
        resume: bool,
    ) -> None:
        self._cache, self._surroundings = cache, surroundings
        self._run = "" if known_fingerprint and surroundings is None else _run_id(name, resume=resume)
        self._key = known_fingerprint or self._run

    def entry(self, *parts: object) -> str:
        """The key of the entry on a question that consists of `parts`."""
        return fingerprint(self._key, *parts)

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self._surroundings is None:
            yield
        else:
            with self._surroundings.watching():
                yield

    def get(self, key: str) -> dict[str, Array] | None:
        entry = self._cache.get(key)
        if entry is None or self._surroundings is None:
            return entry
        run, then = str(entry.pop(_RUN)), Surroundings.from_json(entry.pop(_SURROUNDINGS).item())
        if not (run == self._run if then.unknowable else then.still_hold(self._surroundings)):
            return None
        # The entry may be put back with more in it.
        self._surroundings.add(then)
        return entry

    def put(self, key: str, arrays: Mapping[str, Array]) -> None:
        if self._surroundings is not None:
            now = self._surroundings.to_json().encode()
            arrays = {**arrays, _RUN: np.array(self._run), _SURROUNDINGS: np.array(now)}
        self._cache.put(key, arrays)
