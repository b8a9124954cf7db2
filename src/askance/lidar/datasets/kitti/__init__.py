"""KITTI's object detection format."""

from askance.lidar.datasets.kitti.dataset import KittiDataset

__all__ = ["KittiDataset"]
