"""Encoders turn voxels into the occupied cells of a bird's-eye map, which the 2D backbone reads."""

from typing import ClassVar

from torch import nn

from askance.lidar.networks.encoders.voxels import VoxelBatch
from askance.lidar.networks.sparse.sites import SparseTensor


class Encoder(nn.Module):
    #: The prefix of its weights in OpenPCDet's checkpoints.
    key: ClassVar[str]

    def encode(self, voxels: VoxelBatch, frames: int) -> SparseTensor:
        """The features of the occupied cells, for a batch of `frames` clouds."""
        raise NotImplementedError
