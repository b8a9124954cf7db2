"""The base class of all architectures, and the batch of clouds that they take."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from askance.arrays import Floats
from askance.lidar.networks.settings import NetworkSettings
from askance.lidar.networks.sparse.layers import SparseConv
from askance.lidar.networks.suppression import ScoredBoxes, suppress
from askance.models.devices import Runtime

_LINEAR = nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d | SparseConv


@dataclass(frozen=True, eq=False)
class Clouds:
    """A batch of point clouds, concatenated."""

    #: (N, fields) float32.
    points: Tensor
    #: The number of points in each cloud.
    lengths: tuple[int, ...]

    @classmethod
    def of(cls, clouds: Sequence[Floats]) -> "Clouds":
        return cls(torch.from_numpy(np.concatenate(clouds, dtype=np.float32)), tuple(map(len, clouds)))

    def __len__(self) -> int:
        return len(self.lengths)

    def pin_memory(self) -> "Clouds":
        return Clouds(self.points.pin_memory(), self.lengths)

    def to(self, device: torch.device | str, non_blocking: bool = True) -> "Clouds":
        to_gpu = torch.device(device).type != "cpu"
        return Clouds(self.points.to(device, non_blocking=non_blocking and to_gpu), self.lengths)

    def frames(self) -> Tensor:
        """(N,): the cloud that each point belongs to."""
        lengths = torch.tensor(self.lengths).to(self.points.device, non_blocking=True)
        return torch.repeat_interleave(lengths, output_size=len(self.points))


class Network(nn.Module):
    """A detector's layers. `forward(clouds)` gives the raw outputs that training needs."""

    #: The settings for KITTI. Saved settings are read as the same class.
    stock: ClassVar[NetworkSettings]

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        #: The order of the axes of sparse weights in the loaded checkpoint. A saved `.pth` keeps it.
        self.sparse_layout = "ozyxi"

    def candidates(self, clouds: Clouds) -> ScoredBoxes:
        """Each cloud's boxes before the score threshold and NMS, in any order."""
        raise NotImplementedError

    @torch.no_grad()
    def detect(self, clouds: Clouds) -> ScoredBoxes:
        return suppress(self.candidates(clouds), self.settings.suppression)

    def freeze(self, runtime: Runtime) -> None:
        """Prepare for fast inference on `runtime`. Afterwards the network cannot be trained or saved."""
        self.eval().requires_grad_(False)
        fold_norms(self)
        self.to(runtime.device)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                layer.to(runtime.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


@torch.no_grad()
def fold_norms(network: nn.Module) -> None:
    """Fold each batch norm that follows a linear layer in an `nn.Sequential` into that layer."""
    for sequence in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, (layer, norm) in enumerate(pairwise(list(sequence)), 1):
            if not isinstance(layer, _LINEAR) or not isinstance(norm, nn.modules.batchnorm._BatchNorm):
                continue
            transposed = isinstance(layer, nn.ConvTranspose2d)
            if norm.running_mean is None or norm.running_var is None or (transposed and layer.groups != 1):
                continue
            layer.weight, layer.bias = nn.utils.fuse_conv_bn_weights(
                layer.weight,
                layer.bias,
                norm.running_mean,
                norm.running_var,
                norm.eps,
                norm.weight,
                norm.bias,
                transposed,
            )
            sequence[index] = nn.Identity()
