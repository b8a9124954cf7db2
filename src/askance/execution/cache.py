"""The cache of a detector's answers on disk, and the rules for reusing them, on both sensors."""

import functools
import os
import secrets
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import platformdirs

from askance.arrays import Array
from askance.execution.hashing import fingerprint
from askance.execution.options import RunOptions
from askance.execution.reuse_count import ReuseCount, add_to_count
from askance.models.contract import is_user_code, stated_fingerprint
from askance.text import print_note

_note_once = functools.cache(print_note)


@dataclass(frozen=True)
class _ArrayStore:
    """Arrays by key. Each entry is one file, written atomically, so runs and workers need no locks."""

    folder: Path
    compress: bool = False

    @classmethod
    def named(cls, name: str, *, compress: bool = False) -> "_ArrayStore":
        root = Path(os.environ.get("ASKANCE_CACHE") or platformdirs.user_cache_path("askance"))
        return cls(root.absolute() / name, compress)

    def get(self, key: str) -> dict[str, Array] | None:
        """The entry, or None if it is absent or damaged."""
        try:
            with self._path(key).open("rb") as file, np.load(file, allow_pickle=False) as entry:
                return dict(entry)
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            return None

    def put(self, key: str, arrays: Mapping[str, Array]) -> bool:
        """Whether the entry could be written. A run goes on without its cache, with a note."""
        save = np.savez_compressed if self.compress else np.savez
        path = self._path(key)
        partial = path.with_suffix(f".{secrets.token_hex(6)}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                save(file, allow_pickle=False, **arrays)
            partial.replace(path)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            _note_once(
                f"nothing is being cached in {self.folder.parent} ({error.strerror}); set ASKANCE_CACHE"
            )
            return False
        return True

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.npz"


def _generation(name: str, *, keep: bool) -> str:
    """The id that is stored under `name` if we `keep` it; otherwise a new one, which replaces it."""
    ids = _ArrayStore.named("generations")
    if keep and (stored := ids.get(name)) is not None:
        return str(stored["id"])
    ids.put(name, {"id": np.array(new := secrets.token_hex(16))})
    return new


def _run_to_continue(detector: str, options: RunOptions) -> tuple[str, str]:
    """Where this run files answers that only --resume reuses, and the id of the run that began them.

    One name can load different weights in different runs, as in a CI matrix over a variable. So each
    `resume_key` has its own slot, and --resume prefers that key's last run to the detector's last run.
    """
    runs = _ArrayStore.named("last-runs")
    own, latest = fingerprint(detector, options.resume_key), detector
    earlier = (runs.get(own) or runs.get(latest)) if options.resume else None
    slot, run = earlier["run"].tolist() if earlier else (options.resume_key, secrets.token_hex(16))
    for name in (own, latest):
        runs.put(name, {"run": np.array([slot, run])})
    return slot, run


@dataclass(frozen=True)
class AnswerCache:
    """One detector's stored answers. Open it in the main process; workers get pickled copies.

    Each entry is stamped with a generation, and only entries of the current one are read. Starting a new
    generation therefore discards all earlier answers, even those that this run does not ask for again.
    """

    store: _ArrayStore
    detector_key: str
    generation: str
    #: The generation for user code that has no fingerprint. Only --resume keeps it from one run to the next.
    resumable_generation: str
    #: Tells this run's own answers from those of earlier runs, for the count.
    run_id: str

    @classmethod
    def open(
        cls,
        folder: str,
        name: object,
        detector_hash: str | None,
        options: RunOptions,
        *,
        compress: bool = False,
    ) -> "AnswerCache":
        """Without a `detector_hash` (its fingerprint), --resume finds the detector's last run by `name`."""
        key = fingerprint(folder, detector_hash or (name, Path.cwd()))
        generation = _generation(key, keep=options.cache)
        slot, run = _run_to_continue(fingerprint(key, Path.cwd()), options)
        resumable = generation + run
        if not detector_hash:
            key, generation = fingerprint(key, slot), resumable
        add_to_count(ReuseCount(cache_opened=True, lacks_fingerprint=not detector_hash))
        store = _ArrayStore.named(folder, compress=compress)
        return cls(store, key, generation, resumable, secrets.token_hex(8))

    def with_user_code(self, *code: object) -> "AnswerCache":
        """The cache for work that also runs these attacks, squeezers, distances or checks.

        Built-in ones change nothing. A user's own must state a `fingerprint`, or needs --resume.
        """
        stated = [stated_fingerprint(part) for part in code if is_user_code(part)]
        if not stated:
            return self
        add_to_count(ReuseCount(lacks_fingerprint=not all(stated)))
        generation = self.generation if all(stated) else self.resumable_generation
        return replace(self, detector_key=fingerprint(self.detector_key, stated), generation=generation)

    def entry(self, *parts: object) -> str:
        """The key of the entry that depends on `parts`: arrays, or values with a stable `repr`."""
        return fingerprint(self.detector_key, *parts)

    def get(self, key: str, counts_as: int = 1) -> dict[str, Array] | None:
        """The entry's arrays, or None. `counts_as` is its number of answers in "Reused N of M"."""
        entry = self.store.get(key)
        if entry is None or (stamp := entry.pop("_stamp").tolist())[0] != self.generation:
            add_to_count(ReuseCount(counts_as))
            return None
        add_to_count(ReuseCount(counts_as, 0 if stamp[1] == self.run_id else counts_as, resumable=True))
        return entry

    def put(self, key: str, arrays: Mapping[str, Array]) -> None:
        stored = self.store.put(key, {**arrays, "_stamp": np.array([self.generation, self.run_id])})
        add_to_count(ReuseCount(resumable=stored))
