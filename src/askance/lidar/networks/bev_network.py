"""A detector made of an encoder, the 2D backbone and a head, as PointPillars, SECOND and Part-A2 are."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

import torch
from torch import Tensor

from askance.lidar.networks.backbone.cpu import CpuBackbone
from askance.lidar.networks.backbone.layers import BevBackbone
from askance.lidar.networks.encoders import Encoder
from askance.lidar.networks.encoders.voxels import VoxelBatch, voxelize_clouds
from askance.lidar.networks.heads import CpuPath, Head
from askance.lidar.networks.network import Clouds, Network
from askance.lidar.networks.settings import BevSettings, Suppression
from askance.lidar.networks.sparse.layers import freeze_sparse_layers
from askance.lidar.networks.sparse.sites import SparseTensor
from askance.lidar.networks.suppression import ScoredBoxes
from askance.models.devices import Runtime

HeadType = TypeVar("HeadType", bound=Head)


class BevNetwork(Network, Generic[HeadType]):
    """Points -> voxels -> encoder -> 2D backbone -> head. Attributes have OpenPCDet's names, for its keys.

    `encoder` is called with the settings, and `head` with the backbone's channels and the settings.
    """

    settings: BevSettings
    global_step: Tensor

    def __init__(
        self, settings: BevSettings, encoder: Callable[[Any], Encoder], head: Callable[[int, Any], HeadType]
    ) -> None:
        super().__init__(settings)
        self.register_buffer("global_step", torch.zeros(1, dtype=torch.int64))
        # Saved training state numbers the weights in this order.
        self.backbone_2d = BevBackbone(settings.encoded_width, settings.stages)
        self.dense_head = head(self.backbone_2d.out_width, settings)
        layers = encoder(settings)
        self.add_module(layers.key, layers)
        self._encoder_key = layers.key
        self._cpu_path: CpuPath | None = None

    def voxelize(self, clouds: Clouds) -> VoxelBatch:
        settings, grid = self.settings, self.settings.voxels
        most = grid.max_voxels_training if self.training else grid.max_voxels
        voxels = voxelize_clouds(clouds, settings.bounds_m, grid.size_m, grid.max_points, most)
        for field in settings.tanh_fields:
            voxels.points[..., settings.fields.index(field)].tanh_()
        return voxels

    def encode(self, clouds: Clouds) -> SparseTensor:
        """The occupied cells of the bird's-eye map that the backbone reads."""
        encoder = cast(Encoder, self.get_submodule(self._encoder_key))
        return encoder.encode(self.voxelize(clouds), len(clouds))

    def head_outputs(self, encoded: SparseTensor) -> Any:
        return self.dense_head(self.backbone_2d(encoded.bird_view()))

    def best_boxes(self, encoded: SparseTensor, rule: Suppression) -> ScoredBoxes:
        """The head's boxes before NMS: at least those that `rule` would consider."""
        if self._cpu_path is not None and encoded.sites.frames == 1:
            return self._cpu_path(encoded, rule)
        return self.dense_head.best_boxes(self.head_outputs(encoded), rule.most_before)

    def forward(self, clouds: Clouds) -> Any:
        return self.head_outputs(self.encode(clouds))

    def candidates(self, clouds: Clouds) -> ScoredBoxes:
        return self.best_boxes(self.encode(clouds), self.settings.suppression)

    def freeze(self, runtime: Runtime) -> None:
        super().freeze(runtime)
        on_cpu = runtime.device.type == "cpu"
        # Our CPU kernels are float32 only. Sparse layers always use them, since PyTorch has none.
        freeze_sparse_layers(self, torch.float32 if on_cpu else runtime.dtype)
        if on_cpu and runtime.dtype == torch.float32:
            self._cpu_path = self.dense_head.cpu_path(
                CpuBackbone(self.backbone_2d, self.settings.encoded_shape)
            )
