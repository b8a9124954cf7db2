"""Part-A2's loss: anchors, voxels and refined proposals, with OpenPCDet's sampling and weights."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from askance.arrays import Floats, Ints
from askance.geometry import iou_3d
from askance.lidar.networks.heads.anchors import encode_boxes
from askance.lidar.networks.parta2 import PartA2, PartA2Outputs
from askance.lidar.networks.parta2.roi_head import refined_boxes
from askance.lidar.networks.parta2.roi_pooling import rotated
from askance.lidar.networks.suppression import ScoredBoxes
from askance.lidar.training.batches import Batch
from askance.lidar.training.distributed import global_count, global_uniform
from askance.lidar.training.losses.anchors import CODE_BETA, anchor_loss, focal_loss
from askance.models.devices import constant

# Voxels this close outside a box are neither foreground nor background.
_IGNORED_MARGIN_M = 0.1
_SAMPLED, _HARD_SHARE = 128, 0.8
_POSITIVE_IOU, _HARD_IOU = 0.65, 0.1
_SCORE_RAMP = 0.25, 0.75
_CORNERS = tuple((x, y, z) for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5))


def _in_frame_of(points: Tensor, boxes: Tensor) -> Tensor:
    """(..., 3) points in each box's own frame: along, across and above its centre."""
    x, y, z = (points - boxes[..., :3]).unbind(-1)
    return torch.stack([*rotated(x, y, -boxes[..., 6]), z], -1)


def _voxel_loss(outputs: PartA2Outputs, batch: Batch) -> Tensor:
    frames = outputs.voxel_frames.long()
    with torch.no_grad():
        boxes = batch.boxes[frames]
        beyond = (_in_frame_of(outputs.voxel_centres[:, None], boxes).abs() - boxes[..., 3:6] / 2).amax(-1)
        gaps, rows = beyond.masked_fill(batch.labels[frames] < 0, math.inf).min(1)
        owners, inside = batch.boxes[frames, rows], gaps <= 0
        parts = (_in_frame_of(outputs.voxel_centres, owners) / owners[:, 3:6] + 0.5).clamp(0, 1)
    foreground = focal_loss(outputs.foreground_logits, inside) * (inside | (gaps > _IGNORED_MARGIN_M))
    regression = functional.binary_cross_entropy_with_logits(
        outputs.part_logits.float(), parts, reduction="none"
    )
    return (foreground + regression.mean(1) * inside).sum() / global_count(inside)


def sample_proposals(ious: Floats, draws: Floats, count: int) -> Ints:
    """Choose `count` proposals: up to half positives, the rest mostly hard negatives. -1 if none exist."""
    order = np.argsort(draws[: len(ious)])
    kinds = np.digitize(ious[order], (_HARD_IOU, _POSITIVE_IOU))
    easy, hard, positive = (order[kinds == kind] for kind in range(3))
    if len(easy) + len(hard) == 0:
        return np.resize(positive, count) if len(positive) else np.full(count, -1)
    positive = positive[: count // 2]
    rest = count - len(positive)
    hard = hard[: int(rest * _HARD_SHARE)] if len(easy) else np.resize(hard, rest)
    return np.concatenate([positive, hard, np.resize(easy, rest - len(hard))])


class _Sampler:
    """Chooses the proposals to refine, and remembers the object that each overlaps most, and how much."""

    rows: Tensor
    ious: Tensor

    def __init__(self, batch: Batch, most: int) -> None:
        self._batch, self._most = batch, most

    def __call__(self, proposals: ScoredBoxes) -> ScoredBoxes:
        batch, device = self._batch, proposals.boxes.device
        draws = global_uniform(len(batch.boxes), self._most, device=device)
        parts = proposals.boxes, proposals.labels, proposals.valid, batch.boxes, batch.labels, draws
        chosen = []
        for boxes, labels, valid, truths, classes, own_draws in zip(
            *(p.cpu().numpy() for p in parts), strict=True
        ):
            overlaps = np.nan_to_num(iou_3d(boxes, truths)) * (labels[:, None] == classes)
            columns = sample_proposals(overlaps[valid].max(1), own_draws, min(_SAMPLED, self._most))
            chosen.append([columns, overlaps[columns].argmax(1), overlaps[columns].max(1) * (columns >= 0)])
        taken, rows, self.ious = torch.from_numpy(np.array(chosen, np.float32)).to(device).unbind(1)
        self.rows = rows.long()
        return proposals.take(taken.long())


def _corners(boxes: Tensor) -> Tensor:
    x, y, z = (constant(_CORNERS, boxes.device, torch.float32) * boxes[..., None, 3:6]).unbind(-1)
    return torch.stack([*rotated(x, y, boxes[..., 6:]), z], -1) + boxes[..., None, :3]


def _refinement_loss(outputs: PartA2Outputs, truths: Tensor, ious: Tensor) -> Tensor:
    low, high = _SCORE_RAMP
    confidence_loss = functional.binary_cross_entropy_with_logits(
        outputs.confidence_logits.float(), ((ious - low) / (high - low)).clamp(0, 1)
    )
    # Only positives are refined. The others could overflow, so their labels are used in their place.
    positive = ious > _POSITIVE_IOU
    proposals = outputs.proposals.boxes.where(positive[..., None], truths)
    codes = outputs.refinement_codes.float() * positive[..., None]
    turns = (truths[..., 6:] - proposals[..., 6:] + math.pi / 2) % math.pi - math.pi / 2
    local = torch.cat([_in_frame_of(truths[..., :3], proposals), truths[..., 3:6], turns], -1)
    targets = encode_boxes(local, functional.pad(proposals[..., 3:6], (3, 1)))
    regression = functional.smooth_l1_loss(codes, targets, reduction="none", beta=CODE_BETA).sum(-1)

    found = _corners(refined_boxes(codes, proposals))
    reverse = torch.cat([truths[..., :6], truths[..., 6:] + math.pi], -1)
    gaps = (found - _corners(torch.stack([truths, reverse]))).norm(dim=-1).amin(0)
    corner_loss = functional.smooth_l1_loss(gaps, torch.zeros_like(gaps), reduction="none").mean(-1)
    return confidence_loss + ((regression + corner_loss) * positive).sum() / global_count(positive)


class PartA2Loss(nn.Module):
    def __init__(self, network: PartA2) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> Tensor:
        sampler = _Sampler(batch, self.network.settings.refinement.training_proposals.most_after)
        outputs = self.network(batch.clouds, sampler)
        truths = batch.boxes.take_along_dim(sampler.rows[..., None], 1)
        first = anchor_loss(self.network.dense_head, outputs.anchors, batch) + _voxel_loss(outputs, batch)
        return first + _refinement_loss(outputs, truths, sampler.ious)
