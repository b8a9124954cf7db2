"""Reads pickles of plain data and NumPy arrays, such as OpenPCDet's info files, without running any code.

Even NumPy's own unpickling functions are not called, because a forged dtype can make them take raw bytes
for object pointers. Small replacements build the arrays with NumPy's checked constructors.
"""

import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from askance.arrays import Array
from askance.errors import as_input_error

_PLAIN_DTYPE = re.compile(r"[biufcSUO][0-9]{1,6}")


class _Dtype:
    def __init__(self, code: str, *_flags: object) -> None:
        if not _PLAIN_DTYPE.fullmatch(code):
            raise pickle.UnpicklingError(f"arrays of type {code!r} are not supported")
        self._dtype = np.dtype(object if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._dtype = self._dtype.newbyteorder(state[1])

    def array(self, content: Any, shape: Any, order: Any = "C") -> Array:
        if self._dtype.hasobject:
            return np.fromiter(_with_arrays(content, {}), object).reshape(shape)
        flat = np.frombuffer(content, self._dtype) if len(content) else np.empty(0, self._dtype)
        return flat.reshape(shape, order=order).astype(self._dtype.newbyteorder("="))


class _PendingArray:
    """A pickle creates an empty array and fills it later. This holds its place until loading ends."""

    def __init__(self, *_empty: object) -> None:
        self.array: Array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, content = state[-4:]
        self.array = _Dtype.array(dtype, content, shape, "F" if fortran else "C")


def _from_buffer(content: bytes, dtype: _Dtype, shape: Any, order: str) -> _PendingArray:
    pending = _PendingArray()
    pending.array = _Dtype.array(dtype, content, shape, order)
    return pending


def _scalar(dtype: _Dtype, content: bytes) -> Any:
    return _Dtype.array(dtype, content, ())[()] if content else dtype._dtype.type()


def _latin1(text: str = "", _encoding: str = "latin1") -> bytes:
    """Protocol 2 stores bytes as a call that encodes text."""
    return text.encode("latin1")


def _path(*parts: str) -> str:
    return "/".join(parts).replace("//", "/", 1) if parts[:1] == ("/",) else "/".join(parts)


#: What is called in place of each name in a pickle. NumPy 2 renamed `core`.
_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _PendingArray,
    **{f"numpy.{core}.multiarray._reconstruct": _PendingArray for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _from_buffer for core in ("core", "_core")},
    "_codecs.encode": _latin1,
    "__builtin__.bytes": _latin1,
    "collections.OrderedDict": dict,
    "collections.Counter": dict,
    "__builtin__.set": set,
    "builtins.set": set,
    "pathlib.PosixPath": _path,
    "pathlib._local.PosixPath": _path,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        replacement = _REPLACEMENTS.get(f"{module}.{name}")
        if replacement is None:
            raise pickle.UnpicklingError(f"it names {module}.{name}, and Askance runs no code from a file")
        # A pickle can set attributes on what it names, so it gets a wrapper and not the original.
        return lambda *arguments: replacement(*arguments)


def _with_arrays(value: Any, seen: dict[int, Any]) -> Any:
    """`value` with each `_PendingArray` replaced by its array. Shared containers are visited once."""
    kind = type(value)
    if kind is _PendingArray:
        return value.array
    if kind is not dict and kind is not list and kind is not tuple:
        return value
    if id(value) not in seen:
        if kind is dict:
            seen[id(value)] = {key: _with_arrays(item, seen) for key, item in value.items()}
        else:
            seen[id(value)] = kind([_with_arrays(item, seen) for item in value])
    return seen[id(value)]


def read_pickle(path: Path) -> Any:
    """The dicts, lists, tuples, sets, text, numbers and NumPy arrays and scalars in a pickle file.

    Paths come back as text. A file that names any other class or function is refused.
    """
    # A damaged pickle can raise nearly anything.
    with path.open("rb") as file, as_input_error(f"{path} is not a pickle of plain data", Exception):
        return _with_arrays(_Unpickler(file).load(), {})
