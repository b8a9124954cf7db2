"""Part-A2's second stage: a score and a better box from each proposal's pooled cells."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from askance.lidar.networks.heads.anchors import decode_boxes
from askance.lidar.networks.parta2.roi_pooling import rotated
from askance.lidar.networks.settings import RefinementSettings
from askance.lidar.networks.sparse.convolution import Product, prepared_product
from askance.lidar.networks.sparse.layers import SparseSequence, SubmanifoldConv, block
from askance.lidar.networks.sparse.sites import SparseTensor


def refined_boxes(codes: Tensor, proposals: Tensor) -> Tensor:
    """Decode boxes whose offsets are given along and across their proposals."""
    local = decode_boxes(codes, torch.cat([torch.zeros_like(proposals[..., :3]), proposals[..., 3:]], dim=-1))
    offsets = torch.stack([*rotated(local[..., 0], local[..., 1], proposals[..., 6]), local[..., 2]], dim=-1)
    return torch.cat([offsets + proposals[..., :3], local[..., 3:]], dim=-1)


class RowConv(nn.Conv1d):
    """A linear layer whose weights have the shape of OpenPCDet's 1D convolution."""

    def __init__(self, in_width: int, out_width: int, bias: bool = False) -> None:
        super().__init__(in_width, out_width, 1, bias=bias)

    def reset_parameters(self) -> None:
        """PyTorch calls this to draw the first weights."""
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, rows: Tensor) -> Tensor:
        return nn.functional.linear(rows, self.weight.squeeze(2), self.bias)


def _hidden_layers(in_width: int, widths: Sequence[int], dropout: float, dropped: int) -> list[nn.Module]:
    """Dropout follows the first `dropped` layers."""
    layers: list[nn.Module] = []
    for index, width in enumerate(widths):
        layers += [RowConv(in_width, width), nn.BatchNorm1d(width), nn.ReLU()]
        layers += [nn.Dropout(dropout)] if index < dropped else []
        in_width = width
    return layers


class RefinementHead(nn.Module):
    def __init__(self, voxel_width: int, settings: RefinementSettings) -> None:
        super().__init__()
        inner, outer = settings.branch_widths
        self.conv_part, self.conv_rpn = (
            SparseSequence(block(SubmanifoldConv(width, inner)), block(SubmanifoldConv(inner, outer)))
            for width in (4, voxel_width)
        )
        shared, dropout = settings.shared_widths, settings.dropout
        self.shared_fc_layer = nn.Sequential(
            *_hidden_layers(
                2 * outer * settings.pool_size**3, shared, dropout, len(shared) - 1 if dropout else 0
            )
        )
        self.cls_layers, self.reg_layers = (
            nn.Sequential(
                *_hidden_layers(shared[-1], widths, dropout, 1),
                RowConv((*shared, *widths)[-1], out, bias=True),
            )
            for widths, out in ((settings.confidence_widths, 1), (settings.box_widths, 7))
        )
        nn.init.uniform_(self.reg_layers[-1].get_parameter("weight"), -0.0017, 0.0017)
        self._cells = settings.pool_size**3
        self._by_occupied_cell: Product | None = None

    def skip_empty_cells(self) -> None:
        """Run the first linear layer as a sparse product with a tap for each cell. Fold the norms first."""
        weight, bias = map(self.shared_fc_layer[0].get_parameter, ("weight", "bias"))
        self._by_occupied_cell = prepared_product(
            weight.view(len(weight), -1, self._cells).permute(2, 1, 0), bias
        )
        self.shared_fc_layer[0] = nn.Identity()

    def forward(self, parts: SparseTensor, features: SparseTensor) -> tuple[Tensor, Tensor]:
        rows = torch.cat([self.conv_rpn(features).features, self.conv_part(parts).features], dim=1)
        sites, (proposal, x, y, z) = parts.sites, parts.sites.coords.unbind(dim=1)
        cell = (x * sites.shape[1] + y) * sites.shape[2] + z
        if self._by_occupied_cell is None:
            grids = rows.new_zeros(sites.frames, rows.shape[1], self._cells)
            grids[proposal, :, cell] = rows
        else:
            table = torch.full((self._cells, sites.frames), -1)
            table[cell, proposal] = torch.arange(len(rows))
            grids = self._by_occupied_cell(rows, table)
        shared = self.shared_fc_layer(grids.flatten(1))
        return self.cls_layers(shared), self.reg_layers(shared)
