"""The 2D backbone for one frame on a CPU. It gives what `BevBackbone` gives, but skips empty space."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.kernels.matmul import GatherMatmul
from askance.kernels.simd import VECTOR_SIZE, aligned_rows, load, padded, store, zero_padded
from askance.kernels.threads import parallel_for
from askance.lidar.networks.backbone.cpu_convolution import IndexedMap, MapConv
from askance.lidar.networks.backbone.layers import BevBackbone
from askance.lidar.networks.sparse.sites import SparseTensor

# Coarse cells upsampled at a time, so that the wide result never leaves the processor's cache.
_CHUNK = 96


def _weight_and_bias(layer: nn.Module) -> tuple[Floats, Floats]:
    return layer.get_parameter("weight").detach().numpy(), layer.get_parameter("bias").detach().numpy()


class _Upsampling:
    """One stage's transposed convolution and ReLU, which turn each coarse cell into stride² fine ones."""

    def __init__(self, layer: nn.Module, empty: IndexedMap) -> None:
        weights, bias = _weight_and_bias(layer)
        #: The stage's output for an empty scene.
        self.empty = empty
        self.stride, self.width, width = weights.shape[2], len(bias), padded(len(bias))
        taps = zero_padded(weights.transpose(2, 3, 0, 1).reshape(-1, len(weights), len(bias)), width)
        self._one_cell = GatherMatmul(taps, bias, with_relu=True)
        side_by_side = taps.transpose(1, 0, 2).reshape(1, len(weights), -1)
        #: Gives all stride² fine cells of a coarse cell in one row.
        self.all_cells = GatherMatmul(
            side_by_side, np.tile(zero_padded(bias, width), len(taps)), with_relu=True
        )

    def at(self, stage: IndexedMap, y: Ints, x: Ints) -> Floats:
        """The features of the fine cells (y, x)."""
        stride = self.stride
        table = np.full((stride**2, len(y)), -1, np.int32)
        table[y % stride * stride + x % stride, np.arange(len(y))] = stage.row_of[y // stride, x // stride]
        return self._one_cell(stage.rows, table)

    def fill(self, stage: IndexedMap, out: Tensor) -> None:
        """Write the features of every fine cell into the (Y, X, width) `out`."""
        stride, count = self.stride, len(stage.rows)
        fine = self.all_cells(stage.rows, np.arange(count)[None]).reshape(count * stride**2, -1)
        rows = stage.row_of[:, None, :, None] * stride**2 + np.arange(stride**2).reshape(stride, 1, stride)
        source = torch.from_numpy(fine)[:, : self.width]
        torch.index_select(source, 0, torch.from_numpy(rows).flatten(), out=out.view(-1, self.width))


class CpuBackbone:
    """Made from a backbone whose batch norms are folded, for input maps of one (Y, X) `shape`."""

    def __init__(self, backbone: BevBackbone, shape: tuple[int, int]) -> None:
        self._in_shape = shape
        self._blocks: list[list[MapConv]] = []
        self.upsamplings: list[_Upsampling] = []
        empty = IndexedMap(aligned_rows(0, padded(backbone.in_width)), np.full(shape, -1, np.int32), 0)
        for block, up in zip(backbone.blocks, backbone.deblocks, strict=True):
            self._blocks.append([])
            for conv in block.children():
                if isinstance(conv, nn.Conv2d):
                    self._blocks[-1].append(MapConv(*_weight_and_bias(conv), conv.stride[0], empty))
                    empty = self._blocks[-1][-1].empty
            self.upsamplings.append(_Upsampling(next(up.children()), empty))
        self.out_shape = [side * self.upsamplings[-1].stride for side in empty.row_of.shape]

    def _input_map(self, encoded: SparseTensor) -> IndexedMap:
        _, z, y, x = encoded.sites.coords.numpy().T
        cells, cell_of_site = np.unique(y * self._in_shape[1] + x, return_inverse=True)
        channels, depth = encoded.features.shape[1], encoded.sites.shape[0]
        rows = aligned_rows(len(cells), padded(channels * depth))
        rows[:] = 0
        by_depth = rows[:, : channels * depth].reshape(len(cells), channels, depth)
        by_depth[cell_of_site, :, z] = encoded.features.numpy()
        index = np.full(self._in_shape, -1, np.int32)
        index.flat[cells] = np.arange(len(cells))
        return IndexedMap(rows, index, 0)

    def stages(self, encoded: SparseTensor) -> list[IndexedMap]:
        """The output of each stage before upsampling, for a batch of one frame."""
        outputs, current = [], self._input_map(encoded)
        for block in self._blocks:
            for conv in block:
                current = conv(current)
            outputs.append(current)
        return outputs

    def feature_map(self, stages: Sequence[IndexedMap]) -> Tensor:
        """The (1, channels, Y, X) output of the backbone, channels last."""
        widths = [up.width for up in self.upsamplings]
        features = torch.empty(*self.out_shape, sum(widths), dtype=torch.float32)
        for up, stage, out in zip(self.upsamplings, stages, torch.split(features, widths, 2), strict=True):
            up.fill(stage, out)
        return features[None].permute(0, 3, 1, 2)


@kernel
def _add_upsampled(values: Floats, index: Ints, stride: int, total: Floats) -> None:
    """Add each coarse cell's stride × stride rows of `values` to their cells in `total`."""
    height, width, channels = total.shape
    for y in range(height):
        for coarse in range(width // stride):
            source = (index[y // stride, coarse] * stride + y % stride) * stride * channels
            target = (y * width + coarse * stride) * channels
            for offset in range(0, stride * channels, VECTOR_SIZE):
                store(total, target + offset, load(total, target + offset) + load(values, source + offset))


def _upsample_and_multiply(up: _Upsampling, product: GatherMatmul, rows: Floats, known: Floats) -> Floats:
    """stride² rows of the product for each coarse row. The first ones are copied from `known`."""
    fine = up.stride**2
    result = aligned_rows(len(rows) * fine, product.width)
    result[: len(known)] = known
    new_rows, new_result = rows[len(known) // fine :], result[len(known) :]
    in_order = np.arange(_CHUNK * fine, dtype=np.int32)[None]

    def work(first: int, last: int) -> None:
        wide = aligned_rows(_CHUNK, up.all_cells.width)
        for start in range(first, last, _CHUNK):
            count = min(_CHUNK, last - start)
            up.all_cells.fill(new_rows[start:], in_order[:, :count], wide[:count])
            out = new_result[start * fine :][: count * fine]
            product.fill(wide.reshape(_CHUNK * fine, -1), in_order[:, : len(out)], out)

    parallel_for(len(new_rows), _CHUNK, work)
    return result


class FusedConv1x1:
    """A 1×1 convolution of the backbone's output, without a bias, that never stores that wide output.

    The convolution is linear, so it is a sum of one product for each stage. `weights` are (out, in).
    """

    def __init__(self, backbone: CpuBackbone, weights: Floats) -> None:
        self._shape, self._width = backbone.out_shape, len(weights)
        by_stage = np.split(weights, np.cumsum([up.width for up in backbone.upsamplings])[:-1], axis=1)
        self._parts = [
            (up, GatherMatmul(own.T[None])) for up, own in zip(backbone.upsamplings, by_stage, strict=True)
        ]

    @functools.cached_property
    def _empty_scene(self) -> list[Floats]:
        nothing = aligned_rows(0, padded(self._width))
        return [_upsample_and_multiply(up, product, up.empty.rows, nothing) for up, product in self._parts]

    def everywhere(self, stages: Sequence[IndexedMap]) -> Floats:
        """(Y × X, out), with each row padded to a whole number of vectors."""
        total = aligned_rows(math.prod(self._shape), padded(self._width)).reshape(*self._shape, -1)
        total.fill(0)
        for (up, product), stage, empty in zip(self._parts, stages, self._empty_scene, strict=True):
            _add_upsampled(
                _upsample_and_multiply(up, product, stage.rows, empty), stage.row_of, up.stride, total
            )
        return total.reshape(-1, total.shape[2])

    def at(self, stages: Sequence[IndexedMap], y: Ints, x: Ints) -> Floats:
        """(len(y), out), at the cells (y, x) only."""
        in_order = np.arange(len(y))[None]
        terms = [
            product(up.at(stage, y, x), in_order)
            for (up, product), stage in zip(self._parts, stages, strict=True)
        ]
        return np.asarray(np.sum(terms, axis=0)[:, : self._width])
