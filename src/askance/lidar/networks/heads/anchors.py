"""The anchor head: the grid of anchors, the coding of boxes relative to them, and decoding."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.lidar.networks.backbone.cpu import CpuBackbone, FusedConv1x1
from askance.lidar.networks.heads import CpuPath, Head
from askance.lidar.networks.settings import AnchorSettings, Suppression
from askance.lidar.networks.sparse.sites import SparseTensor
from askance.lidar.networks.suppression import ScoredBoxes

# On a CPU, anchors this far below the threshold are decoded too, since the two passes round differently.
_LOGIT_MARGIN = 1e-3


def _offset_scales(anchors: Tensor) -> Tensor:
    diagonal = (anchors[..., 3] ** 2 + anchors[..., 4] ** 2).sqrt()
    return torch.stack([diagonal, diagonal, anchors[..., 5]], dim=-1)


def encode_boxes(boxes: Tensor, anchors: Tensor) -> Tensor:
    """Offsets over the anchor's diagonal and height, logarithms of size ratios, and the yaw difference."""
    offsets = (boxes[..., :3] - anchors[..., :3]) / _offset_scales(anchors)
    ratios = (boxes[..., 3:6] / anchors[..., 3:6]).log()
    return torch.cat([offsets, ratios, boxes[..., 6:] - anchors[..., 6:]], dim=-1)


def decode_boxes(codes: Tensor, anchors: Tensor) -> Tensor:
    codes = codes.to(anchors.dtype)
    centres = codes[..., :3] * _offset_scales(anchors) + anchors[..., :3]
    sizes = codes[..., 3:6].exp() * anchors[..., 3:6]
    return torch.cat([centres, sizes, codes[..., 6:] + anchors[..., 6:]], dim=-1)


def direction_bins(yaws: Tensor, offset: float) -> Tensor:
    """0 for yaws in the half turn from `offset`, 1 for the others."""
    return (torch.remainder(yaws - offset, 2 * math.pi) >= math.pi).long()


def _positions(low: float, high: float, cells: int, centred: bool) -> Tensor:
    low, high = torch.tensor([low, high], dtype=torch.float32).tolist()
    step = (high - low) / (cells if centred else cells - 1)
    return torch.arange(low + centred * step / 2, high + step / 4, step, dtype=torch.float32)[:cells]


@functools.lru_cache(maxsize=8)
@torch.inference_mode(False)
def _anchor_grid(settings: AnchorSettings, device: torch.device) -> tuple[Tensor, Tensor]:
    (height, width), bounds = settings.head_shape, settings.bounds_m
    grids, classes = [], []
    for label, kind in enumerate(settings.anchors):
        shapes = torch.tensor(
            [(0, 0, kind.bottom_m, *size, yaw) for size in kind.sizes_m for yaw in kind.yaws]
        )
        grid = shapes.float().repeat(height, width, 1, 1)
        grid[..., 0] = _positions(bounds[0], bounds[3], width, kind.centred)[:, None]
        grid[..., 1] = _positions(bounds[1], bounds[4], height, kind.centred)[:, None, None]
        grid[..., 2] += grid[..., 5] / 2
        grids.append(grid)
        classes += [label] * len(shapes)
    anchors, labels = torch.cat(grids, dim=2).view(-1, 7), torch.tensor(classes).repeat(height * width)
    return anchors.to(device), labels.to(device)


class AnchorOutputs(NamedTuple):
    #: (B, A, classes).
    class_logits: Tensor
    #: (B, A, 7).
    box_codes: Tensor
    #: (B, A, 2).
    direction_logits: Tensor


