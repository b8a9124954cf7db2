"""Voxelises a batch of clouds on the device that holds it."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from askance.geometry.voxels import grid_shape, voxelize
from askance.lidar.networks.network import Clouds
from askance.lidar.networks.sparse.sites import flat_keys, unflattened
from askance.models.devices import constant


class VoxelBatch(NamedTuple):
    """The occupied voxels, in the order of their coordinates."""

    #: (V, max_points, fields): each voxel's first points, then zeros.
    points: Tensor
    counts: Tensor
    #: (V, 4): frame, z, y, x.
    coords: Tensor
    #: (V,): the row in the batch of each voxel's first point.
    first_rows: Tensor

    def means(self) -> Tensor:
        return self.points.sum(dim=1) / self.counts[:, None]


def voxelize_clouds(
    clouds: Clouds, bounds_m: Sequence[float], size_m: Sequence[float], max_points: int, max_voxels: int
) -> VoxelBatch:
    """`geometry.voxels.voxelize` for each cloud."""
    if clouds.points.device.type != "cpu":
        return voxelize_by_sorting(clouds, bounds_m, size_m, max_points, max_voxels)
    frames = []
    for frame, (length, end) in enumerate(zip(clouds.lengths, accumulate(clouds.lengths), strict=True)):
        found = voxelize(clouds.points[end - length : end].numpy(), bounds_m, size_m, max_points, max_voxels)
        coords = np.column_stack([np.full(len(found.cells), frame), found.cells])
        frames.append((found.points, found.counts, coords, found.first_rows + end - length))
    return VoxelBatch(*(torch.from_numpy(np.concatenate(column)) for column in zip(*frames, strict=True)))


def voxelize_by_sorting(
    clouds: Clouds, bounds_m: Sequence[float], size_m: Sequence[float], max_points: int, max_voxels: int
) -> VoxelBatch:
    """The same voxels from whole-batch operations, for GPUs. The host waits for at most two sizes."""
    points, device, shape = clouds.points, clouds.points.device, grid_shape(bounds_m, size_m)
    low, size = (constant(tuple(values), device, torch.float32) for values in (bounds_m[:3], size_m))
    cells = ((points[:, :3] - low) / size).floor().flip(1)
    inside = ((cells >= 0) & (cells < constant(shape, device))).all(dim=1) & points.isfinite().all(dim=1)
    keys = flat_keys(torch.cat([clouds.frames()[:, None], cells.long()], dim=1), shape).masked_fill(
        ~inside, -1
    )
    # An extra key of -1 ensures that the first group is always that of the points outside the grid.
    keys, rows = torch.nn.functional.pad(keys, (0, 1), value=-1).sort(stable=True)
    keys, counts = torch.unique_consecutive(keys, return_counts=True)
    coords, starts, counts = unflattened(keys[1:], shape), counts.cumsum(0)[:-1], counts[1:]
    if min(len(starts), max(clouds.lengths)) > max_voxels:
        kept = _arrival_ranks(rows[starts], coords[:, 0]).lt(max_voxels).nonzero()[:, 0]
        coords, starts, counts = coords[kept], starts[kept], counts[kept]
    slots = torch.arange(max_points, device=device)
    filled = points[rows[(starts[:, None] + slots).clamp(max=len(points))].clamp(max=len(points) - 1)]
    filled = filled.masked_fill((slots >= counts[:, None])[..., None], 0)
    return VoxelBatch(filled, counts.clamp(max=max_points), coords, rows[starts])


def _arrival_ranks(first_rows: Tensor, frames: Tensor) -> Tensor:
    """How many voxels of the same frame got their first point earlier. `frames` ascends."""
    order = first_rows.argsort()
    ranks = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
    frames = frames.contiguous()
    return ranks - torch.searchsorted(frames, frames)
