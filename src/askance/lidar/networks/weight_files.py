"""Named tensors, with or without our settings, in PyTorch's two formats and in safetensors."""

import json
import pickle
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from askance.errors import InputError
from askance.io.documents import check_format
from askance.io.pickles import NUMPY_STAND_INS
from askance.runs.output import whole_file

FORMAT, FORMAT_VERSION = "askance-lidar-network", 1
SUFFIXES = (".pth", ".pt", ".safetensors")
_OURS = "askance"


class WeightFile(NamedTuple):
    tensors: dict[str, Tensor]
    #: None unless Askance wrote the file.
    settings: Any = None


def _read_pickled(path: Path) -> tuple[Any, Any]:
    stand_ins: list[Any] = [(stand_in, name) for name, stand_in in NUMPY_STAND_INS.items()]
    try:
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        named = (
            re.search(r"GLOBAL ([\w.]+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        )
        if named:
            raise InputError(
                f"{path} names {named[1]}, and Askance runs no code from a weights file"
            ) from error
        raise InputError(
            f"{path} is not a PyTorch or safetensors checkpoint, or is cut short or damaged"
        ) from error
    if not isinstance(content, dict):
        return content, None
    return content.get("model_state", content), content.get(_OURS)


def _read_safetensors(path: Path) -> tuple[Any, Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, (file.metadata() or {}).get(_OURS)  # noqa: SIM118
    except safetensors.SafetensorError as error:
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
        raise InputError(f"{path} holds no 'model_state' of named tensors, as an OpenPCDet checkpoint does")
    # DistributedDataParallel adds a prefix.
    return WeightFile({name.removeprefix("module."): value for name, value in entries}, settings)


def write_weights(path: Path, content: WeightFile) -> None:
    if path.suffix not in SUFFIXES:
        raise InputError(f"{path}: name a file that ends in .pth or .safetensors")
    document = json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, "settings": content.settings})
    with whole_file(path) as partial, partial.open("wb") as file:
        if path.suffix == ".safetensors":
            file.write(safetensors.torch.save(content.tensors, {_OURS: document}))
        else:
            # Every PyTorch reads the old format, also those from before 1.6 that spconv 1 is built for.
            checkpoint = {"epoch": 0, "it": 0, "model_state": content.tensors, "optimizer_state": None}
            checkpoint |= {"version": _OURS, _OURS: document}
            torch.save(checkpoint, file, _use_new_zipfile_serialization=False)
