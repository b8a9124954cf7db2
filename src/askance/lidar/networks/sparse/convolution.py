"""The gather and matrix product that every sparse convolution comes down to, and its gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from askance.kernels.matmul import GatherMatmul
from askance.lidar.networks.gpu import has_triton
from askance.lidar.networks.sparse.sites import Rulebook

#: Features and a table in, features out.
Product = Callable[[Tensor, Tensor], Tensor]


def _pairs(column: Tensor) -> tuple[Tensor, Tensor]:
    """The input and output rows that one tap connects."""
    outputs = (column >= 0).nonzero()[:, 0]
    return column[outputs], outputs


def prepared_product(weights: Tensor, bias: Tensor | None = None, relu: bool = False) -> Product:
    """A function that applies (taps, in, out) weights to features, with the device's fastest kernel."""
    if weights.device.type == "cpu" and weights.dtype == torch.float32:
        product = GatherMatmul(
            weights.detach().numpy(), None if bias is None else bias.detach().numpy(), relu
        )
        width = weights.shape[2]
        return lambda rows, table: torch.from_numpy(
            np.ascontiguousarray(product(rows.detach().float().numpy(), table.numpy())[:, :width])
        )
    if has_triton(weights.device) and weights.dtype != torch.float64:
        from askance.lidar.networks.gpu.sparse_convolution import gathered_product

        taps = weights.contiguous()
        return lambda rows, table: gathered_product(rows.to(taps.dtype).contiguous(), table, taps, bias, relu)

    def tap_by_tap(features: Tensor, table: Tensor) -> Tensor:
        total = weights.new_zeros(table.shape[1], weights.shape[2])
        for matrix, (inputs, outputs) in zip(weights, map(_pairs, table), strict=True):
            total.index_add_(0, outputs, features.index_select(0, inputs).to(matrix.dtype) @ matrix)
        total = total if bias is None else total + bias.to(total.dtype)
        return total.relu_() if relu else total

    return tap_by_tap


def _weight_gradient(features: Tensor, table: Tensor, gradient: Tensor) -> Tensor:
    if has_triton(features.device) and features.dtype != torch.float64:
        from askance.lidar.networks.gpu.sparse_convolution import weight_gradient

        return weight_gradient(features, table, gradient)
    taps = map(_pairs, table)
    return torch.stack(
        [features.index_select(0, ins).T @ gradient.index_select(0, outs) for ins, outs in taps]
    )


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, weights: Tensor, rulebook: Rulebook) -> Tensor:
        weights = weights.to(features.dtype, memory_format=torch.contiguous_format)
        context.save_for_backward(features, weights)
        context.rulebook = rulebook
        return prepared_product(weights)(features, rulebook.table)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (features, weights), rulebook = context.saved_tensors, context.rulebook
        gradient, by_features, by_weights = gradient.contiguous(), None, None
        if context.needs_input_grad[0]:
            by_features = prepared_product(weights.transpose(1, 2))(gradient, rulebook.reverse.table)
        if context.needs_input_grad[1]:
            by_weights = _weight_gradient(features, rulebook.table, gradient)
        return by_features, by_weights, None


def convolve(features: Tensor, weights: Tensor, rulebook: Rulebook, keep_float32: bool = False) -> Tensor:
    """(inputs, in) features and (taps, in, out) weights give (outputs, out).

    On a GPU it follows autocast, unless `keep_float32` is set.
    """
    reduced = features.is_cuda and torch.is_autocast_enabled("cuda") and not keep_float32
    dtype = torch.get_autocast_dtype("cuda") if reduced else weights.dtype
    with torch.autocast(features.device.type, enabled=False):
        result: Tensor = _Convolution.apply(features.to(dtype).contiguous(), weights, rulebook)
    return result
