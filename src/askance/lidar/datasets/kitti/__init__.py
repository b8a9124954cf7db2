"""KITTI's object detection and tracking formats."""

from askance.lidar.datasets.kitti.dataset import KittiDataset
from askance.lidar.datasets.kitti.tracking import KittiTrackingDataset

__all__ = ["KittiDataset", "KittiTrackingDataset"]
