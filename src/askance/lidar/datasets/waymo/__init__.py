"""The Waymo Open Dataset: its v2 Parquet files, and the form that OpenPCDet processes it into."""

from askance.lidar.datasets.waymo.parquet import WaymoParquetDataset
from askance.lidar.datasets.waymo.processed import WaymoProcessedDataset

__all__ = ["WaymoParquetDataset", "WaymoProcessedDataset"]
