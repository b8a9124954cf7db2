"""Reads and writes named tensors and Askance's settings, in PyTorch's two file formats and safetensors."""

import io
import json
import re
import zipfile
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, BinaryIO, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor, serialization

from askance.errors import InputError
from askance.io.documents import check_format
from askance.io.output import atomic_file
from askance.limits import check_limit

FORMAT, FORMAT_VERSION = "askance-lidar-network", 1
MAX_FILE_BYTES = 4_000_000_000
_SUFFIXES = (".pth", ".pt", ".safetensors")
OTHER_MODELS = "run other models as python:module:factory or cmd:COMMAND"
_ASKANCE = "askance"


class WeightFile(NamedTuple):
    tensors: dict[str, Tensor]
    #: None unless Askance wrote the file.
    settings: Any = None


class _Ignored:
    """Takes the place of each NumPy value and path in a checkpoint, such as a scheduler's learning rate.

    NumPy's own functions are not safe to allow: a forged dtype makes them take raw bytes for pointers.
    """

    def __init__(self, *_arguments: object) -> None: ...

    def __setstate__(self, _state: object) -> None: ...


# NumPy 2 renamed `core` to `_core`.
_IGNORED_NAMES = (
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *("numpy.dtype", "numpy.ndarray", "pathlib.PosixPath", "pathlib._local.PosixPath"),
)


def _check_archive(file: BinaryIO, size: int) -> None:
    """`torch.load` would inflate a compressed entry to any size, and verifies no checksum."""
    with zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > size:
            raise ValueError("it is a compressed archive; unpack it")
        if (damaged := archive.testzip()) is not None:
            raise ValueError(f"{damaged} fails its CRC check")


def _torch_load(file: BinaryIO) -> Any:
    # What the user's program has allowed would be open to this file too, and could replace `_Ignored`.
    users_globals = serialization.get_safe_globals()
    serialization.clear_safe_globals()
    try:
        with serialization.safe_globals([(_Ignored, name) for name in _IGNORED_NAMES]):
            return torch.load(file, map_location="cpu", weights_only=True)
    finally:
        serialization.add_safe_globals(users_globals)


def _read_pickled(path: Path) -> tuple[Any, Any]:
    try:
        with path.open("rb") as file:
            if file.read(2) == b"PK":
                _check_archive(file, path.stat().st_size)
            file.seek(0)
            content = _torch_load(file)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        # PyTorch wraps the cause in advice to load the file unsafely.
        cause = str(error.__context__ or error) if isinstance(error, UnpicklingError) else str(error)
        if named := re.search(r"GLOBAL (\S+)", cause):
            raise InputError(
                f"{path} names {named[1]}, and Askance runs no code from a file. "
                "Save it again with nothing but its 'model_state'"
            ) from error
        raise InputError(
            f"{path} is not a whole safetensors file, or PyTorch checkpoint in pickle protocol 2: {cause}"
        ) from error
    return (
        (content.get("model_state", content), content.get(_ASKANCE))
        if isinstance(content, dict)
        else (None, None)
    )


def _read_safetensors(path: Path) -> tuple[Any, Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            return {name: file.get_tensor(name) for name in names}, metadata.get(_ASKANCE)
    except (safetensors.SafetensorError, RuntimeError, TypeError) as error:
        raise InputError(f"{path} is not a whole safetensors file: {error}") from error


def _settings(document: Any, path: Path) -> Any:
    try:
        content = json.loads(document)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: its settings are damaged") from error
    check_format(content, FORMAT, FORMAT_VERSION, path)
    return content.get("settings") or {}


def read_weights(path: Path) -> WeightFile:
    """The tensors and settings in a file of any of the three formats. Nothing that the file names is run."""
    size = path.stat().st_size
    check_limit(size, MAX_FILE_BYTES, "bytes", path)
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    tensors, document = (_read_safetensors if is_safetensors else _read_pickled)(path)
    settings = None if document is None else _settings(document, path)
    entries = tensors.items() if isinstance(tensors, dict) else ()
    if not entries or not all(isinstance(name, str) and isinstance(value, Tensor) for name, value in entries):
        raise InputError(
            f"{path} holds no 'model_state' of named tensors, as an OpenPCDet checkpoint does; {OTHER_MODELS}"
        )
    # An expanded view stores one value for many, and would take their full size once copied.
    if sum(value.numel() for _, value in entries) > size:
        raise InputError(f"{path}: its tensors claim more values than it holds")
    # DistributedDataParallel adds a prefix.
    return WeightFile({name.removeprefix("module."): value for name, value in entries}, settings)


def check_suffix(path: Path) -> None:
    if path.suffix not in _SUFFIXES:
        raise InputError(f"{path}: name a file that ends in .pth or .safetensors")


def _pickled(tensors: dict[str, Tensor], document: str) -> bytes:
    checkpoint = {"epoch": 0, "it": 0, "model_state": tensors, "optimizer_state": None}
    file = io.BytesIO()
    # Every PyTorch reads the old format, also those from before 1.6 that spconv 1 is built for.
    torch.save(
        checkpoint | {"version": _ASKANCE, _ASKANCE: document}, file, _use_new_zipfile_serialization=False
    )
    return file.getvalue()


def write_weights(path: Path, content: WeightFile, training: Any = None) -> None:
    """`training` is a record of how the weights were made. Loading them does not need it."""
    check_suffix(path)
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "settings": content.settings}
    document = json.dumps(header | ({"training": training} if training else {}))
    # In memory first, since neither library reports a full disk as an OSError.
    if path.suffix == ".safetensors":
        packed = safetensors.torch.save(content.tensors, {_ASKANCE: document})
    else:
        packed = _pickled(content.tensors, document)
    with atomic_file(path) as partial:
        partial.write_bytes(packed)
