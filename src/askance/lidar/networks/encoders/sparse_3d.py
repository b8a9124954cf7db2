"""The sparse 3D convolutional encoder of SECOND (Yan, Mao and Li, Sensors 2018)."""

from askance.lidar.networks.encoders import Encoder
from askance.lidar.networks.encoders.voxels import VoxelBatch
from askance.lidar.networks.settings import SparseEncoderSettings
from askance.lidar.networks.sparse.layers import SparseSequence, StridedConv, SubmanifoldConv, block
from askance.lidar.networks.sparse.sites import Sites, SparseTensor, Triple, Window


def _stage(in_width: int, width: int, padding: Triple) -> SparseSequence:
    halving = StridedConv(in_width, width, Window(stride=(2, 2, 2), padding=padding))
    return SparseSequence(
        *map(block, (halving, SubmanifoldConv(width, width), SubmanifoldConv(width, width)))
    )


class SparseEncoder(Encoder):
    key = "backbone_3d"

    def __init__(self, settings: SparseEncoderSettings) -> None:
        super().__init__()
        depth, height, width = settings.grid
        self.shape = depth + 1, height, width
        first, second, third, fourth, last = settings.sparse_widths
        first_layer = SubmanifoldConv(len(settings.fields), first)
        # Far coordinates in half precision would be off by more than a voxel.
        first_layer.keep_float32 = True
        self.conv_input = block(first_layer)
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

    def encode(self, voxels: VoxelBatch, frames: int) -> SparseTensor:
        levels: list[SparseTensor] = self(voxels, frames)
        return levels[-1]
