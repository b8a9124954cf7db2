"""The active sites of a batch of sparse grids, and the rulebooks that connect them in a convolution."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from askance.arrays import Ints
from askance.kernels.jit import kernel
from askance.models.devices import constant

Triple = tuple[int, ...]


def _on_cpu(values: Tensor) -> bool:
    return values.device.type == "cpu"


def _key_strides(shape: Triple) -> Triple:
    """What one step in frame, z, y and x adds to a flat key. Each axis has a spare cell for padding."""
    return tuple(math.prod(side + 1 for side in shape[axis:]) for axis in range(4))


def flat_keys(coords: Tensor, shape: Triple) -> Tensor:
    """One integer for each of the (N, 4) coordinates. Keys sort as the coordinates do."""
    return (coords * constant(_key_strides(shape), coords.device)).sum(dim=1)


def unflattened(keys: Tensor, shape: Triple) -> Tensor:
    periods = constant((2**62, *(side + 1 for side in shape)), keys.device)
    return keys[:, None] // constant(_key_strides(shape), keys.device) % periods


@kernel
def _merge_lookup(keys: Ints, bases: Ints, offsets: Ints, run: int) -> Ints:
    """What `_binary_lookup` gives, by merging the two sorted lists once for each `run` of offsets."""
    table = np.full((len(offsets), len(bases)), -1, np.int32)
    for tap in range(0, len(offsets), run):
        start = 0
        for row in range(len(bases)):
            wanted = bases[row] + offsets[tap]
            while start < len(keys) and keys[start] < wanted:
                start += 1
            source = start
            while source < len(keys) and keys[source] < wanted + run:
                table[tap + keys[source] - wanted, row] = source
                source += 1
    return table


def _binary_lookup(keys: Tensor, bases: Tensor, offsets: Tensor) -> Tensor:
    """(K, N): where each base plus each offset is in the ascending `keys`, or -1."""
    wanted = offsets[:, None] + bases
    if len(keys) == 0:
        return torch.full_like(wanted, -1, dtype=torch.int32)
    places = torch.searchsorted(keys, wanted, out_int32=True).clamp_(max=len(keys) - 1)
    return places.masked_fill_(keys[places] != wanted, -1)


class Window(NamedTuple):
    """A convolution's kernel, stride and padding along z, y and x. Padding is at most 1."""

    kernel: Triple = (3, 3, 3)
    stride: Triple = (1, 1, 1)
    padding: Triple = (1, 1, 1)

    def output_shape(self, shape: Triple) -> Triple:
        return tuple(
            (side + 2 * pad - size) // step + 1 for side, size, step, pad in zip(shape, *self, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Rulebook:
    """Which input row each output row reads at each tap (position) of the kernel."""

    #: (taps, outputs) int32: the input row that each tap of each output reads, or -1.
    table: Tensor
    inputs: int
    #: Whether outputs and inputs are the same cells, under a centred kernel.
    symmetric: bool = False

    @cached_property
    def reverse(self) -> "Rulebook":
        """The rulebook of the transposed convolution."""
        taps, outputs = self.table.shape
        if self.symmetric:
            return Rulebook(self.table.flip(0), outputs, symmetric=True)
        rows = torch.arange(outputs, dtype=torch.int32, device=self.table.device).expand(taps, -1)
        # Absent connections land in a first column, which is cut off.
        table = self.table.new_full((taps, self.inputs + 1), -1).scatter_(1, self.table.long() + 1, rows)
        return Rulebook(table[:, 1:].contiguous(), outputs)


@dataclass(frozen=True, eq=False)
class Sites:
    #: (N, 4) int64: frame, z, y, x; distinct, and in ascending order.
    coords: Tensor
    shape: Triple
    frames: int
    #: The sites that a strided convolution made these from, and how.
    source: "tuple[Sites, Rulebook] | None" = None

    @cached_property
    def keys(self) -> Tensor:
        return flat_keys(self.coords, self.shape)

    @cached_property
    def neighbours(self) -> Rulebook:
        """The rulebook of a 3×3×3 submanifold convolution."""
        return Rulebook(self._table(self.keys, Window()), len(self.coords), symmetric=True)

    def _table(self, bases: Tensor, window: Window) -> Tensor:
        shifts = [
            [(tap - pad) * step for tap in range(size)]
            for size, pad, step in zip(
                window.kernel, window.padding, _key_strides(self.shape)[1:], strict=True
            )
        ]
        offsets = constant(tuple(map(sum, product(*shifts))), bases.device)
        if _on_cpu(bases):
            return torch.from_numpy(
                _merge_lookup(self.keys.numpy(), bases.numpy(), offsets.numpy(), window.kernel[2])
            )
        return _binary_lookup(self.keys, bases, offsets)

    def strided(self, window: Window) -> "Sites":
        """The output sites of a strided convolution. On a GPU, the host waits for their number."""
        shape = window.output_shape(self.shape)
        coords = unflattened(_distinct(self._reached_keys(window, shape)), shape)
        bases = flat_keys(coords * constant((1, *window.stride), coords.device), self.shape)
        return Sites(
            coords, shape, self.frames, (self, Rulebook(self._table(bases, window), len(self.coords)))
        )

    def _reached_keys(self, window: Window, shape: Triple) -> Tensor:
        """The keys of the outputs that each site feeds, with repeats; negative where there is none."""
        device, steps = self.coords.device, _key_strides(shape)
        size, stride, padding, sides, step = (
            constant(values, device)[:, None, None] for values in (*window, shape, steps[1:])
        )
        reach = [-(-taps // jump) for taps, jump in zip(window.kernel, window.stride, strict=True)]
        padded = self.coords.T[1:, None].contiguous() + padding
        cells = padded // stride - constant(tuple(range(max(reach))), device)[:, None]
        missed = (cells < 0) | (cells >= sides) | (padded - cells * stride >= size)
        z, y, x = (cells * step).masked_fill_(missed, -(2**60))
        z = z[: reach[0]] + self.coords[:, 0] * steps[0]
        return torch.flatten(z[:, None, None] + y[: reach[1], None] + x[: reach[2]])


def _distinct(keys: Tensor) -> Tensor:
    """The keys that are not negative, once each, ascending."""
    if _on_cpu(keys):
        ordered = np.sort(keys.numpy()[keys.numpy() >= 0])
        return torch.from_numpy(ordered[np.diff(ordered, prepend=-1) > 0])
    return torch.unique(torch.nn.functional.pad(keys.clamp(min=-1), (0, 1), value=-1))[1:]  # type: ignore[no-any-return]


class SparseTensor(NamedTuple):
    #: (N, channels), a row for each site.
    features: Tensor
    sites: Sites

    def bird_view(self) -> Tensor:
        """(frames, channels × depth, y, x), channels last, with zeros where there is no site."""
        depth, height, width = self.sites.shape
        frame, z, y, x = self.sites.coords.unbind(dim=1)
        dense = self.features.new_zeros(self.sites.frames, height, width, self.features.shape[1], depth)
        dense[frame, y, x, :, z] = self.features
        return dense.flatten(3).permute(0, 3, 1, 2)
