"""Builds a network from a weights file, and saves one. Every tensor must be present with the right shape."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from askance.errors import InputError
from askance.io.documents import validated
from askance.lidar.networks.architectures import build_network, stock_settings
from askance.lidar.networks.checkpoints.files import WeightFile, read_weights, write_weights
from askance.lidar.networks.checkpoints.missing_config import (
    config_of_run,
    stock_model,
    trained_on_full_scans,
)
from askance.lidar.networks.checkpoints.openpcdet_config import read_openpcdet_config
from askance.lidar.networks.network import Network
from askance.lidar.networks.settings import NetworkSettings
from askance.lidar.networks.sparse.layers import SparseConv
from askance.limits import check_limit

MAX_PARAMETERS = 1_000_000_000
# The axes of a sparse weight (in, out, z, y, x) here and in spconv 2, in spconv 1, and in 2.1's native mode.
_LAYOUTS = ("ozyxi", "zyxio", "zyxoi")
# Counters that do not affect the boxes.
_OPTIONAL = ("global_step", "num_batches_tracked")
_GIVE_CONFIG = "give the YAML file that it was trained with, as WEIGHTS@CONFIG"


def _settings(file: WeightFile, path: Path, config: Path | None) -> tuple[NetworkSettings, str]:
    """The network's settings, and the error text to use if the tensors do not fit them."""
    if config is not None:
        return read_openpcdet_config(config), f"does not fit {config}"
    if file.settings is not None:
        architecture = file.settings.get("architecture") if isinstance(file.settings, dict) else None
        return validated(type(stock_settings(str(architecture))), file.settings, path), "is damaged"
    settings = stock_model(file.tensors, path)
    return settings, f"is not the stock KITTI {settings.architecture} model, so {_GIVE_CONFIG}"


class _Uninitialised(torch.overrides.TorchFunctionMode):
    """Skips weight initialisation, which on the meta device would import PyTorch's whole compiler."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__module__", None) == "torch.nn.init":
            return args[0] if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


def _sparse_names(network: Network) -> list[str]:
    return [f"{name}.weight" for name, layer in network.named_modules() if isinstance(layer, SparseConv)]


def _with_layout(tensors: dict[str, Tensor], names: list[str], old: str, new: str) -> dict[str, Tensor]:
    axes = [old.index(axis) for axis in new]
    return {
        name: value.permute(axes) if name in names and value.ndim == 5 else value
        for name, value in tensors.items()
    }


def _sparse_layout(tensors: dict[str, Tensor], wanted: dict[str, Tensor], names: list[str]) -> str:
    """The layout in which the most sparse weights have the right shape. Square weights fit several."""

    def fitting(layout: str) -> int:
        permuted = _with_layout(wanted, names, _LAYOUTS[0], layout)
        return sum(name in tensors and tensors[name].shape == permuted[name].shape for name in names)

    return max(_LAYOUTS, key=fitting)


def _faults(tensors: dict[str, Tensor], wanted: dict[str, Tensor]) -> list[str]:
    faults = []
    for name, model in wanted.items():
        if name.endswith(_OPTIONAL):
            continue
        if name not in tensors:
            faults.append(f"{name} is missing")
        elif tensors[name].shape != model.shape:
            faults.append(f"{name} has shape {tuple(tensors[name].shape)}, not {tuple(model.shape)}")
    return faults + [f"{name} belongs to no layer" for name in tensors if name not in wanted]


def _checked(name: str, value: Tensor, model: Tensor, path: Path) -> Tensor:
    unusual = value.is_complex() or value.is_quantized or value.is_meta or value.layout != torch.strided
    if unusual or value.is_floating_point() != model.is_floating_point():
        raise InputError(f"{path}: {name} is not a plain tensor of type {model.dtype}")
    value = value.detach().to(model.dtype, memory_format=torch.contiguous_format, copy=True)
    if not value.isfinite().all() or (name.endswith("running_var") and (value < 0).any()):
        raise InputError(f"{path}: {name} holds NaN or impossible values; its training may have diverged")
    return value


def load_network(weights: Path, config: Path | None = None) -> Network:
    """A float32 network on the CPU, in evaluation mode and ready to train.

    Its settings come from the first of these: OpenPCDet's YAML file `config`; the weights file itself, if
    Askance wrote it; the YAML file of the run whose folder it is in; the stock KITTI model of its shapes.
    """
    file = read_weights(weights)
    if config is None and file.settings is None:
        config = config_of_run(weights)
    settings, mismatch = _settings(file, weights, config)
    # Shapes only, so that settings which claim huge layers cost nothing.
    with torch.device("meta"), _Uninitialised():
        network = build_network(settings)
    wanted, sparse = network.state_dict(), _sparse_names(network)
    check_limit(
        sum(value.numel() for value in wanted.values()), MAX_PARAMETERS, "parameters", config or weights
    )
    network.sparse_layout = _sparse_layout(file.tensors, wanted, sparse)
    tensors = _with_layout(file.tensors, sparse, network.sparse_layout, _LAYOUTS[0])
    if faults := _faults(tensors, wanted):
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise InputError(f"{weights} {mismatch}: {'; '.join(faults[:3])}{more}")
    for name, model in wanted.items():
        if name.endswith(_OPTIONAL) and (name not in tensors or tensors[name].shape != model.shape):
            tensors[name] = torch.zeros(model.shape, dtype=model.dtype)
    state = {name: _checked(name, tensors[name], model, weights) for name, model in wanted.items()}
    if config is None and file.settings is None and trained_on_full_scans(state):
        raise InputError(
            f"{weights} {mismatch}: it was trained on points all round the sensor, not just ahead"
        )
    network.load_state_dict(state, assign=True)
    return network.eval()


def save_network(network: Network, path: Path, half: bool = False, training: Any = None) -> None:
    """Write `.pth`, which OpenPCDet loads too, or `.safetensors`. Both carry the settings.

    `half` stores the weight matrices in float16. `training` records the options of the run.
    """
    tensors = {name: value.detach().cpu() for name, value in network.state_dict().items()}
    if path.suffix != ".safetensors":
        tensors = _with_layout(tensors, _sparse_names(network), _LAYOUTS[0], network.sparse_layout)
    for name, value in tensors.items():
        narrow = half and value.ndim > 1 and value.is_floating_point()
        tensors[name] = (value.half() if narrow else value).clone(memory_format=torch.contiguous_format)
        if not tensors[name].isfinite().all():
            raise InputError(f"{path} was not written: {name} holds NaN or infinite values")
    write_weights(path, WeightFile(tensors, network.settings.model_dump(mode="json")), training)
