"""The one answer to "did Askance write this?": a hidden receipt with a checksum of each file that it wrote.

A folder's receipt lies in it, and a single file's lies beside it.
"""

import json
import os
import zlib
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from askance.errors import InputError

RECEIPT = ".askance-output.json"
#: How the name of a folder starts in which an output is being prepared.
STAGING = ".askance-partial"
_VERSION = 2
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Receipt:
    #: The command that wrote the output.
    kind: str
    #: Checksums by path within the output. Version 1 recorded none.
    files: dict[str, str | None]
    #: While the output is swapped with an earlier one, that one's checksums. None once the swap has ended.
    replacing: dict[str, str] | None = None
    version: int = _VERSION

    @classmethod
    def read(cls, path: Path) -> "Receipt | None":
        """None if there is no such file."""
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises in a folder that cannot be searched)
            return None
        try:
            content = json.loads(path.read_bytes())
            version, files, replacing = int(content["version"]), content["files"], content.get("replacing")
            files = dict.fromkeys(map(str, files)) if version == 1 else {**files}
            receipt = cls(str(content["kind"]), files, None if replacing is None else {**replacing}, version)
        except (ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
            raise InputError(f"{path} is damaged; delete the output that it describes") from error
        if receipt.version > _VERSION:
            raise InputError(f"{path} was written by a later Askance; upgrade Askance")
        return receipt

    def write(self, path: Path, staging: Path) -> None:
        (staging / RECEIPT).write_text(json.dumps(vars(self), sort_keys=True), "utf-8")
        (staging / RECEIPT).replace(path)

    @property
    def names(self) -> set[str]:
        return {*self.files, *(self.replacing or ())}

    def edited(self, checksums: dict[str, str]) -> list[str]:
        """Those of some files whose content is not what Askance wrote."""
        earlier = self.replacing or {}
        return [
            name for name, own in checksums.items() if own not in (self.files.get(name), earlier.get(name))
        ]


def file_receipt(path: Path) -> Path:
    """Where the receipt of a single file lies."""
    return path.with_name(f".{path.name}{RECEIPT}")


def _checksum(path: str) -> str:
    # CRC-32 is several times as fast as SHA-256, and only accidents need to be noticed.
    if os.path.islink(path) or not os.path.isfile(path):  # noqa: PTH113, PTH114
        return "not a regular file"
    size = crc = 0
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(_BLOCK_BYTES):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return f"{size}-{crc:08x}"


def checksums(folder: Path, names: Collection[str]) -> dict[str, str]:
    """The size and CRC-32 of some files below `folder`, by name."""

    def of_some(some: Iterable[str]) -> dict[str, str]:
        return {name: _checksum(f"{folder}/{name}") for name in some}

    listed, threads = list(names), min(os.cpu_count() or 1, 8)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(of_some, (listed[start : start + 64] for start in range(0, len(listed), 64)))
        return {name: checksum for part in parts for name, checksum in part.items()}


def written_by(path: Path) -> str | None:
    """The kind of output that the file or folder `path` is, edited or not; None if it has no receipt."""
    real = Path(os.path.realpath(path))
    receipt = Receipt.read(real / RECEIPT if real.is_dir() else file_receipt(real))
    return None if receipt is None else receipt.kind


def refuse_unfinished(path: Path | str) -> None:
    """Call this before reading a file or folder: it may be part of an output that a killed run left."""
    real = Path(os.path.realpath(path))
    for folder in (real, *real.parents):
        if folder.name.startswith(STAGING) or _is_unfinished(folder, asked_for=folder == real):
            raise InputError(
                f"{path} is an unfinished output: the run that writes it was stopped, or is still going. "
                "Let that command finish, or run it again"
            )


def _is_unfinished(folder: Path, *, asked_for: bool) -> bool:
    # Version 1 added the folder's name and twelve digits to the name of its staging folder.
    def staging(inside: str = "") -> bool:
        patterns = (STAGING, f"{STAGING}-*-{'[0-9a-f]' * 12}")
        return any(any(folder.glob(pattern + inside)) for pattern in patterns)

    if (receipt := Receipt.read(folder / RECEIPT)) is None:
        return asked_for and staging() and all(name[0] == "." for name in os.listdir(folder))  # noqa: PTH208
    return staging("/old") if receipt.version == 1 else receipt.replacing is not None
