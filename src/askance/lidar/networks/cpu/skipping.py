"""The 2D backbone and anchor head for one frame on a CPU, without the work that cannot change the answer.

Empty space is skipped, and boxes are regressed only at the anchors whose scores pass.
"""

import numpy as np
import torch
from torch import Tensor, nn

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.kernels.products import RowProduct
from askance.kernels.simd import LANES, aligned_rows, load, padded, store, widened
from askance.kernels.threads import share_out
from askance.lidar.networks.anchors import AnchorHead, AnchorOutputs
from askance.lidar.networks.bev import BevBackbone
from askance.lidar.networks.cpu.bfloat16 import Bfloat16Product
from askance.lidar.networks.cpu.maps import Map, MapConv
from askance.lidar.networks.settings import Suppression
from askance.lidar.networks.sparse.sites import SparseTensor
from askance.lidar.networks.suppression import ScoredBoxes

# Coarse cells upsampled at a time, so that the wide result never leaves the cache.
_CHUNK = 96
# Logits this far below the threshold are looked at too, since the second look rounds differently.
_SLACK, _REDUCED_SLACK = 1e-3, 0.25


def _arrays(layer: nn.Module) -> tuple[Floats, Floats]:
    return layer.get_parameter("weight").detach().numpy(), layer.get_parameter("bias").detach().numpy()


