"""Small convolutions with a bias and a leaky ReLU, on maps that carry their own border of zeros."""

from typing import NamedTuple

import numpy as np

from askance.arrays import Floats
from askance.kernels.jit import kernel
from askance.kernels.products import GROUP, group_sums, panels
from askance.kernels.simd import LANES, Lanes, fma, larger, load, padded, splat, store, widened


class Map(NamedTuple):
    #: Contiguous (height, width, channels), the border included.
    cells: Floats
    border: int

    @classmethod
    def unset(cls, height: int, width: int, channels: int, border: int) -> "Map":
        return cls(_bordered(height, width, channels, border), border)

    @property
    def inside(self) -> Floats:
        inner = slice(self.border, -self.border or None)
        return self.cells[inner, inner]


@kernel
def _bordered(height: int, width: int, channels: int, border: int) -> Floats:
    """Unset inside, and starting on a cache line."""
    shape = height + 2 * border, width + 2 * border, channels
    room = np.empty(shape[0] * shape[1] * channels + 16, np.float32)
    start = (64 - np.int64(room.ctypes.data) % 64) // 4
    cells = room[start : start + len(room) - 16].reshape(shape)
    if border:
        cells[:border] = cells[-border:] = cells[:, :border] = cells[:, -border:] = 0
    return cells


@kernel
def _outputs(cells: Floats, skip: int, size: int, stride: int) -> tuple[int, int]:
    """The result's height and width, if `skip` cells of the border are not wanted."""
    reach = 2 * skip + size
    return (cells.shape[0] - reach) // stride + 1, (cells.shape[1] - reach) // stride + 1


@kernel
def _leaky(value: Lanes, slope: float) -> Lanes:
    return larger(value * splat(slope), value)


@kernel
def _dense(
    cells: Floats, skip: int, stride: int, weights: Floats, bias: Floats, slope: float, border: int
) -> Floats:
    """The cells under one row of the window lie side by side, so each such row is a single product."""
    size, panel_count, depth, _ = weights.shape
    height, width = _outputs(cells, skip, size, stride)
    out = _bordered(height, width, len(bias), border)
    sources, targets = np.empty(GROUP, np.int64), np.empty(GROUP, np.int64)
    x = y = 0
    for _ in range(0, height * width, GROUP):
        # At the end, the last cell stands in for missing ones.
        for cell in range(GROUP):
            sources[cell] = ((y * stride + skip) * cells.shape[1] + x * stride + skip) * cells.shape[2]
            targets[cell] = ((y + border) * out.shape[1] + x + border) * len(bias)
            if x + 1 < width:
                x += 1
            elif y + 1 < height:
                x, y = 0, y + 1
        for panel in range(panel_count):
            first = load(bias, panel * LANES)
            sums: tuple[Lanes, ...] = first, first, first, first, first, first
            for row in range(size):
                shift, start = (
                    row * cells.shape[1] * cells.shape[2],
                    (row * panel_count + panel) * depth * LANES,
                )
                sums = group_sums(cells, sources, 0, shift, weights, start, depth, sums)
            for cell in range(GROUP):
                store(out, targets[cell] + panel * LANES, _leaky(sums[cell], slope))
    return out


@kernel
def _depthwise(
    cells: Floats,
    skip: int,
    stride: int,
    weights: Floats,
    bias: Floats,
    slope: float,
    border: int,
) -> Floats:
    """Four cells share each weight. At the end of a row, the last cell stands in for missing ones."""
    height, width = _outputs(cells, skip, len(weights), stride)
    out = _bordered(height, width, len(bias), border)
    size, channels, step = len(weights), len(bias), stride * len(bias)
    for y in range(height):
        source = ((y * stride + skip) * cells.shape[1] + skip) * channels
        target = ((y + border) * out.shape[1] + border) * channels
        for a in range(0, width, 4):
            b, c, d = min(a + 1, width - 1), min(a + 2, width - 1), min(a + 3, width - 1)
            for channel in range(0, channels, LANES):
                sum_a = sum_b = sum_c = sum_d = load(bias, channel)
                for down in range(size):
                    for across in range(size):
                        weight = load(weights, (down * size + across) * channels + channel)
                        at = source + (down * cells.shape[1] + across) * channels + channel
                        sum_a = fma(load(cells, at + a * step), weight, sum_a)
                        sum_b = fma(load(cells, at + b * step), weight, sum_b)
                        sum_c = fma(load(cells, at + c * step), weight, sum_c)
                        sum_d = fma(load(cells, at + d * step), weight, sum_d)
                store(out, target + a * channels + channel, _leaky(sum_a, slope))
                store(out, target + b * channels + channel, _leaky(sum_b, slope))
                store(out, target + c * channels + channel, _leaky(sum_c, slope))
                store(out, target + d * channels + channel, _leaky(sum_d, slope))
    return out


@kernel
def max_pooled(cells: Floats, skip: int, size: int, stride: int, border: int) -> Floats:
    """Darknet's pooling of what lies `skip` cells within `cells`: windows are cut off at the edges."""
    height, width, channels = cells.shape[0] - 2 * skip, cells.shape[1] - 2 * skip, cells.shape[2]
    out = _bordered((height - 1) // stride + 1, (width - 1) // stride + 1, channels, border)
    for y in range(out.shape[0] - 2 * border):
        for x in range(out.shape[1] - 2 * border):
            top, left = y * stride - (size - 1) // 2, x * stride - (size - 1) // 2
            for channel in range(0, channels, LANES):
                most = splat(-np.inf)
                for row in range(max(top, 0) + skip, min(top + size, height) + skip):
                    for column in range(max(left, 0) + skip, min(left + size, width) + skip):
                        most = larger(most, load(cells, (row * cells.shape[1] + column) * channels + channel))
                store(out, ((y + border) * out.shape[1] + x + border) * channels + channel, most)
    return out


class BorderedConvolution:
    """From PyTorch's (out, in, size, size) weights, for maps that are stored `depth` channels deep.

    It is depthwise if the weights have one input. What is negative is multiplied by `slope`, from 0 to 1.
    Output channels are padded with zeros to whole vectors.
    """

    def __init__(
        self, weights: Floats, bias: Floats, depth: int, stride: int, padding: int, slope: float
    ) -> None:
        outputs, inputs, size, _ = weights.shape
        self._depth, self._stride, self._padding, self._slope = depth, stride, padding, float(slope)
        self._bias = widened(bias, padded(outputs))
        if inputs == 1:
            assert depth == len(self._bias)
            self._run, self._weights = _depthwise, widened(weights[:, 0].transpose(1, 2, 0), depth)
        else:
            rows = widened(weights.transpose(2, 3, 1, 0), depth, outputs).reshape(size, -1, outputs)
            self._run, self._weights = _dense, panels(rows[:, : (size - 1) * depth + inputs])

    def __call__(self, given: Map, *, border: int) -> Map:
        """On this thread alone. The result has a border of `border`."""
        skip = given.border - self._padding
        assert given.cells.shape[2] == self._depth
        assert skip >= 0
        return Map(
            self._run(given.cells, skip, self._stride, self._weights, self._bias, self._slope, border), border
        )
