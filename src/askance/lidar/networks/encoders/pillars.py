"""The pillar encoder of PointPillars (Lang et al., CVPR 2019)."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from askance.lidar.networks.encoders import Encoder
from askance.lidar.networks.encoders.voxels import VoxelBatch
from askance.lidar.networks.settings import PillarEncoderSettings
from askance.lidar.networks.sparse.layers import batch_norm_1d
from askance.lidar.networks.sparse.sites import Sites, SparseTensor
from askance.models.devices import constant


class PillarEncoder(Encoder):
    """A small PointNet over each pillar's points.

    In OpenPCDet the empty slots of a pillar are rows of zeros, which enter the batch norm's statistics and
    the maximum. Training keeps them all. In evaluation they are identical, so one is enough.
    """

    key = "vfe"

    def __init__(self, settings: PillarEncoderSettings) -> None:
        super().__init__()
        self.settings, self.pfn_layers = settings, nn.ModuleList()
        in_width = len(settings.fields) + 6
        for number, width in enumerate(settings.pillar_widths, 1):
            # Before the last layer, half of the width is the pillar's maximum.
            own = width if number == len(settings.pillar_widths) else width // 2
            layers = OrderedDict(linear=nn.Linear(in_width, own, bias=False), norm=batch_norm_1d(own))
            self.pfn_layers.append(nn.Sequential(layers))
            in_width = 2 * own

    def _origins(self, voxels: VoxelBatch) -> Tensor:
        """(V, 6): each pillar's mean point and its centre."""
        size, device = self.settings.voxels.size_m, voxels.points.device
        first = tuple(side / 2 + low for side, low in zip(size, self.settings.bounds_m[:3], strict=True))
        centres = voxels.coords[:, 1:].flip(1) * constant(size, device, torch.float32)
        return torch.cat([voxels.means()[:, :3], centres + constant(first, device, torch.float32)], dim=1)

    def forward(self, voxels: VoxelBatch) -> Tensor:
        slots = voxels.points.shape[1]
        lengths = (voxels.counts + (slots if self.training else 1)).clamp(max=slots)
        pillars = torch.repeat_interleave(
            lengths, output_size=slots * len(lengths) if self.training else None
        )
        slot_numbers = (
            torch.arange(len(pillars), device=pillars.device) - (lengths.cumsum(0) - lengths)[pillars]
        )
        points = voxels.points.flatten(0, 1).index_select(0, pillars * slots + slot_numbers)
        offsets = points[:, :3].repeat(1, 2) - self._origins(voxels).index_select(0, pillars)
        rows = torch.cat([points, offsets * (slot_numbers < voxels.counts[pillars])[:, None]], dim=1)
        for layer in self.pfn_layers:
            # Coordinates in half precision would be off by centimetres.
            with torch.autocast(rows.device.type, enabled=False):
                rows = layer(rows)
            pooled = self._maxima(rows, lengths).relu()
            if layer is not self.pfn_layers[-1]:
                rows = torch.cat([rows.relu(), pooled.index_select(0, pillars)], dim=1)
        return pooled

    def _maxima(self, rows: Tensor, lengths: Tensor) -> Tensor:
        if self.training:
            return rows.view(len(lengths), self.settings.voxels.max_points, rows.shape[1]).max(dim=1).values
        return torch.segment_reduce(rows, "max", lengths=lengths, unsafe=True) if len(rows) else rows

    def encode(self, voxels: VoxelBatch, frames: int) -> SparseTensor:
        features, kind = self(voxels), voxels.points.device.type
        if torch.is_autocast_enabled(kind):
            features = features.to(torch.get_autocast_dtype(kind))
        return SparseTensor(features, Sites(voxels.coords, self.settings.grid, frames))
