"""DETR's backbone, timm's bottleneck ResNet, built straight from its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from askance.camera.detectors.rectified import Convolution, suits_our_kernels
from askance.kernels.threads import borrowing_threads, map_whole

#: The blocks in each stage.
DEPTHS = {"resnet50": (3, 4, 6, 3), "resnet101": (3, 4, 23, 3), "resnet152": (3, 8, 36, 3)}
CHANNELS = 2048
_BATCH_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Weights:
    """The tensors of a checkpoint under one name, such as `weights / "layer1.0"`."""

    tensors: Mapping[str, Tensor]
    prefix: str = ""
    #: All that was asked for, under any name.
    taken: list[Tensor] = field(default_factory=list)

    def __truediv__(self, name: str) -> "Weights":
        return Weights(self.tensors, f"{self.prefix}{name}.", self.taken)

    def take(self, name: str, *shape: int) -> Tensor:
        """A `KeyError` unless the tensor is there in this shape, on which our CPU kernels rely."""
        tensor = self.tensors[self.prefix + name]
        if tensor.shape != shape:
            raise KeyError(self.prefix + name)
        self.taken.append(tensor.float())
        return self.taken[-1]


class FoldedResNet(nn.Module):
    """With batch norm folded away. It gives only the last map, which is twice as fine if `dilated`."""

    def __init__(self, weights: Weights, name: str, dilated: bool) -> None:
        super().__init__()
        self.stem = Convolution(*_folded(weights / "conv1", weights / "bn1", 3, 64, 7), 2, relu=True)
        self.blocks, inputs = nn.Sequential(), 64
        for stage, depth in enumerate(DEPTHS[name]):
            width, spread = 64 << stage, dilated and stage == 3
            for index in range(depth):
                stride = 2 if stage and not index and not spread else 1
                own = weights / f"layer{stage + 1}.{index}"
                self.blocks.append(_Bottleneck(own, inputs, width, stride, 2 if spread and index else 1))
                inputs = 4 * width

    def forward(self, pixels: Tensor) -> list[Tensor]:
        if not suits_our_kernels(pixels):
            return [self.blocks(self._pooled_stem(pixels))]
        # On a CPU, one image's maps stay in cache and in memory that is reused. A batch's do neither.
        with borrowing_threads():
            maps = map_whole(lambda image: self.blocks(self._pooled_stem(image)), torch.split(pixels, 1))
            return [torch.cat(maps)]

    def _pooled_stem(self, pixels: Tensor) -> Tensor:
        return functional.max_pool2d(self.stem(pixels), 3, 2, 1)


class _Bottleneck(nn.Module):
    def __init__(self, weights: Weights, inputs: int, width: int, stride: int, dilation: int) -> None:
        super().__init__()

        def folded(conv: str, norm: str, *shape: int) -> tuple[Tensor, Tensor]:
            return _folded(weights / conv, weights / norm, *shape)

        self.narrow = Convolution(*folded("conv1", "bn1", inputs, width, 1), relu=True)
        self.mix = Convolution(*folded("conv2", "bn2", width, width, 3), stride, dilation, relu=True)
        self.widen = Convolution(*folded("conv3", "bn3", width, 4 * width, 1), relu=True)
        self.skip: nn.Module = nn.Identity()
        if inputs != 4 * width:
            self.skip = Convolution(
                *folded("downsample.0", "downsample.1", inputs, 4 * width, 1), stride, relu=False
            )

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.widen(self.mix(self.narrow(features)), self.skip(features))
        return output


def _folded(conv: Weights, norm: Weights, inputs: int, outputs: int, size: int) -> tuple[Tensor, Tensor]:
    scale, shift, mean, variance = (
        norm.take(name, outputs) for name in ("weight", "bias", "running_mean", "running_var")
    )
    gain = scale * (variance + _BATCH_NORM_EPSILON).rsqrt()
    return conv.take("weight", outputs, inputs, size, size) * gain[:, None, None, None], shift - mean * gain
