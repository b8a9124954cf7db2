"""Breaks a command at each moment that matters, and prints what went wrong. Run as a script.

A kill matters only through the files that it leaves. So the command is killed before each rename, which is
how files come into place, and before some of its other changes to the disk. For a full disk, the size of a
file is limited to just below that of each one that the command writes. Every run is a fork of one process.
"""

import itertools
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

from askance.cli.main import main

_OTHER_CHANGES, _ONE_IN = {"os.mkdir", "os.remove", "os.rmdir"}, 12
HOME, CACHE = Path("home").absolute(), Path("cache").absolute()


def command(arguments):
    sys.argv = ["askance", *arguments]
    try:
        main()
    except SystemExit as stop:
        return stop.code or 0


def forked(arguments, prepare=lambda: None):
    if (child := os.fork()) == 0:
        # The limit on file sizes must not hit what the command prints.
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        prepare()
        os._exit(command(arguments))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill_before(change, in_cache):
    changes, others = itertools.count(), itertools.count()

    def count(event, arguments):
        if not in_cache and event in ("open", "os.rename") and str(arguments[0]).startswith(str(CACHE)):
            return
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        sampled = (writes or event in _OTHER_CHANGES) and next(others) % _ONE_IN == 3
        if (sampled or event == "os.rename") and next(changes) == change:
            os.kill(os.getpid(), signal.SIGKILL)

    return lambda: sys.addaudithook(count)


def limit_files_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def content(hidden=True):
    files = {path.relative_to(HOME): path for path in HOME.rglob("*") if path.is_file()}
    return {
        name: path.read_bytes()
        for name, path in files.items()
        if hidden or not any(part.startswith(".") for part in name.parts)
    }


def start_from(earlier=None):
    for folder in (HOME, CACHE):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(earlier, HOME) if earlier else HOME.mkdir()


def faults(arguments, earlier_arguments):
    os.environ["ASKANCE_CACHE"] = str(CACHE)
    start_from()
    assert command(earlier_arguments) == 0
    earlier, old = Path(shutil.copytree(HOME, "earlier")), content(hidden=False)
    start_from()
    assert command(arguments) == 0
    unbroken, new = content(), content(hidden=False)
    assert new != old

    def rerun(when):
        if (status := forked(arguments)) != 0 or content() != unbroken:
            differing = {name for name, _ in content().items() ^ unbroken.items()}
            yield f"{when}, a rerun gave status {status} and differed in {differing}"

    for start in (None, earlier):
        for change in itertools.count():
            start_from(start)
            # The cache fills in the same way from both starts, so it is broken only from the first.
            if (status := forked(arguments, kill_before(change, start is None))) != -signal.SIGKILL:
                assert (status, change > 0) == (0, True)
                break
            left = content(hidden=False)
            # A folder that exists is filled entry by entry, but never holds parts of two outputs.
            whole = left.items() <= old.items() or left.items() <= new.items() if start else left in ({}, new)
            if not whole:
                yield f"killed before change {change}, it left {sorted(left)}"
            yield from rerun(f"killed before change {change}")
    for size in sorted({0, *(len(data) - 1 for data in unbroken.values() if data)}):
        start_from(earlier)
        if (status := forked(arguments, limit_files_to(size))) != 2 or content(hidden=False) != old:
            yield f"with room for {size} bytes a file, it gave status {status} and left {sorted(content())}"
        yield from rerun(f"with room for {size} bytes a file")


if __name__ == "__main__":
    split = sys.argv.index("--earlier")
    found = list(faults(sys.argv[1:split], sys.argv[1:split] + sys.argv[split + 1 :]))
    sys.exit("\n".join(found) or 0)
