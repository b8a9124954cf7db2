"""A folder of arrays stored by key. `answers.py` decides which of them may be reused."""

import os
import secrets
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

from askance.arrays import Array


@dataclass(frozen=True)
class Cache:
    """Each entry is one file, written atomically, so runs and workers share a folder without locks."""

    folder: Path
    compress: bool = False

    @classmethod
    def named(cls, name: str, *, compress: bool = False) -> "Cache":
        root = Path(os.environ.get("ASKANCE_CACHE") or platformdirs.user_cache_path("askance"))
        return cls(root.absolute() / name, compress)

    def get(self, key: str) -> dict[str, Array] | None:
        """The entry, or None if it is absent or damaged."""
        try:
            with self._path(key).open("rb") as file, np.load(file, allow_pickle=False) as entry:
                return dict(entry)
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            return None

    def put(self, key: str, arrays: Mapping[str, Array]) -> None:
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
            advice = f"nothing is being cached in {self.folder} ({error.strerror}); set ASKANCE_CACHE"
            warnings.warn(advice, stacklevel=1)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.npz"
