"""The occupied cells of a batch of grids, and the tables that say which cell feeds which."""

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


def _on_host(values: Tensor) -> bool:
    return values.device.type == "cpu"


def _steps(shape: Triple) -> Triple:
    """What a step in frame, z, y and x adds to a key. A spare cell on each axis stands for padding."""
    return tuple(math.prod(side + 1 for side in shape[axis:]) for axis in range(4))


def flat_keys(coords: Tensor, shape: Triple) -> Tensor:
    """One integer for each of (N, 4) coordinates, in the same order as they."""
    return (coords * constant(_steps(shape), coords.device)).sum(dim=1)


def unflattened(keys: Tensor, shape: Triple) -> Tensor:
    periods = constant((2**62, *(side + 1 for side in shape)), keys.device)
    return keys[:, None] // constant(_steps(shape), keys.device) % periods


@kernel
def _walk(keys: Ints, bases: Ints, offsets: Ints, run: int) -> Ints:
    """A merge of two sorted lists, once for each `run` of consecutive offsets."""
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


def _search(keys: Tensor, bases: Tensor, offsets: Tensor) -> Tensor:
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
class Wiring:
    #: (taps, outputs) int32: the input row that each tap of each output reads, or -1.
    table: Tensor
    inputs: int
    #: Whether outputs and inputs are the same cells, under a centred kernel.
    symmetric: bool = False

    @cached_property
    def reverse(self) -> "Wiring":
        """The same connections, read the other way."""
        taps, outputs = self.table.shape
        if self.symmetric:
            return Wiring(self.table.flip(0), outputs, symmetric=True)
        rows = torch.arange(outputs, dtype=torch.int32, device=self.table.device).expand(taps, -1)
        # Absent connections land in a first column, which is cut off.
        table = self.table.new_full((taps, self.inputs + 1), -1).scatter_(1, self.table.long() + 1, rows)
        return Wiring(table[:, 1:].contiguous(), outputs)


@dataclass(frozen=True, eq=False)
class Sites:
    #: (N, 4) int64: frame, z, y, x; distinct, and in ascending order.
    coords: Tensor
    shape: Triple
    frames: int
    #: The sites that a strided convolution made these from, and how.
    source: "tuple[Sites, Wiring] | None" = None

    @cached_property
    def keys(self) -> Tensor:
        return flat_keys(self.coords, self.shape)

    @cached_property
    def neighbours(self) -> Wiring:
        """The wiring of a 3×3×3 submanifold convolution."""
        return Wiring(self._table(self.keys, Window()), len(self.coords), symmetric=True)

    def _table(self, bases: Tensor, window: Window) -> Tensor:
        shifts = [
            [(tap - pad) * step for tap in range(size)]
            for size, pad, step in zip(window.kernel, window.padding, _steps(self.shape)[1:], strict=True)
        ]
        offsets = constant(tuple(map(sum, product(*shifts))), bases.device)
        if _on_host(bases):
            return torch.from_numpy(
                _walk(self.keys.numpy(), bases.numpy(), offsets.numpy(), window.kernel[2])
            )
        return _search(self.keys, bases, offsets)

    def strided(self, window: Window) -> "Sites":
        """Every output cell whose window holds one of these. On a GPU the host reads their number."""
        shape = window.output_shape(self.shape)
        coords = unflattened(_distinct(self._reached_keys(window, shape)), shape)
        bases = flat_keys(coords * constant((1, *window.stride), coords.device), self.shape)
        return Sites(coords, shape, self.frames, (self, Wiring(self._table(bases, window), len(self.coords))))

    def _reached_keys(self, window: Window, shape: Triple) -> Tensor:
        """The keys of the outputs that each site feeds, with repeats; negative where there is none."""
        device, steps = self.coords.device, _steps(shape)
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
    if _on_host(keys):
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