class AnchorHead(Head):
    """OpenPCDet's `AnchorHeadSingle`: 1×1 convolutions give each anchor's scores, box and direction."""

    def __init__(self, in_width: int, settings: AnchorSettings) -> None:
        super().__init__()
        self.settings, count = settings, settings.anchors_per_cell
        self.conv_cls = nn.Conv2d(in_width, count * len(settings.classes), 1)
        self.conv_box = nn.Conv2d(in_width, count * 7, 1)
        self.conv_dir_cls = nn.Conv2d(in_width, count * 2, 1)
        assert self.conv_cls.bias is not None
        # Training starts from scores of 0.01, and from boxes that equal their anchors.
        nn.init.constant_(self.conv_cls.bias, -math.log(99))
        nn.init.uniform_(self.conv_box.weight, -0.0017, 0.0017)

    @property
    def anchors(self) -> Tensor:
        """(A, 7), in the order y, x, class, size, yaw."""
        return _anchor_grid(self.settings, self.conv_cls.weight.device)[0]

    @property
    def anchor_classes(self) -> Tensor:
        return _anchor_grid(self.settings, self.conv_cls.weight.device)[1]

    def stacked(self) -> tuple[Tensor, Tensor]:
        """The (outputs, in) weights and the biases of all three convolutions: scores, boxes, directions."""
        convs = self.conv_cls, self.conv_box, self.conv_dir_cls
        biases = [conv.bias for conv in convs if conv.bias is not None]
        return torch.cat([conv.weight.flatten(1) for conv in convs]), torch.cat(biases)

    def split(self, cells: Tensor) -> AnchorOutputs:
        """Split (B, cells, outputs of `stacked`) into the scores, boxes and directions of each anchor."""
        count, widths = self.settings.anchors_per_cell, (len(self.settings.classes), 7, 2)
        parts = cells.split([count * width for width in widths], dim=2)  # type: ignore[no-untyped-call]
        anchors = cells.shape[1] * count
        return AnchorOutputs(*(part.reshape(len(cells), anchors, part.shape[2] // count) for part in parts))

    def forward(self, features: Tensor) -> AnchorOutputs:
        return self.split(nn.functional.linear(features.permute(0, 2, 3, 1).flatten(1, 2), *self.stacked()))

    @torch.no_grad()
    def best_boxes(self, outputs: AnchorOutputs, most: int) -> ScoredBoxes:
        """The boxes of each frame's `most` best anchors, best first."""
        logits = outputs.class_logits.amax(dim=2).float()
        columns = logits.topk(min(most, logits.shape[1]), dim=1).indices
        chosen = (part.gather(1, columns[..., None].expand(-1, -1, part.shape[2])) for part in outputs)
        return self.decoded(AnchorOutputs(*chosen), columns)

    def decoded(self, chosen: AnchorOutputs, columns: Tensor) -> ScoredBoxes:
        """Boxes from the outputs of the anchors at (B, K) `columns`."""
        boxes, offset = decode_boxes(chosen.box_codes, self.anchors[columns]), self.settings.direction_offset
        yaws = boxes[..., 6] - offset
        half_turns = chosen.direction_logits.argmax(dim=2)
        boxes[..., 6] = yaws - (yaws / math.pi).floor() * math.pi + offset + math.pi * half_turns
        logits, labels = chosen.class_logits.float().max(dim=2)
        return ScoredBoxes(boxes, logits.sigmoid(), labels)

    def cpu_path(self, backbone: CpuBackbone) -> CpuPath:
        return _ScoresFirst(self, backbone)


@kernel
def _anchors_above(logits: Floats, bias: Floats, classes: int, floor: float) -> tuple[Ints, Floats]:
    """The anchors whose best logit is not below `floor`, and that logit."""
    per_cell = len(bias) // classes
    anchors, best = np.empty(len(logits) * per_cell, np.int64), np.empty(len(logits) * per_cell, np.float32)
    count = 0
    for cell in range(len(logits)):
        for anchor in range(per_cell):
            top = logits[cell, anchor * classes] + bias[anchor * classes]
            for column in range(anchor * classes + 1, (anchor + 1) * classes):
                top = max(top, logits[cell, column] + bias[column])
            if not top < floor:
                anchors[count], best[count] = cell * per_cell + anchor, top
                count += 1
    return anchors[:count], best[:count]


class _ScoresFirst:
    """The anchor head on a CPU: scores every anchor, and computes boxes only for those that pass."""

    def __init__(self, head: AnchorHead, backbone: CpuBackbone) -> None:
        self._head, self._backbone = head, backbone
        weights, self._bias = (part.detach().numpy() for part in head.stacked())
        scores = head.conv_cls.out_channels
        self._scores, self._score_bias = FusedConv1x1(backbone, weights[:scores]), self._bias[:scores]
        self._outputs = FusedConv1x1(backbone, weights)

    def _best_anchors(self, logits: Floats, rule: Suppression) -> Ints:
        floor = torch.tensor(rule.min_score, dtype=torch.float64).logit().item() - _LOGIT_MARGIN
        anchors, best = _anchors_above(logits, self._score_bias, len(self._head.settings.classes), floor)
        if len(best) > rule.most_before:
            kept = ~(best < np.partition(best, -rule.most_before)[-rule.most_before])
            anchors, best = anchors[kept], best[kept]
        return anchors[np.argsort(-best, kind="stable")[: rule.most_before]]

    def __call__(self, encoded: SparseTensor, rule: Suppression) -> ScoredBoxes:
        head, per_cell = self._head, self._head.settings.anchors_per_cell
        stages = self._backbone.stages(encoded)
        anchors = self._best_anchors(self._scores.everywhere(stages), rule)
        cells, cell_of_anchor = np.unique(anchors // per_cell, return_inverse=True)
        y, x = np.divmod(cells, head.settings.head_shape[1])
        outputs = head.split(torch.from_numpy(self._outputs.at(stages, y, x) + self._bias)[None])
        chosen = torch.from_numpy(cell_of_anchor * per_cell + anchors % per_cell)
        return head.decoded(
            AnchorOutputs(*(part[:, chosen] for part in outputs)), torch.from_numpy(anchors)[None]
        )
