"""Training and fine-tuning detectors. Importing this imports PyTorch."""

from askance.errors import needs_extra

with needs_extra("torch", "Training"):
    from askance.lidar.training.recipe import Recipe
    from askance.lidar.training.run import Training, train

__all__ = ["Recipe", "Training", "train"]
