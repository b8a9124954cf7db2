"""Dataset formats. No code outside this package knows one from another."""

from askance.lidar.datasets.base import Dataset, DatasetOptions, Evaluation, FrameResampling
from askance.lidar.datasets.opening import open_dataset

__all__ = ["Dataset", "DatasetOptions", "Evaluation", "FrameResampling", "open_dataset"]
