"""The second stage: a PointNet regresses each box from the points around its proposal.

Points are measured in the proposal's own frame and in units of its size, so what is learnt about one size
serves every other. The frame is mirrored to put the sensor in one quadrant, so four views are learnt as one.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

# A proposal's points are those in an ellipsoid this many sizes wider than its box, on each side.
_MARGIN, _VERTICAL_MARGIN = 0.6, 0.8
# Boxes × points tested at once, which bounds memory.
_PAIRS_AT_ONCE = 1 << 25
_OUTPUTS = 9


class Refined(NamedTuple):
    #: (B, R, 7). The yaw may be off by half a turn.
    boxes: Tensor
    #: (B, R): whether the box faces the other way.
    reversed_logits: Tensor
    #: (B, R): the confidence that the box fits its object.
    quality_logits: Tensor


def _inside_counts(monomials: Tensor, boxes: Tensor, sizes: Tensor) -> Tensor:
    """(B, R, P): the running count of points in each box's ellipsoid. One matrix product tests all pairs."""
    x, y, z, _, _, height, yaw = boxes.unbind(-1)
    along, across = (boxes[..., 3:5] / 2 + _MARGIN * sizes).pow(-2).unbind(-1)
    zz, cos, sin = (height / 2 + _VERTICAL_MARGIN * sizes[..., 0]).pow(-2), yaw.cos(), yaw.sin()
    xx, yy, xy = (
        along * cos**2 + across * sin**2,
        along * sin**2 + across * cos**2,
        (along - across) * cos * sin,
    )
    dx, dy, dz = xx * x + xy * y, xy * x + yy * y, zz * z
    form = torch.stack([xx, yy, zz, 2 * xy, -2 * dx, -2 * dy, -2 * dz], -1)
    with torch.autocast(boxes.device.type, enabled=False):
        inside = form @ monomials < (1 - dx * x - dy * y - dz * z)[..., None]
    return inside.cumsum(-1, dtype=torch.int32)


def points_around(points: Tensor, boxes: Tensor, sizes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """(B, R, count, fields) points spread evenly over those around each box, and how many there were."""
    xyz = points[..., :3].transpose(1, 2)
    monomials = torch.cat([xyz * xyz, xyz[:, :1] * xyz[:, 1:2], xyz], 1)
    shares = (torch.arange(count, device=points.device) + 0.5) / count
    step, rows, totals = max(_PAIRS_AT_ONCE // points[..., 0].numel(), 1), [], []
    for some_boxes, their_sizes in zip(torch.split(boxes, step, 1), torch.split(sizes, step, 1), strict=True):
        counts = _inside_counts(monomials, some_boxes, their_sizes)
        totals.append(counts[..., -1:].float())
        rows.append(torch.searchsorted(counts, (totals[-1] * shares).int(), right=True))
    chosen = torch.cat(rows, 1).clamp(max=points.shape[1] - 1)
    return points[torch.arange(len(points), device=points.device)[:, None, None], chosen], torch.cat(
        totals, 1
    )


def _dense(in_width: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(in_width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(inplace=True))


class Refiner(nn.Module):
    def __init__(self, fields: int, classes: int, width: int, points: int) -> None:
        super().__init__()
        self.classes, self.points, context = classes, points, 5 + classes
        self.local = nn.Sequential(nn.Linear(fields, width), nn.ReLU(inplace=True), nn.Linear(width, width))
        self.whole = _dense(width + context, 2 * width)
        self.from_whole = nn.Linear(2 * width, 2 * width)
        self.from_local = nn.Linear(width, 2 * width, bias=False)
        self.informed = nn.Linear(2 * width, 2 * width, bias=False)
        self.informed_norm = nn.BatchNorm1d(2 * width)
        self.head = nn.Sequential(_dense(4 * width, 3 * width), _dense(3 * width, 3 * width))
        self.outputs = nn.Linear(3 * width, _OUTPUTS)
        nn.init.normal_(self.outputs.weight, std=0.01)
        nn.init.zeros_(self.outputs.bias)

    def _regress(self, cloud: Tensor, context: Tensor) -> Tensor:
        local = self.local(cloud)
        whole = self.whole(torch.cat([local.max(1).values, context], -1))
        informed = self.informed(self.from_local(local.relu()).add_(self.from_whole(whole)[:, None]).relu_())
        outputs: Tensor = self.outputs(
            self.head(torch.cat([whole, self.informed_norm(informed.max(1).values)], -1))
        )
        return outputs.float()

    def forward(self, points: Tensor, proposals: Tensor, labels: Tensor) -> Refined:
        """From (B, P, fields) points, (B, R, 7) proposals and their (B, R) classes."""
        centres, yaws = proposals[..., :3], proposals[..., 6:]
        sizes = proposals[..., 3:6].prod(-1, keepdim=True).pow(1 / 3)
        around, totals = points_around(points, proposals, sizes, self.points)

        # The frame's x runs along the box and its y across it, both away from the sensor.
        views = torch.atan2(centres[..., 1:2], centres[..., :1])
        angles = (views - yaws + math.pi / 2) % math.pi - math.pi / 2
        yaws, sides = views - angles, (angles >= 0) * 2.0 - 1
        cos, sin = yaws.cos(), yaws.sin()
        x, y, z = ((around[..., :3] - centres[:, :, None]) * (2 / sizes[..., None])).unbind(-1)
        placed = torch.stack([x * cos + y * sin, (y * cos - x * sin) * sides, 2 * z], -1)
        cloud = torch.cat([placed, around[..., 3:].tanh()], -1).where(totals[..., None] > 0, 0)
        ranges = centres[..., :2].norm(dim=-1, keepdim=True)
        kinds = labels[..., None] == torch.arange(self.classes, device=labels.device)
        context = [angles.cos(), angles.abs().sin(), ranges / 30, totals.log1p() / 3, 3 * sizes.log(), kinds]

        outputs = self._regress(cloud.flatten(0, 1), torch.cat(context, -1).flatten(0, 1))
        outputs = outputs.view(*proposals.shape[:2], _OUTPUTS)
        along, across, up = torch.split(outputs[..., :3] * (sizes / 4), 1, -1)
        shifts = torch.cat([along * cos - across * sides * sin, along * sin + across * sides * cos, up], -1)
        lengths = sizes * (outputs[..., 3:6] / 3).clamp(-3, 3).exp()
        boxes = torch.cat([centres + shifts, lengths, yaws + sides * outputs[..., 6:7] / 3], -1)
        return Refined(boxes, outputs[..., 7], outputs[..., 8])
