"""Named tensors, with or without our settings, in PyTorch's two formats and in safetensors."""

import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from askance.errors import InputError
from askance.io.documents import check_format
from askance.io.output import whole_file
from askance.io.pickles import NamesCodeError
from askance.lidar.networks.torch_files import TorchFile

FORMAT, FORMAT_VERSION = "askance-lidar-network", 1
_SUFFIXES = (".pth", ".pt", ".safetensors")
OTHER_MODELS = "run other models as python:module:factory or cmd:COMMAND"
_OURS = "askance"


class WeightFile(NamedTuple):
    tensors: dict[str, Tensor]
    #: None unless Askance wrote the file.
    settings: Any = None


def _read_pickled(path: Path) -> tuple[Any, Any]:
    try:
        file = TorchFile(path)
        content = file.content if isinstance(file.content, dict) else {}
        state = content.get("model_state", content)
        return file.tensors(state) if isinstance(state, dict) else None, content.get(_OURS)
    except NamesCodeError as error:
        raise InputError(f"{path}: {error}. Save it again with nothing but its 'model_state'") from error
    except Exception as error:
        raise InputError(f"{path} is not a whole PyTorch or safetensors checkpoint: {error}") from error


def _read_safetensors(path: Path) -> tuple[Any, Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, (file.metadata() or {}).get(_OURS)  # noqa: SIM118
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
    """Nothing that the file names is run."""
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    tensors, document = (_read_safetensors if is_safetensors else _read_pickled)(path)
    settings = None if document is None else _settings(document, path)
    entries = tensors.items() if isinstance(tensors, dict) else ()
    if not entries or not all(isinstance(name, str) and isinstance(value, Tensor) for name, value in entries):
        raise InputError(
            f"{path} holds no 'model_state' of named tensors, as an OpenPCDet checkpoint does; {OTHER_MODELS}"
        )
    # DistributedDataParallel adds a prefix.
    return WeightFile({name.removeprefix("module."): value for name, value in entries}, settings)


def check_suffix(path: Path) -> None:
    if path.suffix not in _SUFFIXES:
        raise InputError(f"{path}: name a file that ends in .pth or .safetensors")


def _pickled(tensors: dict[str, Tensor], document: str) -> bytes:
    checkpoint = {"epoch": 0, "it": 0, "model_state": tensors, "optimizer_state": None}
    file = io.BytesIO()
    # Every PyTorch reads the old format, also those from before 1.6 that spconv 1 is built for.
    torch.save(checkpoint | {"version": _OURS, _OURS: document}, file, _use_new_zipfile_serialization=False)
    return file.getvalue()


def write_weights(path: Path, content: WeightFile) -> None:
    check_suffix(path)
    document = json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, "settings": content.settings})
    # In memory first, since neither library reports a full disk as an OSError.
    if path.suffix == ".safetensors":
        packed = safetensors.torch.save(content.tensors, {_OURS: document})
    else:
        packed = _pickled(content.tensors, document)
    with whole_file(path) as partial:
        partial.write_bytes(packed)
