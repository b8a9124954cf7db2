"""Dataset formats. No code outside this package knows one from another."""

from askance.lidar.datasets.base import TRAINER_FILES, Dataset, remove_written_labels
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling
from askance.lidar.datasets.opening import open_dataset
from askance.lidar.datasets.options import Adaptation, DatasetOptions

__all__ = [
    "TRAINER_FILES",
    "Adaptation",
    "Dataset",
    "DatasetOptions",
    "Evaluation",
    "FrameResampling",
    "open_dataset",
    "remove_written_labels",
]
