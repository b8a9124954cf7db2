"""Dataset formats. No code outside this package knows one from another."""

from askance.lidar.datasets.base import TRAINER_FILES, Dataset, DatasetOptions
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling
from askance.lidar.datasets.opening import open_dataset

__all__ = ["TRAINER_FILES", "Dataset", "DatasetOptions", "Evaluation", "FrameResampling", "open_dataset"]
