"""The compact detector's loss: a heat map of centres, and the error of each face of a box."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from askance.lidar.networks.compact import CompactNetwork
from askance.lidar.networks.compact.network import padded
from askance.lidar.networks.compact.proposer import Maps, peaks
from askance.lidar.networks.compact.refiner import Refined
from askance.lidar.training.batches import Batch
from askance.lidar.training.distributed import global_count, global_uniform

# Boxes that the second stage sees in each frame: on objects, and the first stage's top false positives.
_ON_OBJECTS, _FALSE_POSITIVES = 64, 8
# The most that a proposal is jittered: its centre in sizes, its sides in proportion, and its yaw.
_SHIFT, _GROWTH, _TURN = 0.15, 0.12, 0.15


def box_error(boxes: Tensor, truths: Tensor) -> Tensor:
    """Close to -log(3D IoU) for boxes that nearly agree, and with a useful gradient for those that do not."""
    x, y, z = (boxes[..., :3] - truths[..., :3]).unbind(-1)
    cos, sin, sides = truths[..., 6].cos(), truths[..., 6].sin(), truths[..., 3:6]
    shifts, growths = (
        torch.stack([x * cos + y * sin, y * cos - x * sin, z], -1),
        (boxes[..., 3:6] - sides) / 2,
    )
    faces = ((shifts + growths).abs() + (shifts - growths).abs()) / sides
    turns = (boxes[..., 6] - truths[..., 6] + math.pi / 2) % math.pi - math.pi / 2
    aspect = sides[..., 0] / sides[..., 1]
    return faces.sum(-1) + turns.abs() * (aspect - 1 / aspect).abs().clamp(min=0.5) / 2


class CompactLoss(nn.Module):
    neighbour_offsets: Tensor

    def __init__(self, network: CompactNetwork) -> None:
        super().__init__()
        self.network = network
        near = torch.arange(-1, 2)
        self.register_buffer("neighbour_offsets", torch.cartesian_prod(near, near), persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        points = padded(batch.clouds)
        maps = self.network.proposer(points)
        cells, weights = self._cells_near(batch)
        heat = self._heat(batch, maps, cells, weights)
        first = (_peak_loss(maps.logits, heat) + self._code_loss(batch, maps, cells, weights)) / global_count(
            batch.labels >= 0
        )
        return first + self._refiner_loss(batch, points, maps, cells, weights, heat)

    def _cells_near(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The (B, M, 9) cells around each object's centre, and their weights: 1 at the centre."""
        proposer = self.network.proposer
        places = proposer.grid_positions(batch.boxes)[:, :, None]
        around = places.floor() + self.neighbour_offsets
        squares = (around + 0.5 - places).square().sum(-1)
        spreads = (batch.boxes[..., 3:5].prod(-1, keepdim=True) / (4 * proposer.cell_m) ** 2).clamp(min=0.2)
        weights = ((squares[..., 4:5] - squares) / (2 * spreads)).clamp(max=0).exp()
        x, y = around.long().unbind(-1)
        real = (x >= 0) & (x < proposer.shape[0]) & (y >= 0) & (y < proposer.shape[1])
        real &= (batch.labels >= 0)[..., None]
        return (x * proposer.shape[1] + y) * real, weights * real

    def _heat(self, batch: Batch, maps: Maps, cells: Tensor, weights: Tensor) -> Tensor:
        places = batch.labels.clamp(min=0)[..., None] * maps.codes.shape[1] + cells
        heat = maps.logits.new_zeros(len(cells), maps.logits[0].numel())
        return heat.scatter_reduce_(1, places.flatten(1), weights.flatten(1), "amax").view(maps.logits.shape)

    def _code_loss(self, batch: Batch, maps: Maps, cells: Tensor, weights: Tensor) -> Tensor:
        targets = self.network.proposer.encode(batch.boxes[:, :, None].expand(-1, -1, 9, -1), cells)
        codes = maps.codes.gather(1, cells.flatten(1)[..., None].expand(-1, -1, targets.shape[-1]))
        shares = weights / weights.sum(-1, keepdim=True).clamp(min=1)
        return ((codes.view_as(targets) - targets).abs().sum(-1) * shares).sum()

    def _refiner_loss(
        self, batch: Batch, points: Tensor, maps: Maps, cells: Tensor, weights: Tensor, heat: Tensor
    ) -> Tensor:
        proposer, counts = self.network.proposer, (batch.labels >= 0).sum(1, keepdim=True)
        rows = torch.arange(_ON_OBJECTS, device=points.device) % counts.clamp(min=1)
        truths, labels = batch.boxes.take_along_dim(rows[..., None], 1), batch.labels.gather(1, rows)
        draws = global_uniform(len(points), _ON_OBJECTS, 14, device=points.device)
        # Proposals come from the first stage, not from the labels, so that they are as rough as in use.
        picked = (weights.take_along_dim(rows[..., None], 1).square() / -draws[..., :9].log()).argmax(-1)
        on_objects = proposer.boxes_at(maps, cells.flatten(1).gather(1, rows * 9 + picked))
        clear = functional.max_pool2d(heat.amax(1, keepdim=True), 3, 1, 1) == 0
        _, false_labels, false_cells = peaks(maps.logits.detach().sigmoid() * clear, _FALSE_POSITIVES)
        proposals = [_jittered(on_objects, 2 * draws[..., 9:] - 1), proposer.boxes_at(maps, false_cells)]
        refined = self.network.refiner(
            points, torch.cat(proposals, 1), torch.cat([labels.clamp(min=0), false_labels], 1)
        )
        return _refinement_loss(refined, truths, labels >= 0)


def _peak_loss(logits: Tensor, heat: Tensor) -> Tensor:
    """CenterNet's focal loss, which penalises cells next to a centre less."""
    scores, found = logits.sigmoid(), functional.logsigmoid(logits)
    missed = scores.square() * (1 - heat).square().square() * (logits - found)
    return torch.where(heat == 1, (1 - scores).square() * -found, missed).sum()


def _jittered(boxes: Tensor, draws: Tensor) -> Tensor:
    sizes = boxes[..., 3:6].prod(-1, keepdim=True).pow(1 / 3)
    centres = boxes[..., :3] + draws[..., :3] * sizes * _SHIFT
    sides = boxes[..., 3:6] * (draws[..., 3:4] * _GROWTH).exp()
    return torch.cat([centres, sides, boxes[..., 6:] + draws[..., 4:] * _TURN], -1)


def _refinement_loss(refined: Refined, truths: Tensor, real: Tensor) -> Tensor:
    boxes, reversed_logits = refined.boxes[:, :_ON_OBJECTS], refined.reversed_logits[:, :_ON_OBJECTS]
    errors = box_error(boxes, truths)
    backwards = ((boxes[..., 6] - truths[..., 6]).cos() < 0).float()
    direction_loss = functional.binary_cross_entropy_with_logits(reversed_logits, backwards, reduction="none")
    quality = (2 * (-errors.detach()).exp() - 0.6).clamp(0, 1) * real
    quality_loss = functional.binary_cross_entropy_with_logits(
        refined.quality_logits, functional.pad(quality, (0, refined.boxes.shape[1] - _ON_OBJECTS))
    )
    # The logarithm keeps objects whose box cannot be known from drowning out the rest.
    box_loss = 4 * (2 * errors).log1p() + 0.3 * direction_loss
    return (box_loss * real).sum() / global_count(real) + quality_loss
