"""nuScenes, read from its own tables."""

from askance.lidar.datasets.nuscenes.dataset import NuScenesDataset

__all__ = ["NuScenesDataset"]
