"""Audit and harden 3D detectors against changes of object size."""

from askance.lidar.attacking import attack, attack_scene
from askance.lidar.auditing.conclusion import Audit
from askance.lidar.auditing.gates import RecallFloor, regressions
from askance.lidar.auditing.live import audit
from askance.lidar.auditing.offline import audit_predictions
from askance.lidar.auditing.results import AuditResults
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets import Dataset, open_dataset
from askance.lidar.detecting import detect
from askance.lidar.detectors.loading import load_detector
from askance.lidar.detectors.protocol import Detector, DetectorCard
from askance.lidar.evaluating import evaluate
from askance.lidar.export import Manifest
from askance.lidar.repair import RepairedDetector
from askance.lidar.scaling import scale_scene
from askance.lidar.scene import Scene
from askance.lidar.simulation import SimulatedDataset
from askance.lidar.size_analysis import sizes

__all__ = [
    "Audit",
    "AuditResults",
    "Dataset",
    "Detections",
    "Detector",
    "DetectorCard",
    "Manifest",
    "Objects",
    "RecallFloor",
    "RepairedDetector",
    "Scene",
    "SimulatedDataset",
    "attack",
    "attack_scene",
    "audit",
    "audit_predictions",
    "detect",
    "evaluate",
    "load_detector",
    "open_dataset",
    "regressions",
    "scale_scene",
    "sizes",
]
