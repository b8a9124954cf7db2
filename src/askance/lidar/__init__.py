"""Audit and harden 3D detectors against changes of object size."""

from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets import Dataset, open_dataset
from askance.lidar.detectors.protocol import Detector, DetectorCard
from askance.lidar.scaling import scale_scene
from askance.lidar.scene import Scene

__all__ = [
    "Dataset",
    "Detections",
    "Detector",
    "DetectorCard",
    "Objects",
    "Scene",
    "open_dataset",
    "scale_scene",
]
