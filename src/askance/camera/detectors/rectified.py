"""A frozen convolution whose input has been through a ReLU. On a CPU it skips the zeros."""

import functools
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from askance.arrays import Floats, Ints
from askance.kernels.nonzeros import NonzeroProduct
from askance.kernels.winograd import Winograd

# Past this many channels, Winograd's four times larger weights cost more to read than its products save.
_WINOGRAD_CHANNELS = 256


def suits_our_kernels(features: Tensor) -> bool:
    return features.is_cpu and features.dtype == torch.float32


class Convolution(nn.Module):
    """It keeps the size, but for its stride. An optional residual and an optional ReLU follow."""

    def __init__(
        self, weight: Tensor, bias: Tensor, stride: int = 1, dilation: int = 1, *, relu: bool
    ) -> None:
        super().__init__()
        self.weight, self.bias, self.relu = nn.Parameter(weight), nn.Parameter(bias), relu
        self.stride, self.padding, self.dilation = stride, weight.shape[-1] // 2 * dilation, dilation

    @functools.cached_property
    def on_cpu(self) -> "_OnCpu | None":
        return self._prepared(self.weight, self.bias, self.relu)

    @functools.cached_property
    def backwards_on_cpu(self) -> "_OnCpu | None":
        """The gradient is zero wherever the output was, so its zeros can be skipped too."""
        outputs, inputs, size, _ = self.weight.shape
        if self.stride > 1 or (size > 1 and outputs < 256):
            return None
        return self._prepared(self.weight.transpose(0, 1).flip(2, 3), torch.zeros(inputs), False)

    def _prepared(self, weight: Tensor, bias: Tensor, relu: bool) -> "_OnCpu | None":
        fits = self.dilation == 1 and NonzeroProduct.fits(weight.shape[1], len(weight))
        return _OnCpu(weight, bias, self.stride, relu) if fits else None

    def forward(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        """The residual may be overwritten."""
        if suits_our_kernels(features) and self.on_cpu is not None:
            if not (features.requires_grad or (residual is not None and residual.requires_grad)):
                return self.on_cpu(features, residual)
            return cast(Tensor, _WithGradient.apply(features, residual, self))
        output = functional.conv2d(features, self.weight, self.bias, self.stride, self.padding, self.dilation)
        if residual is not None:
            output += residual
        return output.relu_() if self.relu else output


class _WithGradient(torch.autograd.Function):
    """A `Convolution` on our CPU kernels, with gradients for its input and its residual."""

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
            earlier = layer.backwards_on_cpu(gradient, None)
        else:
            geometry = [layer.stride] * 2, [layer.padding] * 2, [layer.dilation] * 2
            settings = None, *geometry, False, (0, 0), 1, (True, False, False)
            earlier = torch.ops.aten.convolution_backward(gradient, features, layer.weight, *settings)[0]
        return earlier, gradient if context.needs_input_grad[1] else None, None


class _OnCpu:
    def __init__(self, weight: Tensor, bias: Tensor, stride: int, relu: bool) -> None:
        self._outputs, _, self._size, _ = weight.shape
        self._stride, self._tiled = stride, None
        taps, offsets = weight.detach().flatten(2).permute(2, 1, 0).numpy(), bias.detach().numpy()
        if (self._size, stride, relu) == (3, 1, True) and self._outputs <= _WINOGRAD_CHANNELS:
            self._tiled = Winograd(taps, offsets)
        else:
            self._product = NonzeroProduct(taps, offsets, relu)

    def __call__(self, features: Tensor, residual: Tensor | None) -> Tensor:
        batch, _, height, width = features.shape
        rows = _rows(features.permute(0, 2, 3, 1).contiguous())
        if residual is None:
            out = torch.empty(batch, -(-height // self._stride), -(-width // self._stride), self._outputs)
        else:
            out = residual.permute(0, 2, 3, 1).contiguous()
        if self._tiled is None:
            table = _window_rows(batch, height, width, self._size, self._stride)
            self._product(rows, table, _rows(out), add=residual is not None)
        else:
            assert residual is None
            # The images stand in one column, with a row of zeros below each.
            column = _cell_rows(batch, height, width, (0, 1), (0, 0)).reshape(-1, width)
            self._tiled(rows, column, _rows(out), column, 0)
        return out.permute(0, 3, 1, 2)


def _rows(cells: Tensor) -> Floats:
    return cells.detach().numpy().reshape(-1, cells.shape[-1])


def _cell_rows(batch: int, height: int, width: int, *borders: tuple[int, int]) -> Ints:
    """Each cell's row, within borders of -1."""
    cells = np.arange(batch * height * width, dtype=np.int32).reshape(batch, height, width)
    return np.pad(cells, ((0, 0), *borders), constant_values=-1)


@functools.lru_cache(64)
def _window_rows(batch: int, height: int, width: int, size: int, stride: int) -> Ints:
    """The (taps, outputs) table of the row that each tap reads."""
    cells = _cell_rows(batch, height, width, *[(size // 2, size // 2)] * 2)
    return np.stack(
        [cells[:, y : y + height : stride, x : x + width : stride].ravel() for y, x in np.ndindex(size, size)]
    )
