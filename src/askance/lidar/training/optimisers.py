"""The optimisers: AdamW as in OpenPCDet, and Muon (Jordan et al., 2024) for the compact detector."""

import math
from typing import Any

import torch
from torch import Tensor

from askance.lidar.networks.compact import CompactNetwork
from askance.lidar.networks.network import Network

_WEIGHT_DECAY = 0.01
# A Newton-Schulz iteration, which brings every singular value near 1.
_ITERATIONS, _COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)
# A typical entry of Adam's updates, so that one learning rate suits both.
_ADAM_UPDATE = 0.2


def orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class _Muon(torch.optim.AdamW):
    """Orthogonalised momentum for the `matrices`, and Adam for the other weights."""

    def __init__(self, weights: list[Any], matrices: list[Any]) -> None:
        super().__init__(weights, weight_decay=_WEIGHT_DECAY)
        self._matrices = matrices

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rate, (beta, _) = self.param_groups[0]["lr"], self.param_groups[0]["betas"]
        for weight in self._matrices:
            if not (state := self.state[weight]):
                # Adam looks for a step in every state that it loads.
                state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
            nesterov = weight.grad.lerp(state["exp_avg"].lerp_(weight.grad, 1 - beta), beta).flatten(1)
            length = rate * _ADAM_UPDATE * math.sqrt(max(nesterov.shape))
            weight.mul_(1 - rate * _WEIGHT_DECAY).sub_(
                orthogonalised(nesterov).reshape_as(weight), alpha=length
            )
            weight.grad = None
        return super().step(closure)


def optimiser_for(network: Network) -> torch.optim.Optimizer:
    weights = list(network.parameters())
    if not isinstance(network, CompactNetwork):
        return torch.optim.AdamW(weights, weight_decay=_WEIGHT_DECAY, fused=True)
    outer = {network.proposer.head.weight, network.refiner.local[0].weight, network.refiner.outputs.weight}
    return _Muon(weights, [weight for weight in weights if weight.ndim > 1 and weight not in outer])
