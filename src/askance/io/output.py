"""Outputs that appear whole or not at all, and never replace what Askance did not write."""

import glob
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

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


def _clear_abandoned(home: Path, out: Path) -> None:
    """Remove what killed runs left half written. A live run holds its lock."""
    for staging in home.glob(f"{_PARTIAL}-{glob.escape(out.name)}-{'?' * 12}"):
        with suppress(OSError), FileLock(staging / "lock", blocking=False):
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _staging(home: Path, out: Path) -> Iterator[Path]:
    """A hidden folder in `home`, in which `out` is prepared."""
    home.mkdir(parents=True, exist_ok=True)
    for place in {home, out.parent}:
        _clear_abandoned(place, out)
    staging = home / f"{_PARTIAL}-{out.name}-{secrets.token_hex(6)}"
    staging.mkdir()
    try:
        with FileLock(staging / "lock"):
            yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def whole_file(out: Path, inputs: Iterable[Path | str] = ()) -> Iterator[Path]:
    """Yield a path to write, with the suffix of `out`, that becomes `out` if the block succeeds."""
    refuse_overwriting(out, inputs)
    if out.is_dir():
        raise InputError(f"{out} is a folder; name a file")
    with _staging(out.parent, out) as staging:
        yield (new := staging / f"new{out.suffix}")
        new.replace(out)


@contextmanager
def whole_folder(out: Path, kind: str, inputs: Iterable[Path | str] = ()) -> Iterator[Path]:
    """Yield an empty folder whose content appears in `out` if the block succeeds.

    `out` may be new, empty, or an earlier output of the same `kind` (a command's name). That output is
    replaced, and whatever the user has put beside it stays.
    """
    refuse_overwriting(out, inputs)
    out = out.resolve()
    _written_before(out, kind)
    # An existing folder may be a mount point or the current folder, so it is filled, not renamed.
    with _staging(out if out.exists() else out.parent, out) as staging:
        (staging / "new").mkdir()
        yield staging / "new"
        _publish(staging, out, kind)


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


def _publish(staging: Path, out: Path, kind: str) -> None:
    def write_receipt(folder: Path, files: set[str]) -> None:
        receipt = {"version": 1, "kind": kind, "files": sorted(files)}
        (staging / RECEIPT).write_text(json.dumps(receipt), "utf-8")
        (staging / RECEIPT).replace(folder / RECEIPT)

    new = staging / "new"
    files = _files_below(new)
    if not out.exists():
        write_receipt(new, files)
        new.rename(out)
        return
    written, entries = _written_before(out, kind), {entry.name for entry in new.iterdir()}
    replaced = entries | set(map(_top, written))
    _refuse_foreign_files(out, written, replaced)
    (staging / "old").mkdir()
    # Until the swap ends the receipt covers both outputs, so that a rerun may replace either.
    write_receipt(out, written | files)
    for entry in list(out.iterdir()):
        if entry.name in replaced:
            entry.rename(staging / "old" / entry.name)
    for name in entries:
        (new / name).rename(out / name)
    write_receipt(out, files)
