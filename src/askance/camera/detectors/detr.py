"""DETR, rebuilt to run faster with the same result."""

import functools
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

if TYPE_CHECKING:
    from askance.camera.detectors.rectified import RectifiedConvolution, RectifiedLinear

_BATCH_NORM_EPSILON = 1e-5
_RESNET_PARTS = {
    "Bottleneck",
    "Conv2d",
    "DetrFrozenBatchNorm2d",
    "Identity",
    "MaxPool2d",
    "ReLU",
    "Sequential",
}


class _FoldedResNet(nn.Module):
    """timm's bottleneck ResNet with batch norm folded away. It gives only the map that DETR uses."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.stem, self.pool = _Convolution(backbone.conv1, backbone.bn1), backbone.maxpool
        stages = (backbone.layer1, backbone.layer2, backbone.layer3, backbone.layer4)
        self.blocks = nn.Sequential(*(_Bottleneck(block) for stage in stages for block in stage))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        if not _suits_our_kernels(pixels):
            return [self.blocks(self.pool(self.stem(pixels)))]
        from askance.runs.kernels.threads import borrowing_threads

        # On a CPU, one image's maps stay in cache and in memory that is reused. A batch's do neither.
        stems = [self.pool(self.stem(image)) for image in torch.split(pixels, 1)]
        with borrowing_threads():
            return [torch.cat([self.blocks(stem) for stem in stems])]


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

    @functools.cached_property
    def on_cpu(self) -> "RectifiedConvolution | None":
        return self._rectified(self.weight, self.bias, self.relu)

    @functools.cached_property
    def backwards_on_cpu(self) -> "RectifiedConvolution | None":
        """The gradient is zero wherever the output was, so its zeros can be skipped too."""
        outputs, inputs, size, _ = self.weight.shape
        if self.geometry[0] != (1, 1) or (size > 1 and outputs < 256):
            return None
        return self._rectified(self.weight.transpose(0, 1).flip(2, 3), torch.zeros(inputs), False)

    def _rectified(self, weight: Tensor, bias: Tensor, relu: bool) -> "RectifiedConvolution | None":
        from askance.camera.detectors.rectified import RectifiedConvolution, RectifiedLinear

        (stride, _), _, dilation, groups = self.geometry
        if (dilation, groups) != ((1, 1), 1) or not RectifiedLinear.fits(*weight.shape[:2]):
            return None
        return RectifiedConvolution(weight, bias, stride, rectify=relu)

    def forward(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        if _suits_our_kernels(features) and self.on_cpu is not None:
            if not features.requires_grad:
                return self.on_cpu(features, residual)
            return cast(Tensor, _WithGradient.apply(features, residual, self))
        output = functional.conv2d(features, self.weight, self.bias, *self.geometry)
        if residual is not None:
            output += residual
        return output.relu_() if self.relu else output


class _WithGradient(torch.autograd.Function):
    """A `_Convolution` on our CPU kernels, with gradients for its input and its residual."""

    @staticmethod
    def forward(context: Any, features: Tensor, residual: Tensor | None, layer: Any) -> Tensor:
        output: Tensor = layer.on_cpu(features, None if residual is None else residual.clone())
        context.layer = layer
        context.save_for_backward(features, output)
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, None]:
        layer, (features, output), [gradient] = context.layer, context.saved_tensors, gradients
        if layer.relu:
            gradient = torch.ops.aten.threshold_backward(gradient, output, 0)
        if layer.backwards_on_cpu is not None:
            earlier = layer.backwards_on_cpu(gradient)
        else:
            stride, padding, dilation, groups = layer.geometry
            settings = None, stride, padding, dilation, False, (0, 0), groups, (True, False, False)
            earlier = torch.ops.aten.convolution_backward(gradient, features, layer.weight, *settings)[0]
        return earlier, gradient if context.needs_input_grad[1] else None, None


class _AfterRelu(nn.Module):
    """The second layer of a transformer's feed-forward block."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    @functools.cached_property
    def _on_cpu(self) -> "RectifiedLinear | None":
        from askance.camera.detectors.rectified import RectifiedLinear

        fits = RectifiedLinear.fits(*self.weight.shape)
        return RectifiedLinear(self.weight, self.bias, rectify=False) if fits else None

    def forward(self, features: Tensor) -> Tensor:
        if _suits_our_kernels(features) and not features.requires_grad and self._on_cpu is not None:
            return self._on_cpu(features)
        return functional.linear(features, self.weight, self.bias)


def _suits_our_kernels(features: Tensor) -> bool:
    return features.is_cpu and features.dtype == torch.float32


def speed_up(model: Any) -> bool:
    """Rebuild `model` in place if it is a DETR on a plain ResNet, and say whether it was."""
    if model.config.model_type != "detr" or not _is_plain_resnet(model.model.backbone.model):
        return False
    model.model.backbone.model = _FoldedResNet(model.model.backbone.model)
    for name, module in list(model.named_modules()):
        if name.endswith(".fc2") and model.config.activation_function == "relu":
            model.set_submodule(name, _AfterRelu(module))
        elif name.endswith("_attn"):
            module.register_forward_pre_hook(_without_mask, with_kwargs=True)
    return True


def _without_mask(_: nn.Module, positional: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Our batches have no padding. While a CUDA graph records, transformers masks anyway, which is slower."""
    return positional, named | {"attention_mask": None}


def _is_plain_resnet(backbone: Any) -> bool:
    if not all(hasattr(backbone, name) for name in ("conv1", "layer4", "maxpool")):
        return False
    kinds = {type(module).__name__ for module in backbone.modules() if module is not backbone}
    return isinstance(backbone.conv1, nn.Conv2d) and "Bottleneck" in kinds and kinds <= _RESNET_PARTS
