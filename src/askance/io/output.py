"""Outputs that appear whole or not at all, from one run at a time, and that replace nothing of the user's."""

import errno
import functools
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from filelock import FileLock, Timeout

from askance.errors import InputError
from askance.io.overwrite_check import refuse_overwriting
from askance.io.receipts import RECEIPT, STAGING, Receipt, file_receipt, signatures

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def output_folder(
    out: Path | str, kind: str, inputs: Iterable[Path | str] = (), *, derived: Collection[str] = ()
) -> Iterator[Path]:
    """Lock `out`, and yield an empty folder whose content appears there if the block succeeds.

    Enter it before the work. `out` may be new, empty, or an unedited earlier output of the same `kind` (a
    command's name). That output is replaced, and whatever the user has put beside it stays.

    Args:
        inputs: Files and folders that the run reads. They may not lie in `out`, or link into it.
        derived: Patterns for the names of what other programs make from the output. If any of those lie
            beside it, they would be out of date, so it is not replaced.
    """
    out = _real(out)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; name a folder")
    refuse_overwriting(out, inputs)
    # An existing folder may be a mount point or the current folder, so it is filled, not renamed.
    inside, beside = out / STAGING, _beside(out)
    staging, other = (inside, beside) if out.exists() else (beside, inside)
    with _staging(staging, out) as new:
        if other.exists():
            # Another run staged in the other place. Locking that fails if the run is still going, and
            # otherwise clears what it left.
            with _staging(other, out):
                pass
        earlier = _EarlierOutput(out, out / RECEIPT, kind)
        earlier.check(_replaced_in_folder(earlier, set(), derived))
        yield new
        files = signatures(new, _files_below(new))
        if not out.exists():
            Receipt(kind, {**files}).write(new / RECEIPT, staging)
            new.rename(out)
            return
        entries = {entry.name for entry in new.iterdir()}
        with earlier.swapping(_replaced_in_folder(earlier, entries, derived), files, staging):
            (staging / "old").mkdir()
            for name in {*entries, *map(_top, earlier.names)}:
                with suppress(FileNotFoundError):
                    (out / name).rename(staging / "old" / name)
            for name in entries:
                (new / name).rename(out / name)


@contextmanager
def output_file(out: Path | str, kind: str, inputs: Iterable[Path | str] = ()) -> Iterator[Path]:
    """Lock `out`, and yield a path of the same name to write, which becomes `out` if the block succeeds.

    Enter it before the work. `out` may be new, empty, or an unedited earlier output of the same `kind`.
    """
    out = _real(out)
    if out.is_dir():
        raise InputError(f"{out} is a folder; name a file")
    refuse_overwriting(out, inputs)

    def replaced() -> list[str]:
        if not out.exists() or (out.is_file() and out.stat().st_size == 0):
            return []
        if not earlier.names:
            raise InputError(
                f"{out} exists, and has no receipt (Askance's hidden record of what it wrote); "
                "delete it, or name another file"
            )
        return [out.name]

    with _staging(_beside(out), out) as new:
        if not out.exists():
            file_receipt(out).unlink(missing_ok=True)
        earlier = _EarlierOutput(out, file_receipt(out), kind)
        earlier.check(replaced())
        yield new / out.name
        with earlier.swapping(replaced(), signatures(new, [out.name]), new.parent):
            (new / out.name).replace(out)


@contextmanager
def atomic_file(out: Path) -> Iterator[Path]:
    """Yield a path to write that replaces `out`, unchecked. For working files, which get no receipt."""
    with _staging(_beside(out), out) as new:
        yield new / out.name
        (new / out.name).replace(out)


def _real(out: Path | str) -> Path:
    """`out` with its links followed. A loop of links, or a file in place of a parent folder, is an error."""
    with suppress(FileNotFoundError):
        Path(out).stat()
    return Path(os.path.realpath(out))


def _beside(out: Path) -> Path:
    return out.parent / f"{STAGING}-{out.name}"


@contextmanager
def _locked(staging: Path, out: Path) -> Iterator[None]:
    lock = staging / "lock"
    staging.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            opened = held.enter_context(lock.open("ab"))
            held.enter_context(FileLock(lock, blocking=False))
            # A run deletes the lock's file as it ends, and a lock on a deleted file keeps nobody out.
            free = os.path.samestat(os.fstat(opened.fileno()), lock.stat())
        except (Timeout, FileNotFoundError):
            free = False
        if not free:
            raise InputError(f"another run is writing {out}; wait for it, or name another place")
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()
                staging.rmdir()


