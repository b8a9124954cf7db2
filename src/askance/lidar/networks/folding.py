"""Folding batch norms into the layers before them."""

from itertools import pairwise

import torch
from torch import nn

from askance.lidar.networks.sparse.layers import SparseConv

_LINEAR = nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d | SparseConv


@torch.no_grad()
def fold_norms(network: nn.Module) -> None:
    """Wherever a batch norm follows a linear layer in a sequence, leave one layer that does both."""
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
