"""Reading pickles of plain data and NumPy arrays, without running anything that they name.

Even NumPy's own reconstructors are kept away from the file: the state of a forged dtype can make raw bytes
pass for object pointers. Stand-ins take their place and use only checked constructors.
"""

import io
import pickle
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np

from askance.arrays import Array, Ints
from askance.errors import InputError
from askance.geometry.jit import kernel

_PLAIN_DTYPE = re.compile(r"[biufcSUO][0-9]{1,6}")
_STOP, _NAMING = ord(pickle.STOP), tuple(pickle.GLOBAL + pickle.INST)
_RESERVING = tuple(pickle.PUT + pickle.LONG_BINPUT + pickle.FRAME)
# The bytes of a length, for pickletools' codes -2 to -5.
_LENGTH_BYTES = (1, 4, 4, 8)


class _Dtype:
    def __init__(self, code: str, *_flags: object) -> None:
        if not _PLAIN_DTYPE.fullmatch(code):
            raise pickle.UnpicklingError(f"arrays of type {code!r} are not supported")
        self._dtype = np.dtype(object if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._dtype = self._dtype.newbyteorder(state[1])

    def array(self, content: Any, shape: Any, order: Any = "C") -> Array:
        if self._dtype.hasobject:
            return np.fromiter(content, object).reshape(shape)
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


#: What may be called in place of each NumPy name in a pickle. NumPy 2 renamed `core`.
NUMPY_STAND_INS: dict[str, Any] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _PendingArray,
    **{f"numpy.{core}.multiarray._reconstruct": _PendingArray for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _from_buffer for core in ("core", "_core")},
}
_STAND_INS = {
    **NUMPY_STAND_INS,
    "_codecs.encode": _latin1,
    "__builtin__.bytes": _latin1,
    "collections.OrderedDict": dict,
    "__builtin__.set": set,
    "builtins.set": set,
    "pathlib.PosixPath": _path,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module}.{name}")
        if stand_in is None:
            raise pickle.UnpicklingError(
                f"it names {module}.{name}, and Askance runs no code from a data file"
            )
        # A pickle can set attributes on what it names, so it gets a throwaway.
        return lambda *arguments: stand_in(*arguments)


def _argument_sizes() -> Ints:
    """By opcode, the bytes of its argument, or pickletools' negative code for a size that varies."""
    sizes = np.zeros(256, np.int64)
    for opcode in pickletools.opcodes:
        sizes[ord(opcode.code)] = opcode.arg.n if opcode.arg else 0
    return sizes


@kernel
def _claims_fit(data: Array, sizes: Ints) -> bool:
    """Whether no length or memo index exceeds the file. Python's unpickler would allocate for it first."""
    at = 0
    while at < len(data) and data[at] != _STOP:
        opcode, size, number = data[at], sizes[data[at]], 0.0
        at += 1
        if size == pickletools.UP_TO_NEWLINE:
            # Protocol 0 spells numbers in decimal, and a name takes two lines.
            for _ in range(2 if opcode in _NAMING else 1):
                while at < len(data) and data[at] != 10:
                    number = number * 10 + data[at] - 48 if 48 <= data[at] <= 57 else number
                    at += 1
                at += 1
        else:
            width = size if size >= 0 else _LENGTH_BYTES[-2 - size]
            for byte in data[at : at + width][::-1]:
                number = number * 256 + byte
            at += width
        if (size < -1 or opcode in _RESERVING) and number > len(data):
            return False
        at += int(number) if size < -1 else 0
    return True


def _finished(value: Any, seen: dict[int, Any]) -> Any:
    """`value` with its arrays in place. What the pickle shares is visited once."""
    kind = type(value)
    if kind is _PendingArray:
        return value.array
    if kind is not dict and kind is not list and kind is not tuple:
        return value
    if id(value) not in seen:
        if kind is dict:
            seen[id(value)] = {key: _finished(item, seen) for key, item in value.items()}
        else:
            seen[id(value)] = kind([_finished(item, seen) for item in value])
    return seen[id(value)]


def read_pickle(path: Path) -> Any:
    """The dicts, lists, tuples, sets, text, numbers and NumPy arrays and scalars in a pickle file.

    Paths come back as text. A file that names any other class or function is refused.
    """
    data = path.read_bytes()
    if not _claims_fit(np.frombuffer(data, np.uint8), _argument_sizes()):
        raise InputError(f"{path} is not a pickle, or is cut short or damaged")
    try:
        return _finished(_Unpickler(io.BytesIO(data)).load(), {})
    except Exception as error:
        raise InputError(f"{path} is not a pickle of plain data: {error}") from error
