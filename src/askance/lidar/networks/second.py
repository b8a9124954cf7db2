"""SECOND (Yan, Mao and Li, Sensors 2018)."""

from torch import nn

from askance.lidar.networks import stock
from askance.lidar.networks.anchor_network import AnchorNetwork
from askance.lidar.networks.network import Clouds
from askance.lidar.networks.settings import SecondSettings, SparseSettings
from askance.lidar.networks.sparse.layers import SparseSequence, StridedConv, SubmanifoldConv, block
from askance.lidar.networks.sparse.sites import Sites, SparseTensor, Triple, Window
from askance.lidar.networks.voxelising import VoxelBatch


def _stage(in_width: int, width: int, padding: Triple) -> SparseSequence:
    halving = StridedConv(in_width, width, Window(stride=(2, 2, 2), padding=padding))
    return SparseSequence(
        *map(block, (halving, SubmanifoldConv(width, width), SubmanifoldConv(width, width)))
    )


class SparseEncoder(nn.Module):
    def __init__(self, settings: SparseSettings) -> None:
        super().__init__()
        depth, height, width = settings.grid
        self.shape = depth + 1, height, width
        first, second, third, fourth, last = settings.sparse_widths
        reading = SubmanifoldConv(len(settings.fields), first)
        # Far coordinates in half precision would be off by more than a voxel.
        reading.exact = True
        self.conv_input = block(reading)
        self.conv1 = SparseSequence(block(SubmanifoldConv(first, first)))
        self.conv2 = _stage(first, second, (1, 1, 1))
        self.conv3 = _stage(second, third, (1, 1, 1))
        self.conv4 = _stage(third, fourth, (0, 1, 1))
        self.conv_out = block(StridedConv(fourth, last, Window((3, 1, 1), (2, 1, 1), (0, 0, 0))))

    def forward(self, voxels: VoxelBatch, frames: int) -> list[SparseTensor]:
        """The features at strides 1, 2, 4 and 8, and then those that make the bird's-eye map."""
        levels = [self.conv_input(SparseTensor(voxels.means(), Sites(voxels.coords, self.shape, frames)))]
        for stage in (self.conv1, self.conv2, self.conv3, self.conv4, self.conv_out):
            levels.append(stage(levels[-1]))
        return levels[1:]


class Second(AnchorNetwork):
    stock = stock.SECOND

    def __init__(self, settings: SecondSettings) -> None:
        super().__init__(settings, settings.sparse_widths[-1] * settings.encoded_depth)
        self.backbone_3d = SparseEncoder(settings)

    def encode(self, clouds: Clouds) -> SparseTensor:
        levels: list[SparseTensor] = self.backbone_3d(self.voxelize(clouds), len(clouds))
        return levels[-1]
