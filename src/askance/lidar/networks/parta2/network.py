"""Part-A2's sparse U-Net and point head, and the network that joins its two stages."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from askance.lidar.networks.bev_network import BevNetwork
from askance.lidar.networks.encoders.sparse_3d import SparseEncoder
from askance.lidar.networks.encoders.voxels import VoxelBatch
from askance.lidar.networks.heads.anchors import AnchorHead, AnchorOutputs
from askance.lidar.networks.network import Clouds
from askance.lidar.networks.openpcdet_models import PART_A2
from askance.lidar.networks.parta2.roi_head import RefinementHead, refined_boxes
from askance.lidar.networks.parta2.roi_pooling import pool_cells
from askance.lidar.networks.settings import PartA2Settings
from askance.lidar.networks.sparse.layers import (
    InverseConv,
    ResidualBlock,
    SparseSequence,
    SubmanifoldConv,
    block,
)
from askance.lidar.networks.sparse.sites import SparseTensor
from askance.lidar.networks.suppression import ScoredBoxes, suppress
from askance.models.devices import Runtime, constant


class SparseUNet(SparseEncoder):
    """SECOND's encoder, and a decoder back to features for each voxel."""

    def __init__(self, settings: PartA2Settings) -> None:
        super().__init__(settings)
        widths = settings.sparse_widths
        for level, width in enumerate(widths[:4], 1):
            self.add_module(f"conv_up_t{level}", ResidualBlock(width))
            self.add_module(f"conv_up_m{level}", block(SubmanifoldConv(2 * width, width)))
            if level > 1:
                self.add_module(f"inv_conv{level}", block(InverseConv(width, widths[level - 2])))
        self.conv5 = SparseSequence(block(SubmanifoldConv(widths[0], widths[0])))

    def decode(self, levels: Sequence[SparseTensor]) -> Tensor:
        below = levels[3]
        for level in (4, 3, 2, 1):
            lateral = self.get_submodule(f"conv_up_t{level}")(levels[level - 1])
            joined = torch.cat([below.features, lateral.features], dim=1)
            mixed = self.get_submodule(f"conv_up_m{level}")(SparseTensor(joined, lateral.sites)).features
            up = self.get_submodule(f"inv_conv{level}") if level > 1 else self.conv5
            below = up(SparseTensor(mixed + (joined[:, 0::2] + joined[:, 1::2]), lateral.sites))
        return below.features


class PointHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cls_layers = nn.Sequential(nn.Linear(width, 1))
        self.part_reg_layers = nn.Sequential(nn.Linear(width, 3))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.cls_layers(features)[:, 0], self.part_reg_layers(features)


class _VoxelOutputs(NamedTuple):
    voxels: VoxelBatch
    centres: Tensor
    features: Tensor
    foreground_logits: Tensor
    part_logits: Tensor


class PartA2Outputs(NamedTuple):
    anchors: AnchorOutputs
    #: The (V, 3) centre and the (V,) frame of each voxel.
    voxel_centres: Tensor
    voxel_frames: Tensor
    #: (V,) and (V, 3).
    foreground_logits: Tensor
    part_logits: Tensor
    #: R proposals for each frame.
    proposals: ScoredBoxes
    #: (B, R) logits, and (B, R, 7) codes that `refined_boxes` decodes.
    confidence_logits: Tensor
    refinement_codes: Tensor


class PartA2(BevNetwork[AnchorHead]):
    stock = PART_A2
    settings: PartA2Settings
    backbone_3d: SparseUNet

    def __init__(self, settings: PartA2Settings) -> None:
        super().__init__(settings, SparseUNet, AnchorHead)
        self.point_head = PointHead(settings.sparse_widths[0])
        self.roi_head = RefinementHead(settings.sparse_widths[0], settings.refinement)

    def _first_stage(self, clouds: Clouds) -> tuple[SparseTensor, _VoxelOutputs]:
        voxels, device = self.voxelize(clouds), clouds.points.device
        levels = self.backbone_3d(voxels, len(clouds))
        features = self.backbone_3d.decode(levels)
        size = constant(self.settings.voxels.size_m, device, torch.float32)
        low = constant(self.settings.bounds_m[:3], device, torch.float32)
        centres = (voxels.coords[:, 1:].flip(1) + 0.5) * size + low
        return levels[-1], _VoxelOutputs(voxels, centres, features, *self.point_head(features))

    def _second_stage(self, found: _VoxelOutputs, proposals: ScoredBoxes) -> tuple[Tensor, Tensor]:
        settings, voxels = self.settings.refinement, found.voxels
        foreground = found.foreground_logits.detach().float().sigmoid()[:, None]
        parts = found.part_logits.float().sigmoid() * (foreground >= settings.foreground_threshold)
        limits = settings.pool_size, settings.max_points_per_cell
        cells = pool_cells(found.centres, voxels.coords[:, 0], voxels.first_rows, proposals, *limits)
        logits, codes = self.roi_head(
            SparseTensor(cells.reduced(torch.cat([parts, foreground], dim=1), "mean"), cells.sites),
            SparseTensor(cells.reduced(found.features, "max"), cells.sites),
        )
        return logits.view(proposals.scores.shape), codes.view(proposals.boxes.shape)

    def forward(
        self, clouds: Clouds, choose: Callable[[ScoredBoxes], ScoredBoxes] | None = None
    ) -> PartA2Outputs:
        """`choose` gets the proposals that survive NMS, and returns the ones to refine."""
        encoded, found = self._first_stage(clouds)
        anchors, settings = self.head_outputs(encoded), self.settings.refinement
        rule = settings.training_proposals if self.training else settings.proposals
        proposals = suppress(self.dense_head.best_boxes(anchors, rule.most_before), rule)
        proposals = proposals if choose is None else choose(proposals)
        by_voxel = found.centres, found.voxels.coords[:, 0], found.foreground_logits, found.part_logits
        return PartA2Outputs(anchors, *by_voxel, proposals, *self._second_stage(found, proposals))

    def candidates(self, clouds: Clouds) -> ScoredBoxes:
        encoded, found = self._first_stage(clouds)
        rule = self.settings.refinement.proposals
        proposals = suppress(self.best_boxes(encoded, rule), rule)
        logits, codes = self._second_stage(found, proposals)
        scores = logits.float().sigmoid().masked_fill(~proposals.valid, -1)
        return ScoredBoxes(refined_boxes(codes, proposals.boxes), scores, proposals.labels)

    def freeze(self, runtime: Runtime) -> None:
        super().freeze(runtime)
        if runtime.device.type == "cpu":
            self.roi_head.skip_empty_cells()
