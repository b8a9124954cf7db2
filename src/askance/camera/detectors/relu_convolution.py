"""A convolution for inputs that come from a ReLU. Its CPU kernels skip their many zeros."""

import functools
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from askance.arrays import Floats, Ints
from askance.kernels.nonzeros import NonzeroProduct
from askance.kernels.winograd import Winograd

# Winograd's weights are four times as large. Past this many channels, reading them costs more than it saves.
_WINOGRAD_CHANNELS = 256


def uses_cpu_kernels(features: Tensor) -> bool:
    return features.is_cpu and features.dtype == torch.float32


class Convolution(nn.Module):
    """A convolution with frozen weights and "same" padding. A residual and a ReLU may follow."""

    def __init__(
        self, weight: Tensor, bias: Tensor, stride: int = 1, dilation: int = 1, *, relu: bool
    ) -> None:
        super().__init__()
        self.weight, self.bias, self.relu = nn.Parameter(weight), nn.Parameter(bias), relu
        self.stride, self.padding, self.dilation = stride, weight.shape[-1] // 2 * dilation, dilation

    @functools.cached_property
    def forward_kernel(self) -> "_CpuKernel | None":
        return self._kernel(self.weight, self.bias, self.relu)

    @functools.cached_property
    def backward_kernel(self) -> "_CpuKernel | None":
        """The backward pass as a convolution, where that beats PyTorch. A ReLU's gradient has zeros too."""
        outputs, inputs, size, _ = self.weight.shape
        if self.stride > 1 or (size > 1 and outputs < 256):
            return None
        return self._kernel(self.weight.transpose(0, 1).flip(2, 3), torch.zeros(inputs), False)

    def _kernel(self, weight: Tensor, bias: Tensor, relu: bool) -> "_CpuKernel | None":
        """None for shapes that the kernels do not handle, which are left to PyTorch."""
        fits = self.dilation == 1 and NonzeroProduct.fits(weight.shape[1], len(weight))
        return _CpuKernel(weight, bias, self.stride, relu) if fits else None

    def forward(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        """The residual may be overwritten."""
        if uses_cpu_kernels(features) and self.forward_kernel is not None:
            if not (features.requires_grad or (residual is not None and residual.requires_grad)):
                return self.forward_kernel(features, residual)
            return cast(Tensor, _WithGradient.apply(features, residual, self))
        output = functional.conv2d(features, self.weight, self.bias, self.stride, self.padding, self.dilation)
        if residual is not None:
            output += residual
        return output.relu_() if self.relu else output


class _WithGradient(torch.autograd.Function):
    """A `Convolution` on our CPU kernels, with gradients for its input and its residual."""

    @staticmethod
    def forward(context: Any, features: Tensor, residual: Tensor | None, layer: Any) -> Tensor:
        output: Tensor = layer.forward_kernel(features, None if residual is None else residual.clone())
        context.layer = layer
        context.save_for_backward(features, output)
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, None]:
        layer, (features, output), [gradient] = context.layer, context.saved_tensors, gradients
        if layer.relu:
            gradient = torch.ops.aten.threshold_backward(gradient, output, 0)
        if layer.backward_kernel is not None:
            input_gradient = layer.backward_kernel(gradient, None)
        else:
            geometry = [layer.stride] * 2, [layer.padding] * 2, [layer.dilation] * 2
            settings = None, *geometry, False, (0, 0), 1, (True, False, False)
            input_gradient = torch.ops.aten.convolution_backward(gradient, features, layer.weight, *settings)[
                0
            ]
        return input_gradient, gradient if context.needs_input_grad[1] else None, None


class _CpuKernel:
    """Passes tensors to our Numba kernels, which take a matrix with one row of channels for each pixel."""

    def __init__(self, weight: Tensor, bias: Tensor, stride: int, relu: bool) -> None:
        self._outputs, _, self._size, _ = weight.shape
        self._stride, self._winograd = stride, None
        taps, offsets = weight.detach().flatten(2).permute(2, 1, 0).numpy(), bias.detach().numpy()
        if (self._size, stride, relu) == (3, 1, True) and self._outputs <= _WINOGRAD_CHANNELS:
            self._winograd = Winograd(taps, offsets)
        else:
            self._product = NonzeroProduct(taps, offsets, relu)

    def __call__(self, features: Tensor, residual: Tensor | None) -> Tensor:
        batch, _, height, width = features.shape
        rows = _rows(features.permute(0, 2, 3, 1).contiguous())
        if residual is None:
            out = torch.empty(batch, -(-height // self._stride), -(-width // self._stride), self._outputs)
        else:
            out = residual.permute(0, 2, 3, 1).contiguous()
        if self._winograd is None:
            table = _window_rows(batch, height, width, self._size, self._stride)
            self._product(rows, table, _rows(out), add=residual is not None)
        else:
            assert residual is None
            # The batch is treated as one tall image, with a row of zeros below each of its images.
            tall = _pixel_rows(batch, height, width, (0, 1), (0, 0)).reshape(-1, width)
            self._winograd(rows, tall, _rows(out), tall, 0)
        return out.permute(0, 3, 1, 2)


def _rows(pixels: Tensor) -> Floats:
    return pixels.detach().numpy().reshape(-1, pixels.shape[-1])


def _pixel_rows(batch: int, height: int, width: int, *borders: tuple[int, int]) -> Ints:
    """Each pixel's row in the matrix, as (batch, height, width) padded with -1, which stands for zeros."""
    pixels = np.arange(batch * height * width, dtype=np.int32).reshape(batch, height, width)
    return np.pad(pixels, ((0, 0), *borders), constant_values=-1)


@functools.lru_cache(64)
def _window_rows(batch: int, height: int, width: int, size: int, stride: int) -> Ints:
    """For each position in the window and each output pixel, the row of the input matrix that it reads."""
    pixels = _pixel_rows(batch, height, width, *[(size // 2, size // 2)] * 2)
    return np.stack(
        [
            pixels[:, y : y + height : stride, x : x + width : stride].ravel()
            for y, x in np.ndindex(size, size)
        ]
    )
