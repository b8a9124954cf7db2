"""The first stage: finds object centres and rough boxes in the scan's voxel occupancy."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# Each cell of the map holds 2 × 2 columns of this many voxels.
_LAYERS = 16
_CODES = 8
_FIRST_SCORE = 0.01


class Maps(NamedTuple):
    #: (B, classes, X, Y): whether an object's centre lies in the cell.
    logits: Tensor
    #: (B, X × Y, 8): see `Proposer.encode`.
    codes: Tensor


def map_shape(bounds_m: tuple[float, ...], cell_m: float) -> tuple[int, int]:
    """Cells along x and y."""
    x, y = (max(math.ceil((bounds_m[axis + 3] - bounds_m[axis]) / cell_m - 1e-6), 1) for axis in (0, 1))
    return x, y


def _convolution(in_width: int, width: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(in_width, width, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True))


class Proposer(nn.Module):
    low: Tensor
    voxel_m: Tensor
    voxel_counts: Tensor

    def __init__(
        self, bounds_m: tuple[float, ...], cell_m: float, widths: tuple[int, int, int], classes: int
    ) -> None:
        super().__init__()
        self.cell_m, self.classes = cell_m, classes
        self.middle_z = (bounds_m[2] + bounds_m[5]) / 2
        self.shape = map_shape(bounds_m, cell_m)
        voxel_m = (cell_m / 2, cell_m / 2, (bounds_m[5] - bounds_m[2]) / _LAYERS)
        counts = (2 * self.shape[0], 2 * self.shape[1], _LAYERS)
        for name, values in (("low", bounds_m[:3]), ("voxel_m", voxel_m), ("voxel_counts", counts)):
            # No checkpoint holds these, so they need values even if the network is built on the meta device.
            self.register_buffer(name, torch.tensor(values, device="cpu").float(), persistent=False)
        fine, middle, coarse = widths
        self.fine = nn.Sequential(_convolution(4 * _LAYERS, fine, 1), _convolution(fine, fine))
        self.middle = nn.Sequential(
            _convolution(fine, middle, stride=2), _convolution(middle, middle), _convolution(middle, middle)
        )
        self.coarse = nn.Sequential(
            _convolution(middle, coarse, stride=2),
            _convolution(coarse, coarse),
            _convolution(coarse, middle, 1),
        )
        self.rising = nn.Sequential(_convolution(middle, middle), _convolution(middle, fine, 1))
        self.neck = _convolution(fine, fine * 3 // 2)
        self.head = nn.Conv2d(fine * 3 // 2, classes + _CODES, 1)
        assert self.head.bias is not None
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)
        nn.init.constant_(self.head.bias[:classes], math.log(_FIRST_SCORE))

    def _occupancy(self, points: Tensor) -> Tensor:
        """(B, 64, X, Y) from (B, P, fields) points: 1 where a voxel holds a point."""
        voxels = ((points[..., :3] - self.low) / self.voxel_m).floor()
        inside = ((voxels >= 0) & (voxels < self.voxel_counts)).all(-1)
        x, y, z = voxels.int().unbind(-1)
        places = (((x >> 1) * self.shape[1] + (y >> 1)) * 4 + (x & 1) * 2 + (y & 1)) * _LAYERS + z
        # Points beyond the grid all write 0 to its first voxel, a corner that is thereby left empty.
        places = places.where(inside, 0).long()
        grid = points.new_zeros(len(points), math.prod(self.shape) * 4 * _LAYERS)
        grid.scatter_(1, places, (places > 0).to(grid.dtype))
        return grid.view(len(points), *self.shape, -1).permute(0, 3, 1, 2)

    def forward(self, points: Tensor) -> Maps:
        fine = self.fine(self._occupancy(points))
        middle = self.middle(fine)
        middle = middle + functional.interpolate(self.coarse(middle), middle.shape[2:])
        fine = fine + functional.interpolate(self.rising(middle), fine.shape[2:])
        outputs = self.head(self.neck(fine)).float()
        return Maps(outputs[:, : self.classes], outputs[:, self.classes :].flatten(2).transpose(1, 2))

    def grid_positions(self, boxes: Tensor) -> Tensor:
        """The (..., 2) centres of boxes, in cells from the grid's corner."""
        return (boxes[..., :2] - self.low[:2]) / self.cell_m

    def _centres(self, cells: Tensor) -> Tensor:
        return torch.stack([cells // self.shape[1], cells % self.shape[1]], -1) + 0.5

    def encode(self, boxes: Tensor, cells: Tensor) -> Tensor:
        """Regression targets: offset from the cell, height, log sides, and sine and cosine of twice the yaw.

        The yaw is doubled because the front and the back of an object look alike.
        """
        offsets, yaws = self.grid_positions(boxes) - self._centres(cells), 2 * boxes[..., 6:]
        sides = (boxes[..., 3:6] / 2).log()
        return torch.cat([offsets, boxes[..., 2:3] - self.middle_z, sides, yaws.sin(), yaws.cos()], -1)

    def boxes_at(self, maps: Maps, cells: Tensor) -> Tensor:
        """(B, R, 7) from the (B, R) cells, each an index into the flattened map."""
        codes = maps.codes.detach().take_along_dim(cells[..., None], 1)
        centres = (self._centres(cells) + codes[..., :2]) * self.cell_m + self.low[:2]
        sides, yaws = 2 * codes[..., 3:6].clamp(-3, 3).exp(), torch.atan2(codes[..., 6:7], codes[..., 7:]) / 2
        return torch.cat([centres, codes[..., 2:3] + self.middle_z, sides, yaws], -1)


def peaks(scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, classes and cells, each (B, count), of the highest local maxima of (B, classes, X, Y)."""
    tops = scores.where(scores == functional.max_pool2d(scores, 3, 1, 1), 0).flatten(1)
    best, places = tops.topk(min(count, tops.shape[1]))
    area = scores.shape[2] * scores.shape[3]
    return best, places // area, places % area
