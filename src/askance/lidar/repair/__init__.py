"""Repair without retraining: show a detector each object at several sizes, and fuse its answers."""

from askance.lidar.repair.detector import RepairedDetector

__all__ = ["RepairedDetector"]
