"""SHA-256 fingerprints of values, files and this package's own code."""

import functools
import hashlib
from pathlib import Path

import numpy as np

import askance


def fingerprint(*parts: object) -> str:
    """A hash of arrays (type, shape and content) and of other values by their `repr`."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype.str}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            text = repr(part).encode()
            digest.update(b"%d:%s" % (len(text), text))
    return digest.hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def code_fingerprint(*places: str) -> str:
    """A hash of the version and of the source at `places`, files or folders within the package.

    Installs from git share a version number while their code differs.
    """
    package = Path(askance.__file__).parent
    paths = [package / place for place in places]
    files = [file for path in paths for file in ([path] if path.is_file() else sorted(path.rglob("*.py")))]
    return fingerprint(askance.__version__, *map(file_sha256, files))
