"""Sums and random draws over all processes, so that together they compute what one process would."""

import torch
from torch import Tensor, distributed, nn


def _size_and_rank() -> tuple[int, int]:
    return (distributed.get_world_size(), distributed.get_rank()) if distributed.is_initialized() else (1, 0)


def global_mean(value: Tensor) -> Tensor:
    """The mean over processes, without gradients."""
    size, _ = _size_and_rank()
    if size == 1:
        return value
    total = value.detach().float().clone()
    distributed.all_reduce(total)
    return total / size


def global_sum(value: int, device: torch.device) -> int:
    if _size_and_rank()[0] == 1:
        return value
    total = torch.tensor(value, device=device)
    distributed.all_reduce(total)
    return int(total)


def global_count(counted: Tensor) -> Tensor:
    """The divisor that turns the mean of the processes' sums into a mean over the mask `counted`."""
    return global_mean(counted.sum().float()).clamp(min=1 / _size_and_rank()[0])


def global_uniform(rows: int, *shape: int, device: torch.device) -> Tensor:
    """This process's rows of one random draw for the whole batch. All processes need the same seed."""
    size, rank = _size_and_rank()
    return torch.rand(size, rows, *shape, device=device)[rank]


class _GlobalDropout(nn.Dropout):
    def forward(self, features: Tensor) -> Tensor:
        kept = global_uniform(*features.shape, device=features.device) >= self.p
        return features * kept / (1 - self.p)


def use_global_batch(network: nn.Module, device: torch.device) -> nn.Module:
    """Make dropout, and batch norm on GPUs, act on the batch of all processes. Weights keep their names.

    PyTorch has no synchronised batch norm for CPUs, so there each process normalises its own frames.
    """
    for module in network.modules():
        if isinstance(module, nn.Dropout):
            module.__class__ = _GlobalDropout
    if _size_and_rank()[0] > 1 and device.type == "cuda":
        return nn.SyncBatchNorm.convert_sync_batchnorm(network)  # type: ignore[no-untyped-call, no-any-return]
    return network
