"""Refusing an output that would replace an input, even one that only symbolic links lead to."""

# Paths are plain strings here, since a dataset may hold a million links.
# ruff: noqa: PTH109, PTH110, PTH112, PTH114, PTH115, PTH118, PTH120

import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from askance.errors import InputError


def refuse_overwriting(out: Path, inputs: Iterable[Path | str]) -> None:
    """Refuse inputs that lie in `out`, and input folders with a link into it at any depth.

    Hard links need no check: outputs are replaced by renaming, which leaves a file's other names alone.
    """
    target = os.path.realpath(out)
    real = functools.cache(os.path.realpath)

    def inside(path: str) -> bool:
        return (path + os.sep).startswith(target.rstrip(os.sep) + os.sep)

    @functools.cache
    def passes_a_link_inside(path: str) -> bool:
        """A link in `out` may lead out of it again, and be replaced all the same."""
        parent = os.path.dirname(path)
        if parent == path or passes_a_link_inside(parent):
            return parent != path
        return os.path.islink(path) and (
            inside(real(parent)) or passes_a_link_inside(os.path.join(real(parent), os.readlink(path)))
        )

    for source in inputs:
        start = os.path.join(os.getcwd(), source)
        for path in (start, *(_links_below(start, target) if os.path.exists(target) else ())):
            if inside(real(path)) or (os.path.exists(path) and passes_a_link_inside(path)):
                raise InputError(f"the output {out} would overwrite the input {path}; choose another place")


def _links_below(top: str, out: str) -> Iterator[str]:
    """The links in a folder and in the folders that they lead to, other than `out` and its parents."""
    waiting, visited = [top], {out}
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) in visited or not os.access(real + os.sep, os.R_OK | os.X_OK):
            continue
        visited.add(real)
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.is_symlink():
                    waiting += [entry.path] if entry.is_dir() else []
                    continue
                yield entry.path
                if os.path.isdir(entry.path) and not Path(out).is_relative_to(os.path.realpath(entry.path)):
                    waiting.append(entry.path)
