"""A fingerprint of a user's Python detector, so that its cached answers miss once it changes.

It covers the code and data that the object can reach: attributes, closures, the globals that its functions
name, tensors, the source files beside its own and of the packages that it imports, the environment variables
that its strings name, and the installed libraries. Data files are left to `surroundings`.
"""

import copyreg
import dis
import gc
import hashlib
import importlib.util
import io
import logging
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from askance.execution.hashing import code_fingerprint, file_sha256, fingerprint
from askance.execution.loading import Loading
from askance.execution.named_files import named_files
from askance.execution.surroundings import MOST_FILES, Surroundings, file_state, library_folders
from askance.models.torch_modules import names_in

_OURS = ("askance", "__main__")
_MOST_OBJECTS = 2_000_000
_WITHOUT_BEARING = (type(threading.Lock()), type(threading.RLock()), logging.Logger, logging.Handler)


class _OpaqueError(Exception):
    """Part of the detector keeps its state where Python cannot see it."""


def _users_file(module_name: str | None) -> Path | None:
    """The source of a module that is not installed as a library."""
    file = getattr(sys.modules.get(module_name or ""), "__file__", None)
    return None if file is None or file.startswith(library_folders()) else Path(file)


def _is_users(module_name: str | None) -> bool:
    package = (module_name or "").partition(".")[0]
    unlisted = package not in sys.modules or package == "__main__"
    return package != "askance" and (unlisted or _users_file(module_name) is not None)


def _users_sources(package: str) -> list[Path]:
    """The source files of a top-level module, which need not be imported yet, unless it is a library."""
    spec = importlib.util.find_spec(package) if package.isidentifier() and package not in _OURS else None
    if spec is None:
        return []
    places = spec.submodule_search_locations or [spec.origin or ""]
    paths = [
        Path(place)
        for place in places
        if Path(place).is_absolute() and not place.startswith(library_folders())
    ]
    files = (file for path in paths for file in ([path] if path.is_file() else path.rglob("*")))
    return [file for file in files if file.suffix in (".py", ".so", ".pyd")]


def _has_no_bearing(value: object) -> bool:
    """Locks, loggers and files that are only written cannot be looked into, and change no answer."""
    mode = getattr(value, "mode", "") if isinstance(value, io.IOBase) else ""
    return isinstance(value, _WITHOUT_BEARING) or mode in ("w", "wb", "a", "ab")


class _Walk:
    def __init__(self) -> None:
        self.strings: set[str] = set()
        self.modules: set[str] = set()
        self.imports: set[str] = set()
        self.library_files: set[str] = set()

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
        elif _has_no_bearing(value):
            return
        elif type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
            yield from (value.py_func, value.targetoptions)
        elif hasattr(value, "__wrapped__"):
            yield from (value.__wrapped__, type(value), getattr(value, "__dict__", None))
            if hasattr(value, "cache_info") and _is_users(value.__module__):
                # The only way to what `functools.cache` has kept, such as a model loaded on first use.
                yield [kept for kept in gc.get_referents(value) if not isinstance(kept, type)]
        elif type(value).__name__ != "_lru_list_elem":
            yield from self._instance(value)

    def _definition(self, value: ModuleType | FunctionType | type) -> Iterator[object]:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        yield f"{module}.{value.__name__}".encode()
        if isinstance(value, FunctionType):
            # A library's decorator may close over the user's function.
            yield [cell.cell_contents for cell in value.__closure__ or ()]
        if not _is_users(module):
            if not module.startswith("askance") and (
                file := getattr(sys.modules.get(module), "__file__", None)
            ):
                self.library_files.add(file)
            return
        self.modules.add(module)
        if isinstance(value, FunctionType):
            named = sorted(value.__globals__.keys() & names_in(value.__code__))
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
            reduce = copyreg.dispatch_table.get(type(value))
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception as error:
            raise _OpaqueError from error
        yield type(value)
        yield (
            recipe if isinstance(recipe, str) else [list(p) if isinstance(p, Iterator) else p for p in recipe]
        )

    def folders(self) -> set[Path]:
        return {file.parent for file in map(_users_file, self.modules) if file is not None}

    def sources(self) -> Iterator[object]:
        """The code that it could import or call later."""
        files = {file for folder in self.folders() for file in folder.glob("*.py")}
        for package in {name.partition(".")[0] for name in self.modules | self.imports}:
            with suppress(ValueError):
                files.update(_users_sources(package))
        yield from (file_sha256(file) for file in sorted(files) if file.is_file())
        # A library may be the user's own, edited in place or installed again under the same version.
        yield [file_state(file) for file in sorted(self.library_files)]
        for folder in library_folders():
            yield [file_state(record) for record in sorted(Path(folder).glob("*.dist-info/RECORD"))]

    def variables(self) -> dict[str, str]:
        """The environment variables whose names its strings give, whole or in part."""
        stems = tuple(text for text in self.strings if len(text) > 2 and text.isupper())
        return {
            name: value
            for name, value in sorted(os.environ.items())
            if name in self.strings or name.startswith(stems) or name.endswith(stems)
        }


@dataclass(frozen=True)
class UserCode:
    fingerprint: str
    surroundings: Surroundings


def inspect_user_code(detector: object, loading: Loading | None = None) -> UserCode | None:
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
    if loading:
        digest.update(loading.code)
        walk.strings |= loading.strings()
    variables = walk.variables()
    named = named_files({*walk.strings, *variables.values()}, {Path.cwd(), *walk.folders()})
    if loading:
        named = (named | loading.files_read()) - loading.logs()
    if len(named) > MOST_FILES:
        return None
    return UserCode(
        fingerprint(digest.hexdigest(), *walk.sources(), variables, code_fingerprint("")),
        Surroundings({str(path): file_state(path) for path in named}),
    )
