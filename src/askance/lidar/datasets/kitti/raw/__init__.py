"""KITTI's raw recordings: synchronised scans, images and poses, with tracklets as labels."""

from askance.lidar.datasets.kitti.raw.dataset import KittiRawDataset

__all__ = ["KittiRawDataset"]
