"""The 2D backbone over the bird's-eye map."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from askance.lidar.networks.settings import BevStage


def _normed(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [conv, nn.BatchNorm2d(conv.out_channels, eps=1e-3, momentum=0.01), nn.ReLU(inplace=True)]


class BevBackbone(nn.Module):
    """Ever coarser stages, whose outputs are upsampled to one size and stacked."""

    def __init__(self, in_width: int, stages: Sequence[BevStage]) -> None:
        super().__init__()
        self.blocks, self.deblocks = nn.ModuleList(), nn.ModuleList()
        self.in_width, self.out_width = in_width, sum(stage.up_width for stage in stages)
        for stage in stages:
            # OpenPCDet pads in a layer of its own, which counts in the names of the weights.
            layers = [
                nn.Identity(),
                *_normed(nn.Conv2d(in_width, stage.width, 3, stage.stride, 1, bias=False)),
            ]
            for _ in range(stage.layers):
                layers += _normed(nn.Conv2d(stage.width, stage.width, 3, 1, 1, bias=False))
            up = nn.ConvTranspose2d(stage.width, stage.up_width, stage.up_stride, stage.up_stride, bias=False)
            self.blocks.append(nn.Sequential(*layers))
            self.deblocks.append(nn.Sequential(*_normed(up)))
            in_width = stage.width

    def forward(self, features: Tensor) -> Tensor:
        branches = []
        for stage, up in zip(self.blocks, self.deblocks, strict=True):
            features = stage(features)
            branches.append(up(features))
        return torch.cat(branches, dim=1)
