"""DETR's ResNet, rebuilt to run faster with the same result."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_BATCH_NORM_EPSILON = 1e-5


class FoldedResNet(nn.Module):
    """timm's bottleneck ResNet with batch norm folded away. It gives only the map that DETR uses."""

    @staticmethod
    def fits(backbone: Any) -> bool:
        """Whether `backbone` is the plain design that this class knows."""
        if not all(hasattr(backbone, name) for name in ("conv1", "layer4", "maxpool")):
            return False
        known = {
            "Bottleneck",
            "Conv2d",
            "DetrFrozenBatchNorm2d",
            "Identity",
            "MaxPool2d",
            "ReLU",
            "Sequential",
        }
        kinds = {type(module).__name__ for module in backbone.modules() if module is not backbone}
        return isinstance(backbone.conv1, nn.Conv2d) and "Bottleneck" in kinds and kinds <= known

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.stem, self.pool = _Convolution(backbone.conv1, backbone.bn1), backbone.maxpool
        stages = (backbone.layer1, backbone.layer2, backbone.layer3, backbone.layer4)
        self.blocks = nn.Sequential(*(_Bottleneck(block) for stage in stages for block in stage))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [self.blocks(self.pool(self.stem(pixels)))]


class _Bottleneck(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.narrow, self.mix = _Convolution(block.conv1, block.bn1), _Convolution(block.conv2, block.bn2)
        self.widen = _Convolution(block.conv3, block.bn3)
        self.skip = nn.Identity() if block.downsample is None else _Convolution(*block.downsample, relu=False)

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.widen(self.mix(self.narrow(features)), self.skip(features))
        return output


class _Convolution(nn.Module):
    """A convolution, its batch norm, an optional residual and a ReLU."""

    def __init__(self, conv: Any, norm: Any, *, relu: bool = True) -> None:
        super().__init__()
        gain = norm.weight * (norm.running_var + _BATCH_NORM_EPSILON).rsqrt()
        self.weight = nn.Parameter(conv.weight * gain[:, None, None, None])
        self.bias = nn.Parameter(norm.bias - norm.running_mean * gain)
        self.geometry, self.relu = (conv.stride, conv.padding, conv.dilation, conv.groups), relu

    def forward(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        output = functional.conv2d(features, self.weight, self.bias, *self.geometry)
        if residual is not None:
            output += residual
        return output.relu_() if self.relu else output
