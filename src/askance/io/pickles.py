"""Reading pickles of plain data and NumPy arrays, without running anything that they name.

Even NumPy's own reconstructors are kept away from the file: the state of a forged dtype can make raw bytes
pass for object pointers. Stand-ins take their place and use only checked constructors.
"""

import io
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from askance.arrays import Array
from askance.errors import InputError
from askance.io.pickle_checks import checked_end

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
            return np.fromiter(_finished(content, {}), object).reshape(shape)
        flat = np.frombuffer(content, self._dtype) if len(content) else np.empty(0, self._dtype)
        return flat.reshape(shape, order=order).astype(self._dtype.newbyteorder("="))


class _PendingArray:
    """A pickle makes an array first and fills it later, so the array replaces this once loading ends."""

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
    """How protocol 2 spells bytes."""
    return text.encode("latin1")


def _path(*parts: str) -> str:
    return "/".join(parts).replace("//", "/", 1) if parts[:1] == ("/",) else "/".join(parts)


#: What is called in place of each name in a pickle. NumPy 2 renamed `core`.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _PendingArray,
    **{f"numpy.{core}.multiarray._reconstruct": _PendingArray for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _from_buffer for core in ("core", "_core")},
    "_codecs.encode": _latin1,
    "__builtin__.bytes": _latin1,
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": dict,
    "__builtin__.set": set,
    "builtins.set": set,
    "pathlib.PosixPath": _path,
    "pathlib._local.PosixPath": _path,
}


class NamesCodeError(pickle.UnpicklingError):
    """The pickle names a class or function that has no stand-in."""


class _Unpickler(pickle.Unpickler):
    stand_ins: Mapping[str, Callable[..., Any]]
    stored: Callable[[Any], Any] | None

    def find_class(self, module: str, name: str) -> Any:
        stand_in = self.stand_ins.get(f"{module}.{name}")
        if stand_in is None:
            raise NamesCodeError(f"it names {module}.{name}, and Askance runs no code from a file")
        # A pickle can set attributes on what it names, so it gets a throwaway.
        return lambda *arguments: stand_in(*arguments)

    def persistent_load(self, record: Any) -> Any:
        if self.stored is None:
            raise pickle.UnpicklingError("it refers to values outside it")
        return self.stored(record)


def _finished(value: Any, seen: dict[int, Any]) -> Any:
    """`value` with its arrays in place. What the pickle shares is visited once."""
    kind = type(value)
    if kind is _PendingArray:
        return value.array
    if kind is not dict and kind is not list and kind is not tuple and kind is not OrderedDict:
        return value
    if id(value) not in seen:
        if kind is dict or kind is OrderedDict:
            seen[id(value)] = {key: _finished(item, seen) for key, item in dict.items(value)}
        else:
            seen[id(value)] = kind([_finished(item, seen) for item in value])
    return seen[id(value)]


def unpickled(
    data: bytes,
    start: int = 0,
    stand_ins: Mapping[str, Callable[..., Any]] | None = None,
    stored: Callable[[Any], Any] | None = None,
) -> tuple[Any, int]:
    """The pickle at `start`, and where it ends. `stored` stands in for what lies outside it."""
    end = checked_end(data, start)
    unpickler = _Unpickler(io.BytesIO(data[start:end]))
    unpickler.stand_ins, unpickler.stored = {**_STAND_INS, **(stand_ins or {})}, stored
    return _finished(unpickler.load(), {}), end


def read_pickle(path: Path) -> Any:
    """The dicts, lists, tuples, sets, text, numbers and NumPy arrays and scalars in a pickle file.

    Paths come back as text. A file that names any other class or function is refused.
    """
    data = path.read_bytes()
    try:
        return unpickled(data)[0]
    except Exception as error:
        raise InputError(f"{path} is not a pickle of plain data: {error}") from error
