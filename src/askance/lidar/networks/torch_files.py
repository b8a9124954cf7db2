"""The tensors in PyTorch's two file formats.

`torch.load` runs no code with `weights_only`, but it allocates whatever a file claims, reads only pickle
protocol 2, checks no checksum, and leaves a tensor uninitialised if its values are absent.
"""

import io
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from askance.io.pickles import unpickled

_OLD_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
_STORAGES = {
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


class _Stored(NamedTuple):
    """A tensor whose values have not been read."""

    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_STAND_INS: dict[str, Callable[..., Any]] = {
    **{f"torch.{name}Storage": lambda dtype=dtype: dtype for name, dtype in _STORAGES.items()},
    **dict.fromkeys(map(str, _STORAGES.values()), str),
    "torch._utils._rebuild_tensor_v2": lambda *parts: _Stored(*parts[:4]),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.Size": tuple,
    "torch.device": lambda kind, *_: kind,
}


class TorchFile:
    """Opening one raises ValueError, or an error of `pickle` or `zipfile`, if the file is unsound."""

    def __init__(self, path: Path) -> None:
        self._size = path.stat().st_size
        self._types: dict[str, torch.dtype] = {}
        self._values: Callable[[str], bytes]
        with path.open("rb") as file:
            opening = file.read(32)
        if not opening.startswith(b"PK") and _OLD_MAGIC not in opening:
            raise ValueError("it starts like neither")
        #: What was saved, with placeholders for `tensors` to read.
        self.content = (self._zipped if opening.startswith(b"PK") else self._old)(path.read_bytes())

    def _storage(self, record: tuple[Any, ...]) -> Any:
        _, storage_type, key, _device, _length, *view = record
        if any(view):
            raise ValueError("it is from before PyTorch 0.4")
        self._types[key] = storage_type()
        return key

    def _zipped(self, data: bytes) -> Any:
        archive = zipfile.ZipFile(io.BytesIO(data))
        entries = archive.infolist()
        if any(entry.compress_type for entry in entries) or sum(e.compress_size for e in entries) > len(data):
            raise ValueError("it is a compressed archive; unpack it")
        folder = entries[0].filename.partition("/")[0]
        self._values = lambda key: archive.read(f"{folder}/data/{key}")
        return unpickled(archive.read(f"{folder}/data.pkl"), 0, _STAND_INS, self._storage)[0]

    def _old(self, data: bytes) -> Any:
        """Three pickles of a header, the content, the storages' keys, and each one's length and values."""
        at, parts, places = 0, [], {}
        for _ in range(5):
            part, at = unpickled(data, at, _STAND_INS, self._storage)
            parts.append(part)
        for key in parts[4]:
            size = int.from_bytes(data[at : at + 8], "little") * self._types[key].itemsize
            places[key], at = slice(at + 8, at + 8 + size), at + 8 + size
        if at > len(data) or places.keys() != self._types.keys():
            raise ValueError("it is cut short")
        self._values = lambda key: data[places[key]]
        return parts[3]

    def tensors(self, named: dict[Any, Any]) -> dict[Any, Any]:
        """`named`, a part of the content, with its tensors read. An optimiser's, elsewhere, never are."""
        stored = {name: value for name, value in named.items() if isinstance(value, _Stored)}
        if sum(math.prod(map(float, value.shape)) for value in stored.values()) > self._size:
            raise ValueError("its tensors claim more values than it holds")
        storages = {key: self._flat(key) for key in {value.key for value in stored.values()}}
        return named | {
            name: storages[key].as_strided(shape, strides, offset)
            for name, (key, offset, shape, strides) in stored.items()
        }

    def _flat(self, key: str) -> Tensor:
        values = bytearray(self._values(key))
        return torch.frombuffer(values, dtype=self._types[key]) if values else torch.empty(0)
