"""Arrays kept on disk under a fingerprint of everything that they depend on."""

import os
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

from askance.arrays import Array
from askance.runs.output import whole_file


def cache_root() -> Path:
    return Path(os.environ.get("ASKANCE_CACHE") or platformdirs.user_cache_path("askance"))


@dataclass(frozen=True)
class Cache:
    """One file an entry, each written whole, so that runs and workers can share a folder without locks."""

    folder: Path
    compress: bool = False

    @classmethod
    def named(cls, name: str, *, compress: bool = False) -> "Cache":
        return cls(cache_root() / name, compress)

    def get(self, key: str) -> dict[str, Array] | None:
        """The entry, or None if it is absent or damaged."""
        try:
            with self._path(key).open("rb") as file, np.load(file, allow_pickle=False) as entry:
                return dict(entry)
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            return None

    def put(self, key: str, arrays: Mapping[str, Array]) -> None:
        save = np.savez_compressed if self.compress else np.savez
        try:
            with whole_file(self._path(key)) as partial, partial.open("wb") as file:
                save(file, allow_pickle=False, **arrays)
        except OSError as error:
            advice = f"nothing is being cached in {self.folder} ({error.strerror}); set ASKANCE_CACHE"
            warnings.warn(advice, stacklevel=1)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.npz"
