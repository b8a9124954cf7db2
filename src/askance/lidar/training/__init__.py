"""Training and fine-tuning detectors. Importing this imports PyTorch."""

from askance.lidar.training.planning import Training, train
from askance.lidar.training.recipe import Recipe

__all__ = ["Recipe", "Training", "train"]
