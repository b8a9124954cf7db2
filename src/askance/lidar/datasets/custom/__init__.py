"""OpenPCDet's layout for users' own data, and robot logs, which are written in it."""

from askance.lidar.datasets.custom.folders import CloudFolderDataset, CustomDataset
from askance.lidar.datasets.custom.logs import RobotLogDataset

__all__ = ["CloudFolderDataset", "CustomDataset", "RobotLogDataset"]
