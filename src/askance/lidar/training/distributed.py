"""Making several processes compute what one would on the whole batch: sums, random draws and batch norm."""

import torch
from torch import Tensor, distributed, nn


def _size_and_rank() -> tuple[int, int]:
    return (distributed.get_world_size(), distributed.get_rank()) if distributed.is_initialized() else (1, 0)


def team_mean(value: Tensor) -> Tensor:
    """The mean over processes, without gradients."""
    size, _ = _size_and_rank()
    if size == 1:
        return value
    total = value.detach().float().clone()
    distributed.all_reduce(total)
    return total / size


def team_total(value: int, device: torch.device) -> int:
    if _size_and_rank()[0] == 1:
        return value
    total = torch.tensor(value, device=device)
    distributed.all_reduce(total)
    return int(total)


def team_count(counted: Tensor) -> Tensor:
    """What each process divides its sum by, for their mean to be the average over the whole batch's mask."""
    return team_mean(counted.sum().float()).clamp(min=1 / _size_and_rank()[0])


def team_uniform(rows: int, *shape: int, device: torch.device) -> Tensor:
    """This process's rows of one draw for the whole batch. Every process must have the same seed."""
    size, rank = _size_and_rank()
    return torch.rand(size, rows, *shape, device=device)[rank]


class _TeamSum(torch.autograd.Function):
    @staticmethod
    def forward(context: object, values: Tensor) -> Tensor:
        total = values.clone()
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: object, *gradients: Tensor) -> Tensor:
        return _TeamSum.forward(context, gradients[0].contiguous())


class _TeamNorm(nn.modules.batchnorm._BatchNorm):
    """Batch norm over the whole batch. PyTorch's SyncBatchNorm does the same, but only on GPUs."""

    def forward(self, features: Tensor) -> Tensor:
        assert self.running_mean is not None
        assert self.running_var is not None
        assert self.num_batches_tracked is not None
        rows = features.movedim(1, -1)
        flat = rows.reshape(-1, self.num_features).double()
        moments = [flat.sum(0), flat.square().sum(0), flat.new_full((self.num_features,), len(flat))]
        total, squares, count = _TeamSum.apply(torch.stack(moments))
        mean = total / count.clamp(min=1)
        variance = (squares / count.clamp(min=1) - mean.square()).clamp(min=0).float()
        with torch.no_grad():
            self.running_mean.lerp_(mean.float(), self.momentum or 0.0)
            self.running_var.lerp_(
                variance * (count / (count - 1).clamp(min=1)).float(), self.momentum or 0.0
            )
            self.num_batches_tracked += 1
        normal = (rows - mean.float()) * (variance + self.eps).rsqrt()
        scaled: Tensor = (normal * self.weight + self.bias).to(features.dtype).movedim(-1, 1)
        return scaled


class _TeamDropout(nn.Dropout):
    def forward(self, features: Tensor) -> Tensor:
        kept = team_uniform(*features.shape, device=features.device) >= self.p
        return features * kept / (1 - self.p)


def join_team(network: nn.Module, device: torch.device) -> nn.Module:
    """The network, for training only, with layers that see the whole batch. Its weights keep their names."""
    several = _size_and_rank()[0] > 1
    for module in network.modules():
        if isinstance(module, nn.Dropout):
            module.__class__ = _TeamDropout
        elif several and device.type == "cpu" and isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.__class__ = _TeamNorm  # type: ignore[assignment]
    if several and device.type == "cuda":
        return nn.SyncBatchNorm.convert_sync_batchnorm(network)  # type: ignore[no-untyped-call, no-any-return]
    return network
