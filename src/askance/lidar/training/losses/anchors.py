"""The anchor head's loss, with OpenPCDet's matching and weights."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from askance.lidar.networks.bev_network import BevNetwork
from askance.lidar.networks.heads.anchors import AnchorHead, AnchorOutputs, direction_bins, encode_boxes
from askance.lidar.training.batches import Batch
from askance.models.devices import constant

_BOX_WEIGHT, _DIRECTION_WEIGHT = 2.0, 0.2
CODE_BETA = 1 / 9
# Objects × anchors compared at once, which bounds memory.
_PAIRS_AT_ONCE = 1 << 26


def focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The focal loss (alpha 0.25, gamma 2) of each logit against its boolean target."""
    error_logits = torch.where(targets, -logits, logits).float()
    return (
        torch.where(targets, 0.25, 0.75) * error_logits.sigmoid().square() * functional.softplus(error_logits)
    )


def _axis_aligned_sides(boxes: Tensor) -> Tensor:
    """(..., 2) extents along x and y of boxes rotated to the nearer axis."""
    turns = (boxes[..., 6:] + math.pi / 2) % math.pi - math.pi / 2
    return torch.where(turns.abs() < math.pi / 4, boxes[..., 3:5], boxes[..., 3:5].flip(-1))


def _overlaps(head: AnchorHead, boxes: Tensor, labels: Tensor) -> Tensor:
    """(B, M, A) IoU of axis-aligned footprints, 0 across classes. On a grid it separates into x and y."""
    grid = head.anchors.view(*head.settings.head_shape, -1, 7)
    sides, anchor_sides = _axis_aligned_sides(boxes)[:, :, None, None], _axis_aligned_sides(grid[0, 0])

    def shared(axis: int, centres: Tensor) -> Tensor:
        own, theirs = sides[..., axis], anchor_sides[:, axis]
        reach = (own + theirs) / 2 - (boxes[:, :, axis, None, None] - centres).abs()
        return reach.minimum(own.minimum(theirs)).clamp(min=0)

    same_class = labels[:, :, None, None] == head.anchor_classes[: grid.shape[2]]
    areas = (shared(1, grid[:, 0, :, 1]) * same_class)[:, :, :, None] * shared(0, grid[0, :, :, 0])[
        :, :, None
    ]
    return areas.div_((sides.prod(-1) + anchor_sides.prod(-1))[:, :, None] - areas).flatten(2)


@torch.no_grad()
def match_anchors(head: AnchorHead, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Three (B, A) tensors: each anchor's best object, whether it is positive, and whether negative."""
    rules = tuple((kind.matched_iou, kind.unmatched_iou) for kind in head.settings.anchors)
    matched, unmatched = constant(rules, batch.boxes.device, torch.float32)[head.anchor_classes].unbind(1)
    frames, parts = max(_PAIRS_AT_ONCE // (batch.labels.shape[1] * len(head.anchors)), 1), []
    for boxes, labels in zip(
        torch.split(batch.boxes, frames), torch.split(batch.labels, frames), strict=True
    ):
        overlaps = _overlaps(head, boxes, labels)
        best, rows = overlaps.max(1)
        # However poorly it fits, each object gets the anchors that fit it best.
        chosen = (overlaps >= overlaps.amax(2, keepdim=True).clamp(min=1e-9)).any(1) | (best >= matched)
        parts.append((rows, chosen, ~chosen & (best < unmatched)))
    rows, positive, negative = map(torch.cat, zip(*parts, strict=True))
    return rows, positive, negative


def anchor_loss(head: AnchorHead, outputs: AnchorOutputs, batch: Batch) -> Tensor:
    rows, positive, negative = match_anchors(head, batch)
    classes = torch.arange(len(head.settings.classes), device=rows.device)
    targets = positive[..., None] & (head.anchor_classes[:, None] == classes)
    class_loss = focal_loss(outputs.class_logits, targets).sum(2) * (positive | negative)

    truths = batch.boxes.gather(1, rows[..., None].expand(-1, -1, 7))
    errors = outputs.box_codes.float() - encode_boxes(truths, head.anchors)
    errors = torch.cat([errors[..., :6], errors[..., 6:].sin()], -1)
    box_loss = functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=CODE_BETA)
    forwards, backwards = outputs.direction_logits.float().unbind(2)
    reverse = direction_bins(truths[..., 6], head.settings.direction_offset).float()
    direction_loss = functional.binary_cross_entropy_with_logits(
        backwards - forwards, reverse, reduction="none"
    )

    losses = class_loss + (_BOX_WEIGHT * box_loss.sum(2) + _DIRECTION_WEIGHT * direction_loss) * positive
    return (losses.sum(1) / positive.sum(1).clamp(min=1)).mean()


class AnchorLoss(nn.Module):
    def __init__(self, network: BevNetwork[AnchorHead]) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> Tensor:
        return anchor_loss(self.network.dense_head, self.network(batch.clouds), batch)
