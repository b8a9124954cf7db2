"""The path that PointPillars, SECOND and Part-A2 share: voxels, an encoder, the 2D backbone, anchors."""

import torch
from torch import Tensor

from askance.lidar.networks.anchors import AnchorHead, AnchorOutputs
from askance.lidar.networks.bev import BevBackbone
from askance.lidar.networks.cpu.skipping import SkippingBackbone
from askance.lidar.networks.network import Clouds, Network
from askance.lidar.networks.settings import AnchorSettings, Suppression
from askance.lidar.networks.sparse.layers import freeze_sparse_layers
from askance.lidar.networks.sparse.sites import SparseTensor
from askance.lidar.networks.suppression import ScoredBoxes
from askance.lidar.networks.voxelising import VoxelBatch, voxelize_clouds
from askance.models.devices import Runtime


class AnchorNetwork(Network):
    """Attributes have OpenPCDet's names, so that the state dict has its keys."""

    settings: AnchorSettings
    global_step: Tensor

    def __init__(self, settings: AnchorSettings, encoded_width: int) -> None:
        super().__init__(settings)
        self.register_buffer("global_step", torch.zeros(1, dtype=torch.int64))
        self.backbone_2d = BevBackbone(encoded_width, settings.stages)
        self.dense_head = AnchorHead(self.backbone_2d.out_width, settings)
        self._skipping: SkippingBackbone | None = None

    def voxelize(self, clouds: Clouds) -> VoxelBatch:
        settings, grid = self.settings, self.settings.voxels
        most = grid.max_voxels_training if self.training else grid.max_voxels
        voxels = voxelize_clouds(clouds, settings.bounds_m, grid.size_m, grid.max_points, most)
        for field in settings.tanh_fields:
            voxels.points[..., settings.fields.index(field)].tanh_()
        return voxels

    def encode(self, clouds: Clouds) -> SparseTensor:
        """The occupied cells of the first bird's-eye map."""
        raise NotImplementedError

    def anchor_outputs(self, encoded: SparseTensor) -> AnchorOutputs:
        outputs: AnchorOutputs = self.dense_head(self.backbone_2d(encoded.bird_view()))
        return outputs

    def best_boxes(self, encoded: SparseTensor, rule: Suppression) -> ScoredBoxes:
        """At least the anchors' boxes that `rule` would consider."""
        if self._skipping is not None and encoded.sites.frames == 1:
            return self._skipping.best_boxes(encoded, rule)
        return self.dense_head.best_boxes(self.anchor_outputs(encoded), rule.most_before)

    def forward(self, clouds: Clouds) -> AnchorOutputs:
        return self.anchor_outputs(self.encode(clouds))

    def candidates(self, clouds: Clouds) -> ScoredBoxes:
        return self.best_boxes(self.encode(clouds), self.settings.suppression)

    def freeze(self, runtime: Runtime) -> None:
        on_cpu = runtime.device.type == "cpu"
        # On a CPU the weights stay in float32, and the skipping backbone narrows its own copies.
        held = Runtime(runtime.device, torch.float32) if on_cpu else runtime
        super().freeze(held)
        freeze_sparse_layers(self, held.dtype)
        if on_cpu:
            self._skipping = SkippingBackbone(self.backbone_2d, self.dense_head, runtime != held)
