"""A faster copy of DETR's backbone, timm's bottleneck ResNet, with the same weights and results."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from askance.camera.detectors.relu_convolution import Convolution, uses_cpu_kernels
from askance.kernels.threads import parallel_map

_BATCH_NORM_EPSILON = 1e-5


class FoldedResNet(nn.Module):
    """timm's `resnet` with batch norm folded into the convolutions. It returns only the last feature map."""

    def __init__(self, resnet: Any) -> None:
        super().__init__()
        self.stem = _folded(resnet.conv1, resnet.bn1)
        stages = resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4
        self.blocks = nn.Sequential(*(_Bottleneck(block) for stage in stages for block in stage))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        if not uses_cpu_kernels(pixels):
            return [self._features(pixels)]
        # One image at a time, since its feature maps fit in the CPU's cache and a batch's do not.
        return [torch.cat(parallel_map(self._features, torch.split(pixels, 1)))]

    def _features(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.blocks(functional.max_pool2d(self.stem(pixels), 3, 2, 1))
        return features


class _Bottleneck(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.conv1 = _folded(block.conv1, block.bn1)
        self.conv2 = _folded(block.conv2, block.bn2)
        self.conv3 = _folded(block.conv3, block.bn3)
        self.shortcut = nn.Identity() if block.downsample is None else _folded(*block.downsample, relu=False)

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.conv3(self.conv2(self.conv1(features)), self.shortcut(features))
        return output


def _folded(conv: Any, norm: Any, *, relu: bool = True) -> Convolution:
    gain = norm.weight * (norm.running_var + _BATCH_NORM_EPSILON).rsqrt()
    weight, bias = conv.weight * gain[:, None, None, None], norm.bias - norm.running_mean * gain
    return Convolution(weight, bias, conv.stride[0], conv.dilation[0], relu=relu)
