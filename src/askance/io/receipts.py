"""Records each file that Askance writes in a hidden receipt, so that a rerun replaces nothing else.

A folder's receipt lies in it, and a single file's lies beside it.
"""

import json
import os
import re
import stat
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from askance.errors import InputError
from askance.io.files import visible_names

RECEIPT = ".askance-output.json"
#: How the name of a folder starts in which an output is being prepared.
STAGING = ".askance-partial"
# Version 1 added the output's name and twelve random digits.
_STAGING_V1 = f"{STAGING}-*-{'[0-9a-f]' * 12}"
_VERSION = 2
_BLOCK_BYTES = 1 << 20
# Only the start of these is checksummed: reading them back would take a fifth as long as making them.
_SCANS_AND_IMAGES = (".bin", ".npy", ".pcd", ".ply", ".png", ".jpg")
_SAMPLE_BYTES = 4096


@dataclass(frozen=True)
class Receipt:
    #: The command that wrote the output.
    kind: str
    #: Signatures by path within the output. Version 1 recorded none.
    files: dict[str, str | None]
    #: While the output is swapped with an earlier one, that one's signatures. None once the swap has ended.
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

    def edited(self, path: Path, found: dict[str, str]) -> list[str]:
        """Those of the files `found`, with their signatures, that have changed since it was saved at `path`.

        A receipt is saved after its files. So a file that has no whole checksum must not be newer than it.
        """
        saved_ns, earlier = path.stat().st_mtime_ns if found else 0, self.replacing or {}

        def is_edited(name: str) -> bool:
            if self.version > 1 and found[name] not in (self.files.get(name), earlier.get(name)):
                return True
            by_time = self.version == 1 or name.endswith(_SCANS_AND_IMAGES)
            return by_time and os.lstat(f"{path.parent}/{name}").st_mtime_ns > saved_ns

        return list(filter(is_edited, found))


def file_receipt(path: Path) -> Path:
    """Where the receipt of a single file lies."""
    return path.with_name(f".{path.name}{RECEIPT}")


def _signature(path: str) -> str:
    status, crc = os.lstat(path), 0
    if not stat.S_ISREG(status.st_mode):
        return "not a regular file"
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        if path.endswith(_SCANS_AND_IMAGES):
            crc = zlib.crc32(file.read(_SAMPLE_BYTES))
        else:
            while block := file.read(min(status.st_size, _BLOCK_BYTES)):
                crc = zlib.crc32(block, crc)
    return f"{status.st_size}-{crc:08x}"


def signatures(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """The size and CRC-32 of some files below `folder`, by name."""
    return {name: _signature(f"{folder}/{name}") for name in names}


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


def refuse_incomplete(folder: Path) -> None:
    """Refuse an output whose files are missing or cut short, or that a killed run was about to replace."""
    if (receipt := Receipt.read(folder / RECEIPT)) is None:
        return
    if (folder / STAGING).exists():
        raise InputError(
            f"{folder} holds an earlier output: the run that replaces it was killed, or is still going. "
            f"Let that command finish, or run it again. To use the earlier output, delete {folder / STAGING}"
        )
    for name, signature in receipt.files.items():
        size = re.match(r"\d{1,18}", str(signature))
        try:
            whole = os.stat(f"{folder}/{name}").st_size >= int(size[0] if size else 0)  # noqa: PTH116
        except (FileNotFoundError, ValueError):
            whole = False
        if not whole:
            raise InputError(
                f"{folder / name} is missing, or shorter than '{receipt.kind}' wrote it. Copy or write "
                f"the folder again. If you made the change yourself, delete {folder / RECEIPT}"
            )


def _is_unfinished(folder: Path, *, asked_for: bool) -> bool:
    """Whether `folder` was caught in a swap, or is `asked_for` and holds only a first run's hidden files."""
    receipt = Receipt.read(folder / RECEIPT)
    if receipt is None:
        staged = asked_for and (any(folder.glob(STAGING)) or any(folder.glob(_STAGING_V1)))
        return staged and not visible_names(folder)
    if receipt.version == 1:
        return any(folder.glob(f"{_STAGING_V1}/old"))
    return receipt.replacing is not None
