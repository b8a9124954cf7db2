"""Heads turn the 2D backbone's feature map into scored boxes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from askance.lidar.networks.backbone.cpu import CpuBackbone
from askance.lidar.networks.settings import Suppression
from askance.lidar.networks.sparse.sites import SparseTensor
from askance.lidar.networks.suppression import ScoredBoxes

#: Takes one encoded frame, and gives at least the boxes that the NMS rule would consider.
CpuPath = Callable[[SparseTensor, Suppression], ScoredBoxes]


class Head(nn.Module):
    """A subclass writes two methods: `forward`, from (B, channels, Y, X) features, and `best_boxes`."""

    def best_boxes(self, outputs: Any, most: int) -> ScoredBoxes:
        """Decode the outputs of `forward` into each frame's `most` best boxes, before NMS."""
        raise NotImplementedError

    def cpu_path(self, backbone: CpuBackbone) -> CpuPath:
        """This head on top of the fast backbone. Override it only if the head can skip work of its own."""
        return partial(self._on_whole_map, backbone)

    def _on_whole_map(self, backbone: CpuBackbone, encoded: SparseTensor, rule: Suppression) -> ScoredBoxes:
        return self.best_boxes(self(backbone.feature_map(backbone.stages(encoded))), rule.most_before)
