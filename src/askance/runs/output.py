"""Outputs that appear whole or not at all, and never replace what Askance did not write."""

import glob
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from askance.errors import InputError
from askance.io.files import read_text

# Says which command made a folder and lists the files that it wrote there.
RECEIPT = ".askance-output.json"
_PARTIAL = ".askance-partial"


def refuse_overwriting(out: Path, inputs: Iterable[Path | str]) -> None:
    target = out.resolve()
    for source in inputs:
        if Path(source).resolve().is_relative_to(target):
            raise InputError(f"the output {out} would overwrite the input {source}; choose another place")


@contextmanager
def whole_file(out: Path, inputs: Iterable[Path | str] = ()) -> Iterator[Path]:
    """Yield a path to write, with the suffix of `out`, that becomes `out` if the block succeeds."""
    refuse_overwriting(out, inputs)
    if out.is_dir():
        raise InputError(f"{out} is a folder; name a file")
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f"{_PARTIAL}-{secrets.token_hex(6)}{out.suffix}")
    try:
        yield partial
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def whole_folder(out: Path, kind: str, inputs: Iterable[Path | str] = ()) -> Iterator[Path]:
    """Yield an empty folder whose content appears in `out` if the block succeeds.

    `out` may be new, empty, or an earlier output of the same `kind` (a command's name). That output is
    replaced, and whatever the user has put beside it stays.
    """
    refuse_overwriting(out, inputs)
    out = out.resolve()
    written = _written_before(out, kind)
    # An existing folder may be a mount point or the current folder, so it is filled, not renamed.
    home, prefix = (out, _PARTIAL) if out.exists() else (out.parent, f"{_PARTIAL}-{out.name}")
    home.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(home, prefix)
    staging = home / f"{prefix}-{secrets.token_hex(6)}"
    staging.mkdir()
    try:
        with FileLock(staging / "lock"):
            (staging / "new").mkdir()
            yield staging / "new"
            _publish(staging, out, kind, written)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _clear_abandoned(home: Path, prefix: str) -> None:
    """Remove what killed runs left half written. A live run holds its lock."""
    for staging in home.glob(f"{glob.escape(prefix)}-*"):
        if (staging / "new").is_dir():
            with suppress(Timeout), FileLock(staging / "lock", blocking=False):
                shutil.rmtree(staging, ignore_errors=True)


def _files_below(folder: Path) -> set[str]:
    found: set[str] = set()
    for parent, folders, names in os.walk(folder):
        base = Path(parent).relative_to(folder)
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found.update((base / name).as_posix() for name in (*names, *links))
    return found


def _top(name: str) -> str:
    return name.partition("/")[0]


def _written_before(out: Path, kind: str) -> set[str]:
    """The files of an earlier output in `out`. A folder that may not be replaced is refused."""
    if not out.exists():
        return set()
    if not out.is_dir():
        raise InputError(f"{out} is a file; name a folder")
    if not (out / RECEIPT).exists():
        if any(not entry.name.startswith((_PARTIAL, ".DS_Store")) for entry in out.iterdir()):
            raise InputError(f"{out} is not empty and Askance did not make it; name a new or empty folder")
        return set()
    try:
        receipt = json.loads(read_text(out / RECEIPT))
        made_by, written = receipt["kind"], set(map(str, receipt["files"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{out / RECEIPT} is damaged; name a new or empty folder") from error
    if made_by != kind:
        raise InputError(f"{out} holds the output of '{made_by}', not '{kind}'; name another folder")
    _refuse_foreign_files(out, written, set(map(_top, written)))
    return written


def _refuse_foreign_files(out: Path, written: set[str], replaced: set[str]) -> None:
    for name in sorted(_files_below(out) - written):
        if _top(name) in replaced and not name.endswith(".DS_Store"):
            raise InputError(f"{out / name} was not written by Askance and would be lost; move it away first")


def _write_receipt(folder: Path, kind: str, files: set[str]) -> None:
    with whole_file(folder / RECEIPT) as partial:
        partial.write_text(json.dumps({"version": 1, "kind": kind, "files": sorted(files)}), "utf-8")


def _publish(staging: Path, out: Path, kind: str, written: set[str]) -> None:
    new = staging / "new"
    files = _files_below(new)
    if not out.exists():
        _write_receipt(new, kind, files)
        new.rename(out)
        return
    entries = {entry.name for entry in new.iterdir()}
    replaced = entries | set(map(_top, written))
    _refuse_foreign_files(out, written, replaced)
    # Until the swap ends the receipt covers both outputs, so that a rerun may replace either.
    _write_receipt(out, kind, written | files)
    (staging / "old").mkdir()
    for entry in list(out.iterdir()):
        if entry.name in replaced:
            entry.rename(staging / "old" / entry.name)
    for name in entries:
        (new / name).rename(out / name)
    _write_receipt(out, kind, files)
