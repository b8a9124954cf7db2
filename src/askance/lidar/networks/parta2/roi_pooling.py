"""RoI-aware pooling: sorts the voxels inside each proposal into a small grid."""

from typing import NamedTuple

import torch
from torch import Tensor

from askance.lidar.networks.sparse.sites import Sites, flat_keys, unflattened
from askance.lidar.networks.suppression import ScoredBoxes

# OpenPCDet counts a point this close to a side as inside.
_MARGIN_M = 1e-5


def rotated(x: Tensor, y: Tensor, yaw: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = yaw.cos(), yaw.sin()
    return x * cos - y * sin, x * sin + y * cos


class Pooling(NamedTuple):
    #: The occupied cells. Their coordinates are the proposal, then along its length, width and height.
    sites: Sites
    #: The points of those cells, cell after cell, and how many each cell has.
    members: Tensor
    counts: Tensor

    def reduced(self, features: Tensor, how: str) -> Tensor:
        """The "mean" or "max" of the points' features in each cell."""
        rows = features.float().index_select(0, self.members)
        return torch.segment_reduce(rows, how, lengths=self.counts, unsafe=True) if len(rows) else rows


def _candidate_pairs(points: Tensor, frames: Tensor, proposals: ScoredBoxes) -> tuple[Tensor, Tensor]:
    """Pairs of a point and a proposal (counted over the batch) whose axis-aligned bounding box holds it."""
    x, y, _, length, width, _, yaw = proposals.boxes.unbind(dim=2)
    cos, sin = yaw.cos().abs(), yaw.sin().abs()
    reach_x = ((length * cos + width * sin) / 2 + 0.01).masked_fill(~proposals.valid, -1)
    reach_y = (length * sin + width * cos) / 2 + 0.01
    own = frames if len(x) > 1 else slice(None)
    near = (points[:, :1] >= (x - reach_x)[own]) & (points[:, :1] <= (x + reach_x)[own])
    near &= (points[:, 1:2] >= (y - reach_y)[own]) & (points[:, 1:2] <= (y + reach_y)[own])
    rows, columns = near.nonzero().unbind(dim=1)
    return rows, frames[rows] * x.shape[1] + columns


@torch.no_grad()
def pool_cells(
    points: Tensor, frames: Tensor, priorities: Tensor, proposals: ScoredBoxes, size: int, most: int
) -> Pooling:
    """Sort (N, 3) points into size³ cells of each proposal of their frame.

    A cell keeps the `most` points with the lowest `priorities`.
    """
    order = priorities.argsort()
    rows, proposal_rows = _candidate_pairs(points[order], frames[order], proposals)
    rows, boxes, shape = order[rows], proposals.boxes.flatten(0, 1)[proposal_rows], (size, size, size)
    shifts, sides = points[rows] - boxes[:, :3], boxes[:, 3:6]
    local = torch.stack([*rotated(shifts[:, 0], shifts[:, 1], -boxes[:, 6]), shifts[:, 2]], dim=1)
    beyond = local.abs() - sides / 2
    inside = (beyond[:, :2] < _MARGIN_M).all(dim=1) & (beyond[:, 2] <= 0)
    cells = ((local + sides / 2) / (sides / sides.new_full((1,), size))).long().clamp(0, size - 1)
    keys = flat_keys(torch.cat([proposal_rows[:, None], cells], dim=1), shape).masked_fill(~inside, -1)
    keys, by_cell = keys.sort(stable=True)
    ranks = torch.arange(len(keys), device=keys.device) - torch.searchsorted(keys, keys)
    kept = ((keys >= 0) & (ranks < most)).nonzero()[:, 0]
    keys, counts = torch.unique_consecutive(keys[kept], return_counts=True)
    return Pooling(
        Sites(unflattened(keys, shape), shape, proposals.scores.numel()), rows[by_cell[kept]], counts
    )