@contextmanager
def _staging(staging: Path, out: Path) -> Iterator[Path]:
    """Lock the hidden folder in which `out` is prepared, and yield an empty folder within it."""
    new = staging / "new"

    def clear() -> None:
        for folder in (new, staging / "old"):
            shutil.rmtree(folder, ignore_errors=True)
        (staging / RECEIPT).unlink(missing_ok=True)

    try:
        with _locked(staging, out):
            try:
                clear()
                new.mkdir()
                yield new
            finally:
                clear()
    except OSError as error:
        # A failed write names no path, and the user knows nothing of the staging folder.
        if str(error.filename).startswith(str(staging)) or (error.errno in _NO_ROOM and not error.filename):
            raise OSError(error.errno, os.strerror(error.errno or errno.EIO), str(out)) from error
        raise


class _EarlierOutput:
    """What a receipt says is in the place of an output."""

    def __init__(self, out: Path, receipt_path: Path, kind: str) -> None:
        self.out, self._receipt_path, self._kind = out, receipt_path, kind
        self._receipt = Receipt.read(receipt_path) or Receipt(kind, {})
        self.names, self.exists = self._receipt.names, receipt_path.exists()
        if self._receipt.kind != kind:
            raise InputError(
                f"{out} holds the output of '{self._receipt.kind}', not '{kind}'; name another place"
            )

    def check(self, names: Collection[str]) -> dict[str, str]:
        """Refuse if any of these files was edited, else give their signatures."""
        folder = self._receipt_path.parent
        found = signatures(folder, names)
        edited = self._receipt.edited(self._receipt_path, found)
        _refuse(folder, edited, "edited or copied since Askance wrote there, and would be lost")
        return found

    @contextmanager
    def swapping(self, replaced: Collection[str], files: dict[str, str], staging: Path) -> Iterator[None]:
        """Until the block ends, the receipt covers both outputs, so that a rerun may replace either."""
        Receipt(self._kind, {**files}, self.check(replaced)).write(self._receipt_path, staging)
        yield
        Receipt(self._kind, {**files}).write(self._receipt_path, staging)


def _replaced_in_folder(earlier: _EarlierOutput, entries: set[str], derived: Collection[str]) -> set[str]:
    """The earlier output's files. Raises if putting `entries` in their place would lose any other file."""
    out, present = earlier.out, _files_below(earlier.out)
    foreign = {name for name in present - earlier.names - {RECEIPT} if not name.endswith(".DS_Store")}
    if foreign and not earlier.exists:
        raise InputError(f"{out} is not empty and Askance did not make it; name a new or empty folder")

    @functools.cache
    def derived_part(name: str) -> str | None:
        parent, _, last = name.rpartition("/")
        matches = any(fnmatchcase(last, pattern) for pattern in derived)
        return (derived_part(parent) if parent else None) or (name if matches else None)

    stale = {part for name in foreign if (part := derived_part(name))}
    _refuse(out, stale, "made by another program from the earlier output, and would not match the new one")
    replaced = {*entries, *map(_top, earlier.names)}
    lost = [name for name in foreign if _top(name) in replaced]
    _refuse(out, lost, "not written by Askance, and would be lost")
    return present & earlier.names


def _refuse(folder: Path, names: Collection[str], reason: str) -> None:
    if names:
        listed = "".join(f"\n  {folder / name}" for name in sorted(names)[:20])
        more = f"\n  and {len(names) - 20:,} more" if len(names) > 20 else ""
        raise InputError(f"these were {reason}. Move or delete them, or name another place:{listed}{more}")


def _files_below(folder: Path) -> set[str]:
    """Paths from `folder` to its files and links, without those in staging folders."""
    found: set[str] = set()
    for parent, folders, names in os.walk(folder):
        base = Path(parent).relative_to(folder).as_posix()
        folders[:] = [name for name in folders if not name.startswith(STAGING)]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found.update(f"{base}/{name}".removeprefix("./") for name in (*names, *links))
    return found


def _top(name: str) -> str:
    return name.partition("/")[0]
