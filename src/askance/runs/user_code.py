"""A fingerprint of a user's Python detector, so that its cached answers miss once it changes.

It covers the code and data that the object can reach: attributes, closures, the globals that its functions
name, tensors, the source files beside its own and of the packages that it imports, the
environment variables and files that any of its strings name, and the versions of installed libraries.
"""

import dis
import functools
import hashlib
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from askance.runs.hashing import code_fingerprint, file_sha256, fingerprint

# A detector that names such a file is most likely logging to it.
_LOG_SUFFIXES = ("", ".log", ".txt", ".csv", ".jsonl", ".out")
_OURS = ("askance", "__main__")
# Larger files, such as weights, are told apart by their size and time of change.
_MOST_HASHED_BYTES = 1_000_000
_MOST_OBJECTS = 2_000_000


class _OpaqueError(Exception):
    """Part of the detector keeps its state where Python cannot see it."""


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def _users_file(module_name: str | None) -> Path | None:
    """The source of a module that is not installed as a library."""
    file = getattr(sys.modules.get(module_name or ""), "__file__", None)
    return None if file is None or file.startswith(_library_folders()) else Path(file)


def _is_users(module_name: str | None) -> bool:
    package = (module_name or "").partition(".")[0]
    unlisted = package not in sys.modules or package == "__main__"
    return package != "askance" and (unlisted or _users_file(module_name) is not None)


def _names_in(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _users_sources(package: str) -> list[Path]:
    """The source files of a top-level module, which need not be imported yet, unless it is a library."""
    spec = importlib.util.find_spec(package) if package.isidentifier() and package not in _OURS else None
    if spec is None:
        return []
    places = spec.submodule_search_locations or [spec.origin or ""]
    paths = [
        Path(place)
        for place in places
        if Path(place).is_absolute() and not place.startswith(_library_folders())
    ]
    return [file for path in paths for file in ([path] if path.is_file() else path.rglob("*.py"))]


def _named_files(text: str, folders: list[Path]) -> Iterator[Path]:
    """The file that a string may name or, if it is the path of a folder, the files in it."""
    for path in {folder / Path(text).expanduser() for folder in folders}:
        within = (
            path.iterdir()
            if os.sep in text.strip(os.sep) and path.is_dir() and path not in folders
            else [path]
        )
        yield from (file for file in within if file.suffix.lower() not in _LOG_SUFFIXES and file.is_file())


class _Walk:
    def __init__(self) -> None:
        self.strings: set[str] = set()
        self.modules: set[str] = set()
        self.imports: set[str] = set()

    def parts(self, value: Any) -> Iterator[object]:
        """What `value` consists of. Bytes are final; anything else is walked in its turn."""
        if isinstance(value, str | os.PathLike):
            self.strings.add(str(value))
            yield repr(value).encode()
        elif value is None or isinstance(value, bool | int | float | complex | np.generic):
            yield repr(value).encode()
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            yield fingerprint(value).encode()
        elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            yield f"{value.dtype}{value.shape}{value.device}".encode()
            yield value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        elif isinstance(value, Mapping):
            yield from (part for item in value.items() for part in item)
        elif isinstance(value, list | tuple):
            yield from value
        elif isinstance(value, set | frozenset):
            yield from sorted(value, key=repr)
        elif isinstance(value, CodeType):
            steps = dis.get_instructions(value)
            self.imports.update(step.argval for step in steps if step.opname == "IMPORT_NAME")
            yield from (value.co_code, value.co_names, value.co_consts)
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, ModuleType | FunctionType | type):
            yield from self._definition(value)
        elif hasattr(value, "__wrapped__"):
            yield from (value.__wrapped__, type(value), getattr(value, "__dict__", None))
        else:
            yield from self._instance(value)

    def _definition(self, value: ModuleType | FunctionType | type) -> Iterator[object]:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        yield f"{module}.{value.__name__}".encode()
        if isinstance(value, FunctionType):
            # A library's decorator may close over the user's function.
            yield [cell.cell_contents for cell in value.__closure__ or ()]
        if not _is_users(module):
            return
        self.modules.add(module)
        if isinstance(value, FunctionType):
            named = sorted(_names_in(value.__code__) & value.__globals__.keys())
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
            yield [value.__globals__[name] for name in named if name not in ("__builtins__", "__spec__")]
        else:
            yield getattr(value, "__bases__", None)
            yield {
                name: member
                for name, member in vars(value).items()
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
            }

    def _instance(self, value: Any) -> Iterator[object]:
        try:
            recipe = value.__reduce_ex__(4)
        except Exception as error:
            raise _OpaqueError from error
        yield type(value)
        yield (
            recipe if isinstance(recipe, str) else [list(p) if isinstance(p, Iterator) else p for p in recipe]
        )

    def surroundings(self) -> Iterator[object]:
        """What the code could read later, when it is called."""
        folders = sorted({file.parent for file in map(_users_file, self.modules) if file is not None})
        files = {file for folder in folders for file in folder.glob("*.py")}
        for package in {name.partition(".")[0] for name in self.modules | self.imports}:
            with suppress(ValueError):
                files.update(_users_sources(package))
        variables = {name: os.environ[name] for name in sorted(self.strings & os.environ.keys())}
        for text in {*self.strings, *variables.values()}:
            with suppress(OSError, ValueError, RuntimeError):
                files.update(_named_files(text, [Path.cwd(), *folders]))
        yield variables
        for file in sorted(files):
            with suppress(OSError):
                facts = file.stat()
                small = facts.st_size <= _MOST_HASHED_BYTES
                yield file_sha256(file) if small else (facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
        yield [
            sorted(path.name for path in Path(folder).glob("*.dist-info")) for folder in _library_folders()
        ]


def user_code_fingerprint(detector: object) -> str | None:
    """None if part of the detector is opaque, such as a native session or an open connection."""
    walk, digest = _Walk(), hashlib.sha256()
    # Holding each visited object keeps its id from being reused.
    visited: dict[int, tuple[int, object]] = {}
    stack: list[object] = [detector]
    try:
        while stack:
            value = stack.pop()
            if isinstance(value, bytes):
                digest.update(b"%d:%s" % (len(value), value))
            elif id(value) in visited:
                digest.update(b"@%d" % visited[id(value)][0])
            else:
                if not isinstance(value, str | int | float | tuple):
                    visited[id(value)] = len(visited), value
                parts = list(walk.parts(value))
                digest.update(b"%s(%d" % (type(value).__name__.encode(), len(parts)))
                stack += parts
                if len(stack) + len(visited) > _MOST_OBJECTS:
                    return None
    except (_OpaqueError, ValueError, RuntimeError):
        return None
    return fingerprint(digest.hexdigest(), *walk.surroundings(), code_fingerprint(""))