@kernel
def _add_upsampled(scores: Floats, places: Ints, stride: int, total: Floats) -> None:
    """Add each coarse cell's stride × stride rows of `scores` to their cells in `total`."""
    height, width, channels = total.shape
    for y in range(height):
        for coarse in range(width // stride):
            source = (places[y // stride, coarse] * stride + y % stride) * stride * channels
            target = (y * width + coarse * stride) * channels
            for offset in range(0, stride * channels, LANES):
                store(total, target + offset, load(total, target + offset) + load(scores, source + offset))


@kernel
def _passing(logits: Floats, bias: Floats, classes: int, floor: float) -> tuple[Ints, Floats]:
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


class _Branch:
    """One stage's transposed convolution, and its share of the head, which is linear."""

    def __init__(self, up: nn.Module, head: Floats, score_width: int, empty: Map, reduced: bool) -> None:
        weights, bias = _arrays(up)
        self.stride, depth, width = weights.shape[2], len(weights), padded(len(bias))
        phases = widened(weights.transpose(2, 3, 0, 1).reshape(-1, depth, len(bias)), width)
        side_by_side = phases.transpose(1, 0, 2).reshape(1, depth, -1)
        self._one_phase = RowProduct(phases, bias, rectify=True)
        biases, scoring = np.tile(widened(bias, width), len(phases)), widened(head[:score_width], width).T
        self._all_phases = RowProduct(side_by_side, biases, rectify=True)
        self._reduced = Bfloat16Product(side_by_side, biases, scoring) if reduced else None
        self._outputs, self._scores = RowProduct(head.T[None]), RowProduct(head[:score_width].T[None])
        self._empty_scores = self._scored(empty.rows, np.empty((0, self._scores.width), np.float32))

    def _scored(self, rows: Floats, known: Floats) -> Floats:
        """stride² rows of class logits for each of `rows`. The first ones are `known`."""
        phases = self.stride**2
        scores = aligned_rows(len(rows) * phases, self._scores.width)
        scores[: len(known)] = known
        new_rows, new_scores = rows[len(known) // phases :], scores[len(known) :]
        if self._reduced is not None:
            by_cell = new_scores.reshape(len(new_rows), phases * scores.shape[1])
            self._reduced(new_rows, np.arange(len(new_rows))[None], by_cell)
            return scores
        in_order = np.arange(_CHUNK * phases, dtype=np.int32)[None]

        def work(first: int, last: int) -> None:
            wide = aligned_rows(_CHUNK, self._all_phases.width)
            for start in range(first, last, _CHUNK):
                count = min(_CHUNK, last - start)
                self._all_phases.fill(new_rows[start:], in_order[:, :count], wide[:count])
                fine, out = wide.reshape(_CHUNK * phases, -1), new_scores[start * phases :][: count * phases]
                self._scores.fill(fine, in_order[:, : len(out)], out)

        share_out(len(new_rows), _CHUNK, work)
        return scores

    def add_logits(self, stage: Map, total: Floats) -> None:
        _add_upsampled(self._scored(stage.rows, self._empty_scores), stage.places, self.stride, total)

    def outputs_at(self, stage: Map, y: Ints, x: Ints) -> Floats:
        """This branch's share of all the head's outputs, at cells of the head's map."""
        stride, cells = self.stride, np.arange(len(y))
        table = np.full((stride**2, len(y)), -1, np.int32)
        table[y % stride * stride + x % stride, cells] = stage.places[y // stride, x // stride]
        return self._outputs(self._one_phase(stage.rows, table), cells[None])


class SkippingBackbone:
    """From a backbone and a head whose batch norms have been folded.

    `reduced` multiplies in bfloat16, except for the last look at the chosen anchors.
    """

    def __init__(self, backbone: BevBackbone, head: AnchorHead, reduced: bool) -> None:
        settings, self._head, self._slack = head.settings, head, _REDUCED_SLACK if reduced else _SLACK
        weights, self._bias = (part.detach().numpy() for part in head.stacked())
        self._score_width = settings.anchors_per_cell * len(settings.classes)
        shares = np.split(weights, np.cumsum([stage.up_width for stage in settings.stages])[:-1], axis=1)
        self._shape = tuple(side // settings.encoder_stride for side in settings.grid[1:])
        empty = Map(aligned_rows(0, padded(backbone.in_width)), np.full(self._shape, -1, np.int32), 0)
        self._stages: list[tuple[list[MapConv], _Branch]] = []
        for block, up, share in zip(backbone.blocks, backbone.deblocks, shares, strict=True):
            convs = []
            for conv in block.children():
                if isinstance(conv, nn.Conv2d):
                    convs.append(MapConv(*_arrays(conv), conv.stride[0], empty, reduced))
                    empty = convs[-1].empty
            branch = _Branch(next(up.children()), share, self._score_width, empty, reduced)
            self._stages.append((convs, branch))

    def _first_map(self, features: Tensor, coords: Tensor, depth: int) -> Map:
        _, z, y, x = coords.numpy().T
        cells, owners = np.unique(y * self._shape[1] + x, return_inverse=True)
        width = features.shape[1] * depth
        rows, places = aligned_rows(len(cells), padded(width)), np.full(self._shape, -1, np.int32)
        rows[:] = 0
        rows[:, :width].reshape(len(cells), features.shape[1], depth)[owners, :, z] = features.float().numpy()
        places.flat[cells] = np.arange(len(cells))
        return Map(rows, places, 0)

    def _best_anchors(self, maps: list[Map], rule: Suppression) -> Ints:
        settings = self._head.settings
        logits = torch.zeros(*settings.head_shape, padded(self._score_width), dtype=torch.float32).numpy()
        for (_, branch), stage in zip(self._stages, maps, strict=True):
            branch.add_logits(stage, logits)
        floor = torch.tensor(rule.min_score, dtype=torch.float64).logit().item() - self._slack
        bias = self._bias[: self._score_width]
        anchors, best = _passing(logits.reshape(-1, logits.shape[2]), bias, len(settings.classes), floor)
        if len(best) > rule.most_before:
            kept = ~(best < np.partition(best, -rule.most_before)[-rule.most_before])
            anchors, best = anchors[kept], best[kept]
        return anchors[np.argsort(-best, kind="stable")[: rule.most_before]]

    def best_boxes(self, encoded: SparseTensor, rule: Suppression) -> ScoredBoxes:
        """The boxes that `rule` would consider, for a batch of one."""
        maps, settings = [], self._head.settings
        current = self._first_map(encoded.features, encoded.sites.coords, encoded.sites.shape[0])
        for convs, _ in self._stages:
            for conv in convs:
                current = conv(current)
            maps.append(current)
        anchors = self._best_anchors(maps, rule)
        cells, owners = np.unique(anchors // settings.anchors_per_cell, return_inverse=True)
        y, x = np.divmod(cells, settings.head_shape[1])
        shares = [
            branch.outputs_at(stage, y, x) for (_, branch), stage in zip(self._stages, maps, strict=True)
        ]
        outputs = self._head.split(
            torch.from_numpy(np.sum(shares, axis=0)[None, :, : len(self._bias)] + self._bias)
        )
        own = torch.from_numpy(owners * settings.anchors_per_cell + anchors % settings.anchors_per_cell)
        return self._head.decoded(
            AnchorOutputs(*(part[:, own] for part in outputs)), torch.from_numpy(anchors)[None]
        )
